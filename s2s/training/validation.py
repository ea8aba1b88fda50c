"""Measures a model on the validation set."""

import hashlib
import logging
import random
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from s2s.backends.reference import Backend
from s2s.config.commands import TrainConfig
from s2s.config.data import ParallelFiles
from s2s.config.options import require
from s2s.config.search import SearchConfig
from s2s.data.batches import group, make_batch
from s2s.data.copying import ExtendedVocabulary, copy_ids
from s2s.data.corpus import Corpus, Side
from s2s.data.parallel import Pair, open_table, pairs_of, read_pairs
from s2s.data.prepare.build import TrainingData
from s2s.data.prepare.misalignment import warn_of_misalignment
from s2s.data.text import SOURCE, TARGET, clean, clean_factor, require_few_tags, split_tags
from s2s.data.vectors import MAX_VECTORS, Vectors, VectorSide
from s2s.errors.recovery import in_halves
from s2s.inference.inputs import require_factors
from s2s.inference.loading import searchable
from s2s.inference.results import Request, Translation
from s2s.inference.translation import TranslationPipeline
from s2s.metrics.items import SetRow, items_of
from s2s.metrics.scores import Metric, fitting_tokenizer
from s2s.model.description import Description, Model
from s2s.model.flipping import flipped_batch
from s2s.text.characters import is_blank, squeeze
from s2s.training.distributed.team import Team
from s2s.training.progress import Tally

logger = logging.getLogger("s2s.training")

MAX_TOKENS = 1000  # or --max-seq-len, if that is more: longer pairs are left out of the perplexity
DECODED_METRICS = ("bleu", "chrf", "wer", "ser", "rouge1")
_LOGGED_SAMPLES = 5
_ROWS_FOR_MEMBERS, _ITEMS_FOR_THE_REPORT = 200, 2000


class Sample(NamedTuple):
    source: str
    reference: str
    translation: Translation


class HeldOutItem(NamedTuple):
    """One input of the validation set. A word of running text is scored once for each of its rows."""

    request: Request
    references: list[list[str]]  # for each time that it is scored, the outputs that count as right

    def times_right(self, output: str) -> int:
        return sum(output in accepted for accepted in self.references)


class LossValidator:
    """Measures only the loss. That is enough for ensemble members, which keep their last weights, not their best."""

    chooses_checkpoint = False

    def __init__(self, corpus: Corpus, team: Team, rows: int, backward: bool = False) -> None:
        self.corpus, self.team, self.rows, self.backward = corpus, team, rows, backward
        self.own = slice(team.rank, None, team.size)

    @torch.no_grad()
    def measure(self, model: Model, backend: Backend) -> Tally:
        """Returns exact sums: every pair counts once, in batches that no training flag affects."""
        network, with_eos = model.network, model.description.lengths.source_with_eos

        def run(indices: Sequence[int]) -> list[list[float]]:
            batch = make_batch(self.corpus, np.array(indices), with_eos)
            batch = (flipped_batch(batch) if self.backward else batch).to(network.device)
            loss = network.loss(backend, batch)
            return [[float(loss.nll), float(loss.correct), len(batch.labels)]]

        batches = group(self.corpus, np.arange(self.rows) * len(self.corpus) // self.rows, 2048, "word")
        own = [in_halves(run, batch.tolist(), "shorten the validation sentences") for batch in batches[self.own]]
        sums = [row for rows in self.team.collect(own) for row in rows]
        nll, correct, tokens = map(sum, zip(*sums, strict=True))
        return Tally(nll=nll, correct=correct, tokens=tokens)

    def decode(self, model: Model, backend: Backend) -> tuple[dict[str, float], list[Sample]]:
        return {}, []


class Validator(LossValidator):
    """Measures the loss and translates. It checks the set at start-up, so that bad data cannot fail a checkpoint.

    Each worker does a part of the work, and all get the whole result.
    """

    chooses_checkpoint = True

    def __init__(self, config: TrainConfig, description: Description, team: Team, data: TrainingData) -> None:
        self.max_seq_len, held_out = data.max_seq_len, data.held_out
        self.is_training_data = not (config.data.validation_split or config.data.validation_files())
        self.config = config
        self.description = description
        self.codec = description.codec
        self.vectors: dict[str, Vectors] = {}  # by source line, if the model reads arrays
        texts = [(files.name, self._read(files)) for files in config.data.validation_files()]
        texts = texts or [("the held-out rows", list(held_out))]
        if self.codec.vector_size:
            self._check_arrays(texts, config.data.source_root if held_out else config.data.validation_source_root)
        corpus = self._encode(texts)
        super().__init__(corpus, team, len(corpus))
        pairs = [pair for _, part in texts for pair in part]
        cleaned = list(map(self._cleaned, pairs))
        self.digest = hashlib.sha256("\n".join("\t".join(cells) for cells in cleaned).encode()).hexdigest()
        self._choose_decoded(pairs)
        lowercase = self.codec.config.lowercases(TARGET)
        self.bleu_tokenize = config.checkpoint.bleu_tokenize
        if self.bleu_tokenize == "auto":
            self.bleu_tokenize = fitting_tokenizer([cells[TARGET] for cells in cleaned])
        self.metrics = [
            Metric(name, self.bleu_tokenize if name == "bleu" else "none", lowercase)
            for name in DECODED_METRICS
            if name != "rouge1" or name == config.checkpoint.optimized_metric
        ]
        self.logged_settings = False
        self._check_bleu()
        self._check_case(pairs)

    def _cleaned(self, pair: Pair) -> list[str]:
        text = self.codec.config
        cells = [clean(pair.source, text, SOURCE), clean(pair.target, text, TARGET)]
        cells += [clean_factor(factor, text) for factor in pair.factors]
        cells += split_tags(pair.features, text)
        return cells + [clean(target, text, TARGET) for target in pair.other_targets]

    def _read(self, files: ParallelFiles) -> list[Pair]:
        require_factors(
            len(files.factors), self.codec.factor_count, "--validation-source-factors", "give a file for each"
        )
        table = open_table(files, self.codec.columns) if files.pairs else None
        has_features = bool(table and table.has_features)
        if self.codec.feature_vocab:
            cure = "give them in a table to --validation-pairs"
            require(has_features, f"{files.name}: the model takes features, and this has none", cure)
        else:
            cure = "write skip for them in --columns"
            require(not has_features, f"{files.name}: it has features, and the training text has none", cure)
        every = pairs_of(table) if table else read_pairs(files)
        pairs = [pair for pair in every if not (is_blank(pair.source) and is_blank(pair.target))]
        for pair in pairs:
            require_few_tags(len(self.codec.tag_ids(pair.features)), f"{files.name}, line {pair.line}")
        if not (files.pairs or self.codec.vector_size):  # tables cannot be misaligned; file names have no useful length
            cleaned = list(map(self._cleaned, pairs))
            lengths = ([len(cells[side]) for cells in cleaned] for side in (SOURCE, TARGET))
            warn_of_misalignment(files.name, [pair.line for pair in pairs], *lengths)
        return pairs

    def _check_arrays(self, texts: Sequence[tuple[str, Sequence[Pair]]], root: str | None) -> None:
        root = root or self.config.data.source_root
        for name, pairs in texts:
            for pair in pairs:
                if not (is_blank(pair.source) or pair.source in self.vectors):
                    place = f"{name}, line {pair.line}"
                    self.vectors[pair.source] = Vectors.from_file(root, pair.source, place, self.codec.vector_size)

    def _request(self, pair: Pair) -> Request:
        return Request(pair.source, pair.factors, features=pair.features, vectors=self.vectors.get(pair.source))

    def _input(self, pair: Pair) -> tuple[str, ...]:
        if is_blank(pair.source):
            return ()
        if self.codec.vector_size:
            return (pair.source.strip(),)
        text = self.codec.config
        return clean(pair.source, text, SOURCE), *map(squeeze, pair.factors), *split_tags(pair.features, text)

    def _references(self, pair: Pair) -> list[str]:
        return [clean(target, self.codec.config, TARGET) for target in (pair.target, *pair.other_targets)]

    def _choose_decoded(self, pairs: Sequence[Pair]) -> None:
        """Chooses the inputs to translate at each checkpoint, and those for the report at the end."""
        inputs = list(map(self._input, pairs))  # these also stand in for the outputs, which they determine
        with items_of(map(SetRow, inputs, map(self._references, pairs), inputs)) as found:
            items = [item for item in found.every() if item.counts]
        by_input: dict[tuple[str, ...], HeldOutItem] = {}
        for item in items:
            new = HeldOutItem(self._request(pairs[item.row]), [])
            by_input.setdefault(inputs[item.row], new).references.append(item.references)
        self.items = random.Random(0).sample(list(by_input.values()), min(len(by_input), _ITEMS_FOR_THE_REPORT))
        self.total, checkpoint = len(items), self.config.checkpoint
        count = checkpoint.decode_and_evaluate
        if count == 0 and checkpoint.optimized_metric in DECODED_METRICS:
            logger.info("--optimized-metric %s needs translations: decoding them all", checkpoint.optimized_metric)
            count = -1
        if 0 <= count < len(items):
            items = sorted(random.Random(0).sample(items, count))
        self.decoded = [pairs[item.row] for item in items]
        self.references = [item.references for item in items]

    def _encode(self, texts: Sequence[tuple[str, Sequence[Pair]]]) -> Corpus:
        """Encodes the set for perplexity, in which each reference makes a pair."""
        source_limit, target_limit = (max(MAX_TOKENS, limit) for limit in self.max_seq_len)
        source_limit = self.description.longest_source or (MAX_VECTORS if self.codec.vector_size else source_limit)
        arrays: list[Vectors] = []
        sources: list[list[list[int]]] = []
        targets = []
        token_pairs = []
        tags = []
        copies: list[list[list[int]]] = []
        for name, pairs in texts:
            before = len(sources)
            left_out: dict[str, list[int]] = {}
            for pair in pairs:
                vectors = self.vectors.get(pair.source)
                streams = [vectors.labels()] if vectors else self.codec.source_tokens(pair.source, pair.factors)
                ids = [] if vectors else self.codec.source_ids(streams)
                vocab = self.codec.target_vocab
                if self.description.model.has_pointer:
                    vocab = ExtendedVocabulary(self.codec, streams[0])
                references = map(self.codec.target_tokens, (pair.target, *pair.other_targets))
                for target in list(filter(None, references)) or [[]]:
                    if not (streams[0] and target):
                        left_out.setdefault("have an empty side", []).append(pair.line)
                    elif len(streams[0]) > source_limit or len(target) > target_limit:
                        reason = f"are longer than {source_limit}:{target_limit} tokens"
                        left_out.setdefault(reason, []).append(pair.line)
                    else:
                        sources.append(ids)
                        copies += (
                            [[copy_ids(self.codec, streams[0], vocab)]] if self.description.model.has_pointer else []
                        )
                        arrays += [vectors] if vectors else []
                        targets.append([vocab.encode(target)])
                        token_pairs += [(streams[0], target)] if self.codec.labels else []
                        tags.append([self.codec.tag_ids(pair.features)])
            reasons = " or ".join(left_out) or "no text"
            require(len(sources) > before, f"{name}: no validation pair is usable ({reasons})", "check the files")
            for reason, lines in left_out.items():
                logger.warning(
                    "%s: %d pairs %s and are left out of the perplexity (the first is line %d)",
                    *(name, len(lines), reason, lines[0]),
                )
        if self.codec.labels:
            targets = [[ids] for ids in self.codec.labels.encode(token_pairs)]
        features = Side.from_lists(tags) if self.codec.feature_vocab else None
        source = VectorSide.of(arrays, self.codec.vector_size) if arrays else Side.from_lists(sources)
        return Corpus(source, Side.from_lists(targets), features, copy_ids=Side.from_lists(copies) if copies else None)

    def _check_bleu(self) -> None:
        if self.bleu_tokenize in ("char", "zh") or self.config.checkpoint.optimized_metric != "bleu":
            return
        if sum(len(texts[0].split()) < 4 for texts in self.references) > 0.9 * len(self.references):
            logger.warning(
                "The validation references are unspaced or very short, so BLEU over words will stay near 0; "
                "use --bleu-tokenize char or zh, or --optimized-metric chrf or ser"
            )

    def _check_case(self, pairs: Sequence[Pair]) -> None:
        """Warns if --lowercase would merge target phones, since sets such as X-SAMPA tell sounds apart by case."""
        text = self.codec.config
        writes_phones = text.tokenizer == ("char", "word")
        if writes_phones and text.lowercase is True and any(pair.target != pair.target.lower() for pair in pairs):
            logger.warning(
                "--lowercase also lowercases the targets, so symbols that differ only in case become one; "
                "--lowercase source keeps them apart"
            )

    def for_member(self, backward: bool) -> LossValidator:
        return LossValidator(self.corpus, self.team, min(len(self.corpus), _ROWS_FOR_MEMBERS), backward)

    def decode(self, model: Model, backend: Backend) -> tuple[dict[str, float], list[Sample]]:
        """Translates as s2s.translate does by default. Returns entries for `metrics`, and samples for the leader."""
        if not self.decoded:
            return {}, []
        started, ensemble = time.perf_counter(), searchable([model], backend, self.config.device)
        search = SearchConfig.build({"max_output_length": self.config.checkpoint.max_output_length})
        requests = list(map(self._request, self.decoded))
        own = TranslationPipeline(ensemble, search).translate(requests[self.own])
        outputs = self.team.collect([result.text for result in own])
        seconds = time.perf_counter() - started
        row = {f"{metric.name}-val": float(metric(outputs, self.references)) for metric in self.metrics}
        if not self.logged_settings:
            logger.info(
                "Validation translates %d of %d sentences with beam %d; BLEU signature %s",
                *(len(requests), self.total, search.beam_size, self.metrics[0].signature()),
            )
            self.logged_settings = True
        wanted = _LOGGED_SAMPLES if self.team.leads and self.config.checkpoint.log_samples else 0
        short = [k for k, request in enumerate(requests) if 0 < len(request.text) < 500][:wanted]
        ensemble.search_cache = None  # capturing a CUDA graph is not worth it for a few sentences
        shown = TranslationPipeline(ensemble, search, attention=True).translate([requests[k] for k in short])
        samples = [
            Sample(requests[k].text, self.references[k][0], result) for k, result in zip(short, shown, strict=True)
        ]
        return row | {"decode-walltime-val": seconds, "avg-sec-per-sent-val": seconds / len(requests)}, samples
