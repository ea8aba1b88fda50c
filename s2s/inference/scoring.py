"""Computes the probability of given targets."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein

from s2s.config.options import require
from s2s.config.search import ScoringConfig
from s2s.data.copying import ExtendedVocabulary
from s2s.data.labels import LabelSet
from s2s.data.vocab import UNK
from s2s.errors.recovery import in_halves
from s2s.inference.forced_decoding import Forced, batches_of, force_decode
from s2s.inference.inputs import read_request
from s2s.inference.notes import NoteLog
from s2s.inference.results import Request, Score
from s2s.model.ensemble import Ensemble, Source
from s2s.search import penalties
from s2s.text.labels import written_by
from s2s.text.notes import BLANK_SIDE, NOT_SCORED, PARTLY_SCORED, UNKNOWN, Note, as_warnings, listing
from s2s.text.reading import LineReader, TextOptions
from s2s.text.segments import Segment
from s2s.text.tokenizers import Piece

MAX_SCORED_TOKENS = 10_000  # a pair takes time in proportion to the product of its lengths


class Item(NamedTuple):
    source: Source
    target: list[str]
    unknown_tokens: tuple[str, ...]
    warnings: tuple[str, ...]
    segment: Segment

    def scored(self, score: float, logprob: float, values: Sequence[float], attention: np.ndarray | None) -> Score:
        sides = tuple(self.source.tokens), tuple(self.target)
        return Score(score, logprob, *sides, tuple(values), attention, self.unknown_tokens, self.warnings)


def _by_token(
    labels: LabelSet, item: Item, ids: list[int], values: list[float], attention: np.ndarray | None
) -> tuple[list[float], np.ndarray | None]:
    """Moves each label's log-probability to the first target token that it or a later label writes."""
    sizes = [len(labels.decode([token], [label])) for token, label in zip(item.source.tokens, ids, strict=True)]
    firsts = np.append(0, np.cumsum(sizes)).clip(max=len(item.target))
    firsts[-1] = len(item.target)  # the end marker
    steps = firsts.searchsorted(np.arange(len(item.target) + 1), "right") - 1
    return np.bincount(firsts, values).tolist(), None if attention is None else attention[steps]


class ScoringPipeline:
    def __init__(
        self, ensemble: Ensemble, config: ScoringConfig, log: NoteLog, attention: bool, allow_tabs: bool = False
    ) -> None:
        self.ensemble = ensemble
        self.codec = ensemble.codec
        self.config = replace(config, cost=config.cost.with_usual_alpha(ensemble.usual_length_penalty))
        self.log = log
        self.attention = attention
        self.reader = LineReader(ensemble.text_models, TextOptions(allow_tabs=allow_tabs, as_one=True))
        self.with_eos = ensemble.lengths[0].source_with_eos

    def _target_tokens(self, segment: Segment, target: str | Sequence[str]) -> list[str]:
        """Tokenises the target. To score the given text, it is respelt like its source only if the model copies."""
        if not isinstance(target, str):
            return list(target)
        if segment.typed:
            target = " ".join(map(self.reader.speller.read, target.split()))
        return self.codec.target_tokens(target)

    def _as_read(self, segment: Segment, target: list[str]) -> list[str]:
        """Takes from a labeller's target the capitals and accents that it would have carried over from the source."""
        if not segment.originals:
            return target
        read, known = dict(zip(segment.originals, segment.tokens, strict=True)), self.codec.target_vocab
        other_case = {
            token: token.swapcase() for token in known.lacking(target) if not known.lacking([token.swapcase()])
        }
        return [read.get(token) or other_case.get(token, token) for token in target]

    def _spelling_it_as_typed(self, item: Item, ids: list[int]) -> list[int]:
        """Makes a label unknown if, for the source as it was typed, it would not write its part of the target."""
        if not (item.segment.originals and ids):
            return ids
        labels, piece = self.codec.output_vocab.decode(ids), Piece(0, len(ids), True)
        written, places = written_by(labels, item.segment, piece, self.codec.target_tokenizer, is_aligned=True)
        if not places or UNK in ids:
            return ids
        wrong = {places[min(edit.src_pos, len(places) - 1)] for edit in Levenshtein.editops(written, item.target)}
        return [UNK if place in wrong else label for place, label in enumerate(ids)]

    def prepare(self, request: Request, target: str | Sequence[str], number: int, origin: str) -> Item:
        """Prepares a pair for scoring. The source is read as one segment. The target is text, or a list of tokens."""
        reading = read_request(self.reader, request, self.codec)
        (segment,), notes = reading.segments or [Segment("", [], [""] * self.codec.factor_count)], reading.notes
        length, tokens = len(segment.tokens), self._target_tokens(segment, target)
        if limits := self.config.max_seq_len:
            most = length if request.vectors else limits[0] - self.with_eos, limits[1] - 1  # arrays are never cut
            if length > most[0] or len(tokens) > most[1]:
                notes.append(Note(PARTLY_SCORED))
                length, tokens = min(length, most[0]), tokens[: most[1]]
        longest = min(self.ensemble.longest_source or MAX_SCORED_TOKENS, MAX_SCORED_TOKENS)
        for side, count, limit in (("source", length, longest), ("target", len(tokens), MAX_SCORED_TOKENS)):
            require(
                count <= limit,
                f"{origin}, line {number}: the {side} has {count} tokens, and this model scores at most {limit}",
                f"split the line, or cut it with --max-seq-len {limit + 1}",
            )
        if request.vectors:
            source = self.ensemble.source_of(request.vectors)
        else:
            source = self.ensemble.source(segment, reading.tags, Piece(0, length, True))
        vocab = ExtendedVocabulary(self.codec, source.tokens) if self.codec.labels else source.target_vocab
        if lacking := list(dict.fromkeys(vocab.lacking(self._as_read(segment, tokens)))):
            notes.append(Note(UNKNOWN, f"has a target with {listing(lacking)}, which is scored as <unk>"))
        if reading.error:
            notes.append(Note(NOT_SCORED, f"gets the worst score: {reading.error}"))
        elif not (length and tokens):
            notes.append(Note(BLANK_SIDE))
        self.log.add(number, notes)
        return Item(source, tokens, (*reading.unknown, *lacking), as_warnings(notes), segment)

    def forced(self, pairs: Sequence[tuple[Source, Sequence[str]]]) -> list[Forced]:
        """Encodes each source's tokenized target. For a model that writes labels, this aligns the two."""
        if not self.codec.labels:
            return [(source, source.target_vocab.encode(target)) for source, target in pairs]
        labels = self.codec.labels.encode([(source.tokens, target) for source, target in pairs])
        return [(source, ids if target else []) for (source, target), ids in zip(pairs, labels, strict=True)]

    @torch.inference_mode()
    def score(self, items: Sequence[Item]) -> list[Score]:
        worst = math.inf if self.config.score_type == "neglogprob" else -math.inf
        scores = [item.scored(worst, -math.inf, (), None) for item in items]
        pairs = self.forced([(item.source, self._as_read(item.segment, item.target)) for item in items])
        pairs = [
            (item.source, self._spelling_it_as_typed(item, ids)) for item, (_, ids) in zip(items, pairs, strict=True)
        ]
        for batch in batches_of(pairs, self.config.batch_size):
            results = in_halves(self._batch, [(items[k], pairs[k][1]) for k in batch], "lower --max-seq-len")
            for index, result in zip(batch, results, strict=True):
                scores[index] = result
        return scores

    def _batch(self, items: Sequence[tuple[Item, list[int]]]) -> list[Score]:
        pairs = [(item.source, ids) for item, ids in items]
        by_pair, attention = force_decode(self.ensemble, pairs, self.config.cost, self.attention)
        return [self._result(*item, by_pair[k], attention[k] if attention else None) for k, item in enumerate(items)]

    def _result(self, item: Item, ids: list[int], values: list[float], attention: np.ndarray | None) -> Score:
        ensemble, config, source, words = self.ensemble, self.config, item.source.tokens, len(item.target)
        values = values[: len(ids) + 1]
        if self.codec.labels:
            values, attention = _by_token(self.codec.labels, item, ids, values, attention)
        rounded = penalties.rounded_length(len(source), ensemble.usual_input, ensemble.lengths[0], config.cost)
        expected = penalties.expected_length(rounded, ensemble.lengths, config.cost)
        cost = float(penalties.final_cost(-sum(values), words, expected, config.cost))
        score = cost if config.score_type == "neglogprob" else -cost
        return item.scored(score, sum(values), values, attention)
