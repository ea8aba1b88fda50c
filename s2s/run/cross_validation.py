"""Cross-validation for `s2s audit`: every row is answered by a small ensemble that was not trained on its source."""

import contextlib
import hashlib
import logging
import math
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np

from s2s.backends.device import one_thread
from s2s.backends.host import cache_folder
from s2s.config.audit import AuditConfig
from s2s.config.commands import TrainConfig
from s2s.config.options import require
from s2s.data.parallel import Pair, read_pairs
from s2s.data.reader import display_name, read_again
from s2s.data.text import SOURCE, TARGET, clean, split_tags
from s2s.files.logs import only_above
from s2s.files.storage import remove_folder
from s2s.helpers.signals import caught_signals
from s2s.inference.results import Request, Translation
from s2s.model.description import Calibration, Model
from s2s.model.members.network import join_members
from s2s.run import choices
from s2s.run.calibration import Candidates, fitted_calibration
from s2s.run.data_source import DataSource
from s2s.run.ensemble import fit_members, member_job, member_pool
from s2s.run.member import MemberJob
from s2s.run.member_scores import EnsembleProbe
from s2s.run.setup import TrainingRun, look, set_up
from s2s.run.traits import look_at
from s2s.run.words import Word, WordRows
from s2s.text.characters import is_blank
from s2s.text.known import word_key
from s2s.training.distributed.team import Team
from s2s.training.run_folder import RunFolder
from s2s.training.validation import HeldOutItem

logger = logging.getLogger("s2s.training")

_SHARE_OF_THE_SCHEDULE = 0.6


class Suspect(NamedTuple):
    pair: Pair
    answer: str
    probability: float  # that the answer is right


class _Answered(NamedTuple):
    item: HeldOutItem
    result: Translation
    logprobs: dict[str, float]  # of each of the word's targets

    def probability(self, calibration: Calibration) -> float:
        logprobs = [other.logprob if other.finished else -np.inf for other in self.result.alternatives]
        return float(calibration.probabilities(np.array(logprobs))[0]) if logprobs else 0.0

    def suspicion(self, target: str) -> tuple[float, float]:
        """Returns how far the model's answer is ahead of the target, and to break ties, how unlikely the target is."""
        logprob = self.logprobs[target]
        return (0.0 if target == self.result.text else max(1e-6, self.result.logprob - logprob), -logprob)


def _set_up(config: AuditConfig, given: dict[str, Any]) -> TrainingRun:
    """Plans a run of two forward members, with a shorter schedule than usual."""
    traits, name, fewest = look_at(given), display_name(config.file), choices.FEWEST_TO_SPLIT
    require(
        not traits.are_sentences,
        f"{name} holds translated sentences, which audit cannot judge",
        "use s2s score for those",
    )
    require(traits.rows >= fewest, f"{name} has {traits.rows} rows", f"give at least {fewest}")
    designs = [design for design in dict.fromkeys(choices.member_designs(traits, None)) if not design[1]]
    members = choices.member_choices(traits, designs * (2 // len(designs)))
    for member in (member for member in members if "learning_rate_decay_length" in member):
        member["learning_rate_decay_length"] = round(_SHARE_OF_THE_SCHEDULE * member["learning_rate_decay_length"])
    folder = RunFolder(Path())  # a dry run does not touch it
    start = look(given | {"members": members, "validation_split": 0, "dry_run": True}, folder, Team())
    return set_up(start, DataSource(folder.states, writes=False))


def _work_folder(run: TrainingRun, config: AuditConfig) -> Path:
    """The folder's name depends on the data and the options, so the same command finds it again."""
    name = hashlib.sha256(repr((run.progress.identity, config.seed, config.folds, config.max_updates)).encode())
    with contextlib.suppress(OSError, RuntimeError):  # there may be no home to write to
        (folder := cache_folder() / "audits" / name.hexdigest()[:32]).mkdir(0o700, parents=True, exist_ok=True)
        return folder
    return Path(tempfile.mkdtemp(prefix="s2s-"))


def _answers(
    run: TrainingRun, jobs: Sequence[MemberJob], words: dict[str, Word], is_running_text: bool
) -> dict[str, _Answered]:
    """Leaves out a row that is far too long to be a word."""
    model = Model(run.description, join_members(run.description, [job.trained_network() for job in jobs]))
    longest = 5 * max(run.data.max_seq_len)
    words = {key: word for key, word in words.items() if max(map(len, (word.source, *word.targets))) <= longest}
    items = [
        HeldOutItem(
            Request(word.source, features=word.tags),
            [[target] for target in word.targets.elements()] if is_running_text else [list(word.targets)],
        )
        for word in words.values()
    ]
    with ThreadPoolExecutor(1) as threads:
        probe, pairs = EnsembleProbe(model, run.plan.config.device.backend, threads), []
        for (request, _), word in zip(items, words.values(), strict=True):
            pairs += [probe.scoring.prepare(request, target, 0, "a row")[:2] for target in word.targets]
        logprobs = iter(probe.logprobs_by_member(probe.scoring.forced(pairs)).mean(1).clip(-1e4).tolist())
    results = probe.pipeline.translate([item.request for item in items])
    return {
        key: _Answered(item, result, {target: next(logprobs) for target in word.targets})
        for (key, word), item, result in zip(words.items(), items, results, strict=True)
    }


def _cross_validated(run: TrainingRun, config: AuditConfig) -> dict[str, _Answered]:
    assert run.words
    rows, encode_subset = run.words.rows, run.words.encode_subset
    sources = list(dict.fromkeys(word.source for word in rows.words.values()))
    require(len(sources) > 1, f"all rows of {display_name(config.file)} have one source", "check --columns")
    fold_of = {source: k % config.folds for k, source in enumerate(Random(config.seed).sample(sources, len(sources)))}
    folds, jobs_by_fold = range(min(config.folds, len(sources))), []
    run = run._replace(folder=RunFolder(_work_folder(run, config)))
    for fold in folds:
        others = {key: word for key, word in rows.words.items() if fold_of[word.source] != fold}
        corpus = encode_subset(WordRows(others, rows.is_running_text))
        jobs_by_fold.append([member_job(run, number, fold, corpus) for number in range(len(run.models))])
    jobs = [replace(job, number=k) for k, job in enumerate(job for own in jobs_by_fold for job in own)]
    logger.info("Training %d models, for %d parts of the rows.", len(jobs), len(folds))
    answers: dict[str, _Answered] = {}
    with run.folder.locked(), caught_signals(at_once=True):
        with contextlib.closing(member_pool(run.plan.given, len(jobs))) as pool, one_thread():
            fit_members(pool, jobs, len(jobs), "Training", with_bar=not config.log.quiet)
        for fold, own in enumerate(jobs_by_fold):
            words = {key: word for key, word in rows.words.items() if fold_of[word.source] == fold}
            answers |= _answers(run, own, words, rows.is_running_text)
    remove_folder(run.folder.path)
    return answers


def suspects(config: AuditConfig) -> list[Suspect]:
    """Lists every row, the most suspect first. One that is far too long has no answer, and comes before all."""
    options = {name: value for name, value in config.values().items() if name not in ("folds", "output")}
    given = TrainConfig.gather(options | {"output": "."})
    with read_again([config.file]):
        run = _set_up(config, given)
        with only_above(logging.WARNING, "s2s.data"):
            pairs = list(read_pairs(run.plan.config.data.corpus.files()[0]))
    answers, text, ranked = _cross_validated(run, config), run.data.codec.config, []
    items, results, _ = zip(*answers.values(), strict=True)
    calibration = fitted_calibration(Candidates.of(items, results), run.description.model.writes_labels)
    for pair in (pair for pair in pairs if not (is_blank(pair.source) or is_blank(pair.target))):
        if own := answers.get(word_key(clean(pair.source, text, SOURCE), split_tags(pair.features, text))):
            suspicion = own.suspicion(clean(pair.target, text, TARGET))
            ranked.append((suspicion, Suspect(pair, own.result.text, own.probability(calibration))))
        else:
            ranked.append(((math.inf, 0.0), Suspect(pair, "", 0.0)))
    return [suspect for _, suspect in sorted(ranked, key=lambda both: both[0], reverse=True)]
