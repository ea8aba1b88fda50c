"""The report that ends a run: the model's score on held-out rows, beside those of copying and of a look-up."""

import logging
import math
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path
from random import Random

import numpy as np

from s2s import __version__
from s2s.config.data import TrainDataConfig
from s2s.config.kinds import shown
from s2s.data.arrays import spans
from s2s.data.codec import Codec
from s2s.data.corpus import Corpus, Side
from s2s.data.reader import display_name
from s2s.data.text import TARGET, clean
from s2s.data.vocab import UNK
from s2s.files.logs import BRIEF, log_quoting
from s2s.inference.results import Translation
from s2s.inference.translation import TranslationPipeline
from s2s.metrics.scores import ERROR_RATES, Metric, fitting_metrics
from s2s.model.description import Report
from s2s.training.validation import HeldOutItem, Validator

logger = logging.getLogger("s2s.training")

_ITEMS_AT_ONCE = 256  # under a budget, the clock is read after so many
_ERRORS_SHOWN = 5
_TITLES = {"chrf": "chrF", "wer": "WER", "accuracy": "Accuracy"}


def translate_in_time(
    pipeline: TranslationPipeline, items: Sequence[HeldOutItem], seconds: float, threads: Executor | None = None
) -> list[Translation]:
    """Translates the items, or only the first of them if the time runs out."""
    results, started = list[Translation](), time.perf_counter()
    step = _ITEMS_AT_ONCE if seconds < math.inf else max(1, len(items))
    for start in range(0, len(items), step):
        if start and (time.perf_counter() - started) * (start + step) / start > seconds:
            break
        results += pipeline.translate([item.request for item in items[start : start + step]], searchers=threads)
    return results


def _ids(side: Side | None, row: int) -> tuple[int, ...]:
    return tuple(side.ids[side.offsets[row] : side.offsets[row + 1], 0].tolist()) if side else ()


def _looked_up(corpus: Corpus, codec: Codec, items: Sequence[HeldOutItem]) -> list[str | None]:
    """Finds each item's commonest target in the corpus. A sum of random codes passes over most rows quickly."""
    sources = [tuple(codec.source_vocabs[0].encode(codec.source_tokens(item.request.text)[0])) for item in items]
    keys = list(zip(sources, (frozenset(codec.tag_ids(item.request.features)) for item in items), strict=True))
    targets = {key: Counter[tuple[int, ...]]() for key in keys if UNK not in key[0]}
    source, codes = corpus.text_source, np.random.default_rng(0).integers(2**40, size=len(codec.source_vocabs[0]))
    wanted = np.array([codes[list(ids)].sum() for ids, _ in targets])
    for span in spans(len(corpus)):
        offsets = source.offsets[span.start : span.stop + 1]
        sums = np.add.reduceat(codes[source.ids[offsets[0] : offsets[-1], 0]], offsets[:-1] - offsets[0])
        for row in span.start + np.flatnonzero(np.isin(sums, wanted)):
            if (key := (_ids(source, row), frozenset(_ids(corpus.features, row)))) in targets:
                targets[key][_ids(corpus.target, row)] += 1
    found = {key: counts.most_common(1)[0][0] for key, counts in targets.items() if counts}
    return [codec.output_text(k[0], found[k]) if k in found else None for k in keys]


def _show_errors(items: Sequence[HeldOutItem], outputs: Sequence[str]) -> None:
    wrong = [(item, output) for item, output in zip(items, outputs, strict=True) if not item.times_right(output)]
    lines = ["Some of its errors:"]
    for (request, references), output in Random(0).sample(wrong, min(len(wrong), _ERRORS_SHOWN)):
        source = f"{request.text} {request.features}".strip()
        lines.append(f"  {shown(source)} gave {shown(output)}, not {shown(references[0][0])}")
    if wrong:
        log_quoting(logger, logging.INFO, "Some errors are shown on the console.", "\n".join(lines), brief=True)


def final_report(lines: list[str], schedule_share: float, data: TrainDataConfig, rows: int) -> Report:
    paths = data.prepared_data or [path for files in data.corpus.files() for path in files.paths]
    return Report(lines, schedule_share, ", ".join(display_name(Path(path).name) for path in paths), rows, __version__)


def log_summary(lines: Sequence[str]) -> None:
    for line in lines:
        logger.info("%s", line, extra=BRIEF)


def _fitting_scores(validator: Validator, references: Sequence[str]) -> tuple[str, str, str]:
    """Returns the report's main metric, any second one, and what its items are called unless they are words."""
    if validator.description.profile.unit == "lines":
        return ("wer", "cer", "lines") if validator.codec.labels else ("accuracy", "", "rows")
    return ("chrf", "bleu", "sentences") if "chrf" in fitting_metrics(references) else ("accuracy", "", "")


def report_scores(validator: Validator, corpus: Corpus, results: Sequence[Translation]) -> list[str]:
    """Logs the report, and returns its lines. `results` are of the first held-out items; `corpus` was trained on."""
    codec, items = validator.codec, validator.items[: len(results)]
    outputs = {"the model": [result.text for result in results]}
    if not (codec.vector_size or validator.is_training_data):
        copies = outputs["copying the input"] = [clean(item.request.text, codec.config, TARGET) for item in items]
        looked_up = zip(_looked_up(corpus, codec, items), copies, strict=True)
        outputs["a look-up in the training rows, or else a copy"] = [found or copy for found, copy in looked_up]
    references = [accepted for item in items for accepted in item.references]
    main, second, noun = _fitting_scores(validator, [accepted[0] for accepted in references])

    def score(metric: str, texts: Sequence[str]) -> float:
        each_row = [text for item, text in zip(items, texts, strict=True) for _ in item.references]
        tokenize = validator.bleu_tokenize if metric == "bleu" else "none"
        return Metric(metric, tokenize, codec.config.lowercases(TARGET))(each_row, references)

    scores = {name: score(main, texts) for name, texts in outputs.items()}
    printed = {
        name: f"{value:.1f} ({second.upper()} {score(second, outputs[name]):.1f})" if second else f"{value:.1f}%"
        for name, value in scores.items()
    }
    unit = noun or ("words" if len(references) == len(items) else "rows")
    rows = f"training {unit} (none are held out), with no look-up" if validator.is_training_data else f"held-out {unit}"
    lines = [f"{_TITLES[main]} on {len(references):,} {rows}: {printed.pop('the model')}"]
    lines += [f"  {name}: {text}" for name, text in printed.items()]
    log_summary(lines)
    sign = -1 if main in ERROR_RATES else 1
    if unbeaten := [name for name in printed if sign * scores[name] >= sign * scores["the model"]]:
        lines.append(f"The model does not beat {unbeaten[0].partition(',')[0]}.")
        logger.warning("%s Train it for longer or on more pairs, and check that the right columns were read", lines[-1])
    if main == "accuracy":
        _show_errors(items, outputs["the model"])
    return lines
