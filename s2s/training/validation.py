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
from s2s.config.options import require
from s2s.config.search import SearchConfig
from s2s.data.batches import group, make_batch
from s2s.data.corpus import Corpus, Side
from s2s.data.parallel import Pair, read_pairs
from s2s.data.prepare.build import warn_of_misalignment
from s2s.data.text import SOURCE, TARGET, clean, clean_factor, is_blank, normalize
from s2s.errors import in_halves
from s2s.inference.ensemble import Ensemble
from s2s.inference.inputs import require_factors
from s2s.inference.results import Request, Translation
from s2s.inference.translation import TranslationPipeline
from s2s.model.description import Description, Model
from s2s.quality import Metric
from s2s.training.distributed.team import Team
from s2s.training.progress import Tally

logger = logging.getLogger("s2s.training")

MAX_TOKENS = 1000  # or --max-seq-len, if that is more: longer pairs are left out of the perplexity
DECODED_METRICS = ("bleu", "chrf", "wer", "ser")
_SHOWN = 5


class Sample(NamedTuple):
    source: str
    reference: str
    translation: Translation


class Validator:
    """The set is read and checked at start-up, so that it cannot fail at the first checkpoint.

    Each worker does a part of the work, and all get the whole result.
    """

    def __init__(self, config: TrainConfig, description: Description, team: Team) -> None:
        self.team, self.own = team, slice(team.rank, None, team.size)
        self.config, self.description, self.codec = config, description, description.codec
        files, text = config.data.validation_files(), description.codec.config
        require_factors(
            len(files.factors), self.codec.factor_count, "--validation-source-factors", "give a file for each"
        )
        pairs = [pair for pair in read_pairs(files) if not (is_blank(pair.source) and is_blank(pair.target))]
        cleaned = [
            [clean(p.source, text, SOURCE), clean(p.target, text, TARGET), *(clean_factor(f, text) for f in p.factors)]
            for p in pairs
        ]
        self.digest = hashlib.sha256("\n".join("\t".join(cells) for cells in cleaned).encode()).hexdigest()
        lengths = [len(cells[0]) for cells in cleaned], [len(cells[1]) for cells in cleaned]
        warn_of_misalignment(files.name, [pair.line for pair in pairs], *lengths)
        self.corpus = self._encode(pairs, files.name)
        count = config.checkpoint.decode_and_evaluate
        if count == 0 and config.checkpoint.optimized_metric in DECODED_METRICS:
            logger.info(
                "--optimized-metric %s needs translations: decoding them all", config.checkpoint.optimized_metric
            )
            count = -1
        self.decoded = sorted(random.Random(0).sample(pairs, count)) if 0 <= count < len(pairs) else pairs
        self.references = [normalize(pair.target, text.unicode_normalization[TARGET]) for pair in self.decoded]
        self.metrics = [Metric(name, config.checkpoint.bleu_tokenize, text.lowercase) for name in DECODED_METRICS]
        self.total, self.announced = len(pairs), False
        self._check_bleu()

    def _encode(self, pairs: Sequence[Pair], name: str) -> Corpus:
        source_limit, target_limit = (max(MAX_TOKENS, limit) for limit in self.config.data.corpus.max_seq_len)
        source_limit = self.description.longest_source or source_limit
        sources, targets = [], []
        left_out: dict[str, list[int]] = {}
        for pair in pairs:
            streams, target = self.codec.source_tokens(pair.source, pair.factors), self.codec.target_tokens(pair.target)
            if not (streams[0] and target):
                left_out.setdefault("have an empty side", []).append(pair.line)
            elif len(streams[0]) > source_limit or len(target) > target_limit:
                left_out.setdefault(f"are longer than {source_limit}:{target_limit} tokens", []).append(pair.line)
            else:
                sources.append(self.codec.source_ids(streams))
                targets.append([self.codec.target_vocab.encode(target)])
        require(
            sources, f"{name}: no validation pair is usable ({' or '.join(left_out) or 'no text'})", "check the files"
        )
        for reason, lines in left_out.items():
            logger.warning(
                "%s: %d pairs %s and are left out of the perplexity (the first is line %d)",
                *(name, len(lines), reason, lines[0]),
            )
        return Corpus(Side.from_lists(sources), Side.from_lists(targets))

    def _check_bleu(self) -> None:
        checkpoint = self.config.checkpoint
        if not self.references or checkpoint.bleu_tokenize in ("char", "zh"):
            return
        if sum(len(reference.split()) < 4 for reference in self.references) > 0.9 * len(self.references):
            logger.warning(
                "The validation references are unspaced or very short, so BLEU over words will stay near 0; "
                "use --bleu-tokenize char or zh, or --optimized-metric chrf or ser"
            )

    @torch.no_grad()
    def measure(self, model: Model, backend: Backend) -> Tally:
        """Exact sums: every pair counts once, in batches that no training flag affects."""
        network, with_eos = model.network, self.description.lengths.source_with_eos

        def run(indices: Sequence[int]) -> list[list[float]]:
            batch = make_batch(self.corpus, np.array(indices), with_eos).to(network.device)
            loss = network.loss(backend, batch)
            return [[float(loss.nll), float(loss.correct), len(batch.labels)]]

        batches = group(self.corpus, np.arange(len(self.corpus)), 2048, "word")
        own = [in_halves(run, batch.tolist(), "shorten the validation sentences") for batch in batches[self.own]]
        sums = [row for rows in self.team.collect(own) for row in rows]
        nll, correct, tokens = map(sum, zip(*sums, strict=True))
        return Tally(nll=nll, correct=correct, tokens=tokens)

    def decode(self, model: Model, backend: Backend) -> tuple[dict[str, float], list[Sample]]:
        """Translate as s2s.translate does by default. Returns entries for `metrics`, and samples for the leader."""
        if not self.decoded:
            return {}, []
        started, ensemble, search = time.perf_counter(), Ensemble([model], backend), SearchConfig.build({})
        requests = [Request(pair.source, pair.factors) for pair in self.decoded]
        own = TranslationPipeline(ensemble, search, warn=False).translate(requests[self.own])
        outputs = self.team.collect([result.text for result in own])
        seconds = time.perf_counter() - started
        row = {f"{metric.name}-val": float(metric(outputs, self.references)) for metric in self.metrics}
        if not self.announced:
            logger.info(
                "Validation translates %d of %d sentences with beam %d; BLEU signature %s",
                *(len(requests), self.total, search.beam_size, self.metrics[0].signature()),
            )
            self.announced = True
        short = [k for k, request in enumerate(requests) if 0 < len(request.text) < 500][: _SHOWN * self.team.leads]
        shown = TranslationPipeline(ensemble, search, attention=True, warn=False).translate(
            [requests[k] for k in short]
        )
        samples = [Sample(requests[k].text, self.references[k], result) for k, result in zip(short, shown, strict=True)]
        return row | {"decode-walltime-val": seconds, "avg-sec-per-sent-val": seconds / len(requests)}, samples
