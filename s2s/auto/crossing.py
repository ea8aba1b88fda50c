"""Cross-validation: every row is answered by a small ensemble that was not trained on its source."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from s2s.auto import choices
from s2s.auto.answers import Answerer
from s2s.auto.member import MemberJob
from s2s.auto.setup import FEWEST_TO_SPLIT, WordFiles, WordTask
from s2s.auto.together import joined, train_members
from s2s.auto.traits import look_at
from s2s.auto.weighing import Candidates, fitted_calibration
from s2s.auto.words import Word, WordRows, key_of
from s2s.config.audit import AuditConfig
from s2s.config.commands import TrainConfig
from s2s.config.options import require
from s2s.data.parallel import Pair
from s2s.data.reader import display_name, read_again
from s2s.data.text import TARGET, clean
from s2s.inference.results import Translation
from s2s.model.description import Calibration

logger = logging.getLogger("s2s.auto")

_LENGTH = 0.6  # of a member's usual training


class Suspect(NamedTuple):
    pair: Pair
    answer: str
    probability: float  # that the answer is right


class _Answered(NamedTuple):
    word: Word
    result: Translation
    logprobs: dict[str, float]  # of each of its targets

    def probability(self, calibration: Calibration) -> float:
        logprobs = [other.logprob if other.finished else -np.inf for other in self.result.alternatives]
        return float(calibration.probabilities(np.array(logprobs))[0]) if logprobs else 0.0

    def suspicion(self, target: str) -> tuple[float, float]:
        """How far the model's answer is ahead of the target; and where it is the target, how unsure that is."""
        own = self.logprobs[target]
        return (0.0 if target == self.result.text else max(1e-6, self.result.logprob - own), -own)


def _task(config: AuditConfig, folder: Path) -> WordTask:
    options = {name: value for name, value in config.values().items() if name not in ("folds", "output")}
    given = TrainConfig.gather(options | {"output": folder})
    with read_again([config.file]):
        traits, name = look_at(given), display_name(config.file)
        require(not traits.are_sentences, f"{name} holds sentences, and audit is for words", "use s2s score for those")
        require(traits.rows >= FEWEST_TO_SPLIT, f"{name} has {traits.rows} rows", f"give at least {FEWEST_TO_SPLIT}")
        files = WordFiles.read(given)
    plan = files.plan(given, traits, choices.member_designs(traits, None)[:2])
    length = "learning_rate_decay_length"
    return WordTask(files, plan.with_members([m | {length: round(_LENGTH * m[length])} for m in plan.members]), given)


def _answered(task: WordTask, jobs: Sequence[MemberJob], rows: WordRows) -> list[_Answered]:
    answerer = Answerer(joined(task.description, [job.weights() for job in jobs]), task.config.device.backend)
    words, longest = rows.words(task.config.data.text), max(task.encoded.data.max_seq_len)
    fits = [max(map(len, (word.key[0], *word.targets))) <= 5 * longest for word in words]
    words_to_ask = [word for word, is_short in zip(words, fits, strict=True) if is_short]
    pairs = [answerer.forced(word, target) for word in words_to_ask for target in word.targets]
    logprobs = iter(answerer.by_member(pairs).mean(1).clip(-1e4).tolist())
    return [
        _Answered(word, result, {target: next(logprobs) for target in word.targets})
        for word, result in zip(words_to_ask, answerer.translate(words_to_ask), strict=True)
    ]


def suspects(config: AuditConfig) -> list[Suspect]:
    """Every row, the most suspect first. One that is far too long to be a word has no answer, and comes before all."""
    with tempfile.TemporaryDirectory(prefix="s2s-") as folder:
        task = _task(config, Path(folder))
        rows, text = task.files.training, task.config.data.text
        folds = rows.folds(config.folds, config.seed)
        require(len(folds) > 1, f"all rows of {display_name(config.file)} have one source", "check --columns")
        teams = []
        for number in range(len(folds)):
            others = [pair for other, fold in enumerate(folds) if other != number for pair in fold.pairs]
            teams.append(task.jobs(task.members, task.encoded.part(replace(rows, pairs=others)), Path(folder), number))
        jobs = [job for team in teams for job in team]
        logger.info("Training %d models, for %d parts of the rows.", len(jobs), len(folds))
        train_members(jobs, task.hardware.workers, "Training", with_bar=not config.log.quiet)
        answered = {own.word.key: own for both in zip(teams, folds, strict=True) for own in _answered(task, *both)}
    words, results, _ = zip(*answered.values(), strict=True)
    calibration = fitted_calibration(Candidates.of(rows, words, results))
    ranked = []
    for pair in rows.pairs:
        if own := answered.get(key_of(pair, text)):
            suspicion = own.suspicion(clean(pair.target, text, TARGET))
            ranked.append((suspicion, Suspect(pair, own.result.text, own.probability(calibration))))
        else:
            ranked.append(((np.inf, 0.0), Suspect(pair, "", 0.0)))
    return [suspect for _, suspect in sorted(ranked, key=lambda both: both[0], reverse=True)]
