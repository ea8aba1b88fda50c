"""The probability of given targets."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from s2s.backends.fused.loss import chunk_rows
from s2s.config.options import require
from s2s.config.search import ScoringConfig
from s2s.data.batches import cut, make_batch
from s2s.data.corpus import Corpus, Side
from s2s.data.tokenizers import listing
from s2s.errors import in_halves
from s2s.inference.ensemble import Ensemble, Source
from s2s.inference.notes import BLANK_SIDE, PARTLY_SCORED, UNKNOWN, Note, NoteLog, as_warnings
from s2s.inference.results import Request, Score
from s2s.inference.search import penalties
from s2s.model.head import Readout

MAX_SCORED_TOKENS = 10_000  # a pair takes time in proportion to the product of its lengths
_MAX_BATCH_TOKENS = 8192


class Item(NamedTuple):
    """A pair, ready to be scored."""

    source: Source
    target: list[str]
    unknown_tokens: tuple[str, ...]
    warnings: tuple[str, ...]

    def scored(self, score: float, logprob: float, values: Sequence[float], attention: np.ndarray | None) -> Score:
        sides = tuple(self.source.tokens), tuple(self.target)
        return Score(score, logprob, *sides, tuple(values), attention, self.unknown_tokens, self.warnings)


class ScoringPipeline:
    def __init__(
        self, ensemble: Ensemble, config: ScoringConfig, log: NoteLog, attention: bool, allow_tabs: bool = False
    ) -> None:
        self.ensemble = ensemble
        self.codec = ensemble.codec
        self.config = config
        self.log = log
        self.attention = attention
        self.allow_tabs = allow_tabs
        self.with_eos = ensemble.lengths[0].source_with_eos

    def prepare(self, request: Request, target: str | Sequence[str], number: int, origin: str) -> Item:
        """The target is text, or tokens as they stand. It is never mended, since that would score another text."""
        text, factors, streams, unknown, notes = self.ensemble.reader.read(request, self.allow_tabs)
        tokens = self.codec.target_tokens(target) if isinstance(target, str) else list(target)
        if limits := self.config.max_seq_len:
            most = limits[0] - self.with_eos, limits[1] - 1
            if request.vectors:  # arrays are never cut
                most = len(streams[0]), most[1]
            if len(streams[0]) > most[0] or len(tokens) > most[1]:
                notes.append(Note(PARTLY_SCORED, "is cut to --max-seq-len, so its score is that of a part"))
                streams = [stream[: most[0]] for stream in streams]
                tokens = tokens[: most[1]]
                text = self.codec.source_tokenizer.join(streams[0])
        longest = min(self.ensemble.longest_source or MAX_SCORED_TOKENS, MAX_SCORED_TOKENS)
        for side, length, limit in (("source", len(streams[0]), longest), ("target", len(tokens), MAX_SCORED_TOKENS)):
            require(
                length <= limit,
                f"{origin}, line {number}: the {side} has {length} tokens, and this model scores at most {limit}",
                f"split the line, or cut it with --max-seq-len {limit + 1}",
            )
        if request.vectors:
            source = self.ensemble.source_of(request.vectors)
        else:
            source = self.ensemble.source(streams, text, factors, request.features)
        if lacking := list(dict.fromkeys(source.target_vocab.lacking(tokens))):
            notes.append(Note(UNKNOWN, f"has a target with {listing(lacking)}, which is scored as <unk>"))
        if not (streams[0] and tokens):
            notes.append(Note(BLANK_SIDE, "has a blank side, and gets the worst score"))
        self.log.add(number, notes)
        return Item(source, tokens, (*unknown, *lacking), as_warnings(notes))

    def score(self, items: Sequence[Item]) -> list[Score]:
        worst = math.inf if self.config.score_type == "neglogprob" else -math.inf
        scores = [item.scored(worst, -math.inf, (), None) for item in items]
        source, target = (np.array([len(side) + 1 for side in sides]) for sides in self._sides(items))
        order = np.lexsort((source, target))
        order = order[np.minimum(source, target)[order] > 1]
        with torch.inference_mode():
            for batch in cut(order, [(target, _MAX_BATCH_TOKENS), (source, _MAX_BATCH_TOKENS)], self.config.batch_size):
                results = in_halves(self._batch, [items[k] for k in batch], "lower --max-seq-len")
                for index, result in zip(batch, results, strict=True):
                    scores[index] = result
        return scores

    @staticmethod
    def _sides(items: Sequence[Item]) -> tuple[list[list[str]], list[list[str]]]:
        return [item.source.tokens for item in items], [item.target for item in items]

    def _batch(self, items: Sequence[Item]) -> list[Score]:
        ensemble, everyone = self.ensemble, np.arange(len(items))
        target = Side.from_lists([[item.source.target_vocab.encode(item.target)] for item in items])
        readouts, weights = [], []
        for index, model in enumerate(ensemble.models):
            source, tags = ensemble.sides([item.source for item in items], index)
            batch = make_batch(Corpus(source, target, tags), everyone, ensemble.lengths[index].source_with_eos)
            batch = batch._replace(inputs=ensemble.fed_back(batch.inputs)).to(ensemble.device)
            steps = [
                (o, w if self.attention else w[:, :0].clone()) for o, w in model.network.steps(ensemble.backend, batch)
            ]
            readouts.append(Readout.joined([readout for readout, _ in steps]).select(batch.positions))
            weights.append(torch.cat([attention for _, attention in steps]))
        values = torch.zeros(batch.inputs.numel(), device=ensemble.device)
        rows = chunk_rows(ensemble.models[0].network.output.bias)
        for part in torch.arange(len(batch.labels), device=ensemble.device).split(rows):
            logprobs = ensemble.logprobs([readout.select(part) for readout in readouts], self.config.cost)
            values[batch.positions[part]] = logprobs.gather(1, batch.labels[part, None])[:, 0]
        by_pair, attention = values.view_as(batch.inputs).t().tolist(), None
        if self.attention:
            lengths = torch.tensor([len(item.source.tokens) + self.with_eos for item in items], device=ensemble.device)
            attention = ensemble.attention(weights, lengths.repeat(len(batch.inputs)))
            attention = attention.unflatten(0, batch.inputs.shape).cpu()
        return [
            self._result(item, by_pair[k], None if attention is None else attention[:, k].numpy())
            for k, item in enumerate(items)
        ]

    def _result(self, item: Item, values: list[float], attention: np.ndarray | None) -> Score:
        ensemble, config, source, words = self.ensemble, self.config, item.source.tokens, len(item.target)
        values = values[: words + 1]
        rounded = penalties.rounded_length(len(source), ensemble.usual_input, ensemble.lengths[0], config.cost)
        expected = penalties.expected_length(rounded, ensemble.lengths, config.cost)
        cost = float(penalties.final_cost(-sum(values), words, expected, config.cost))
        if attention is not None:
            attention = attention[: words + 1, : len(source) + self.with_eos].copy()
        score = cost if config.score_type == "neglogprob" else -cost
        return item.scored(score, sum(values), values, attention)
