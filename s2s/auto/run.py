"""Trains an ensemble for a word task: its members, their weights, the probabilities and the known words.

Each member's folder holds its own state, and all else is worked out again when a run resumes.
"""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from s2s import checkpoint
from s2s.auto.answers import Answerer
from s2s.auto.budget import Timing
from s2s.auto.judging import MOST_JUDGED, Verdict, judge
from s2s.auto.member import MemberJob
from s2s.auto.plan import MemberPlan, Plan
from s2s.auto.setup import WordFiles, WordTask
from s2s.auto.side_by_side import one_thread
from s2s.auto.table import MOST_SEARCHED, table_of
from s2s.auto.together import design_of, joined, train_members
from s2s.auto.traits import Traits
from s2s.config.documents import dump_yaml
from s2s.data.prepare.build import log_corpus
from s2s.files.logs import BRIEF, LogFile
from s2s.files.storage import remove_folder, write_file, write_tensors
from s2s.inference.dictionary import read_dictionary
from s2s.model.description import Model
from s2s.text.known import BY_TABLE, KnownWords
from s2s.training.overwriting import safe_advice
from s2s.training.run_folder import RunFolder
from s2s.training.setup import print_options
from s2s.training.speed import in_words

logger = logging.getLogger("s2s.auto")

# Rows that were held out are learnt afterwards, in a share of the updates and at a share of the rate.
_LEAST_TO_RELEARN, _RELEARNING, _RELEARNING_RATE = 0.03, 0.3, 0.5
_SEARCHES_AS_SCORES = 12  # a searched word costs as much as so many scored ones


def _relearning(plan: MemberPlan) -> MemberPlan:
    schedule, limits = plan.config.schedule, plan.config.limits
    updates = max(1, round(_RELEARNING * plan.updates))
    rate = _RELEARNING_RATE * schedule.initial_learning_rate
    schedule = replace(schedule, initial_learning_rate=rate, learning_rate_decay_length=updates)
    return plan._replace(config=replace(plan.config, schedule=schedule, limits=replace(limits, max_updates=updates)))


class _Run:
    def __init__(self, task: WordTask, folder: RunFolder) -> None:
        self.task, self.folder, self.config = task, folder, task.config
        self.dictionary = read_dictionary(
            self.config.auto.dictionary, self.config.data.corpus.read, task.encoded.data.codec
        )
        held_out = 1 - len(task.taught.pairs) / len(task.files.training.pairs)
        self.relearns = held_out >= _LEAST_TO_RELEARN

    def first_jobs(self) -> list[MemberJob]:
        return self.task.jobs(self.task.members, self.task.taught_corpus, self.folder.members, stage=1)

    def fit_to_time(self, spent: float) -> float | None:
        """Returns about how many seconds are still needed, if that can be told."""
        task, budget = self.task, self.config.limits.max_seconds
        if task.hardware.device.type != "cpu":
            return None
        searched = 2 * min(len(task.held_out.pairs) if task.held_out else 0, MOST_JUDGED)
        searched += min(len(task.encoded.words) // 10, MOST_SEARCHED)
        scored = len(task.encoded.words) * self.config.auto.known_words + _SEARCHES_AS_SCORES * searched
        timing = Timing(self.first_jobs(), task.hardware.workers, _RELEARNING * self.relearns, scored)
        if budget is not None:
            task.follow(timing.fit(task.plan, budget - 2 * spent))  # as long again goes into checking the rows
        return timing.seconds() + spent

    def announce(self) -> None:
        task, text = self.task, self.config.data.text
        units = ["letters" if kind == "char" else "spaced symbols" for kind in text.tokenizer]
        traits = [f"{units[0]} to {units[1]}", "running text" if task.taught.is_running_text else "a list of words"]
        traits += ["with tags"] * task.taught.has_tags + ["much is copied"] * self.config.model.copy
        logger.info("The task: %s.", ", ".join(traits), extra=BRIEF)
        log_corpus(task.encoded.data)
        if task.held_out and not task.files.validation:
            later = ", and learnt at the end" * self.relearns
            logger.info("%d rows are held out for validation%s.", len(task.held_out.pairs), later, extra=BRIEF)
        designs = ", ".join(f"{count} {design}" for design, count in Counter(map(design_of, task.members)).items())
        at_once = min(task.hardware.workers, len(task.members))
        logger.info(
            "Members: %s; %d at a time on the %s.", designs, at_once, task.hardware.device.type.upper(), extra=BRIEF
        )

    def _train(self, jobs: Sequence[MemberJob], title: str, share: float) -> Model:
        """A member that falls behind its plan stops at its `share` of the budget."""
        workers, budget = self.task.hardware.workers, self.config.limits.max_seconds
        if budget is not None:
            jobs = [replace(job, max_seconds=share * budget / -(-len(jobs) // workers)) for job in jobs]
        train_members(jobs, workers, title, with_bar=not self.config.log.quiet)
        return joined(self.task.description, [job.weights() for job in jobs])

    def _answerer(self, model: Model) -> Answerer:
        return Answerer(model, self.config.device.backend, self.task.hardware.workers)

    def _verdict(self, model: Model) -> Verdict:
        task = self.task
        if not task.held_out:
            return Verdict(model, 0.0, ["There are too few rows to hold any out, so no accuracy is known."], [])
        taught = {word.key: word for word in task.taught.words(self.config.data.text)}
        return judge(model, self._answerer, task.held_out, taught, self.config.auto.known_words)

    def _known_words(self, model: Model, doubt: float) -> KnownWords:
        """A parent's stay, unless the new rows hold them."""
        task, known = self.task, self.task.files.parent.known if self.task.files.parent else KnownWords()
        taught = {word.key for word in task.encoded.words}
        known = KnownWords({k: own for k, own in known.entries.items() if k not in taught or own.origin != BY_TABLE})
        if not self.config.auto.known_words:
            return known.without_table().updated(self.dictionary)
        answerer = self._answerer(model)
        table = table_of(answerer, task.encoded, task.taught.is_running_text, doubt, task.hardware.workers)
        message = "%s of its %s training words are kept in the model as text; --no-known-words leaves them out."
        logger.info(message, f"{len(table):,}", f"{len(task.encoded.words):,}", extra=BRIEF)
        return table.updated(known).updated(self.dictionary)

    def finish(self) -> Verdict:
        task, jobs = self.task, self.first_jobs()
        model = self._train(jobs, "Training", 1 / (1 + _RELEARNING * self.relearns))
        with one_thread():  # so that the result does not depend on the cores
            verdict = self._verdict(model)
            model = verdict.model
            if self.relearns:
                plans = list(map(_relearning, task.members))
                later = task.jobs(plans, task.encoded.data.corpus, self.folder.members, stage=2)
                later = [replace(job, initial=first.weights()) for job, first in zip(later, jobs, strict=True)]
                weights = self._train(later, "Learning the held-out rows", _RELEARNING).network.state_dict()
                model.network.load_state_dict(weights)
            known = self._known_words(model, verdict.doubt)
        checkpoint.write_description(self.folder.path, replace(model.description, known=known))
        write_tensors(checkpoint.params_path(self.folder.path), model.network.state_dict())
        replace(task.plan, summary=verdict.summary).write(self.folder.plan)
        return verdict


def _begin(run: _Run) -> None:
    if run.config.overwrite_output:
        run.folder.erase()
    remove_folder(run.folder.states)  # of a run that never got past its start
    checkpoint.write_description(run.folder.path, run.task.description)
    run.task.plan.write(run.folder.plan)


def _train(given: Mapping[str, Any], traits: Traits | None, folder: RunFolder, log: LogFile) -> Verdict | None:
    started, files = time.perf_counter(), WordFiles.read(given)
    if traits:
        plan = files.plan(given, traits)
    else:
        plan = Plan.read(folder.plan)
        plan.require_same(given, files.digests, folder.path)
        if plan.summary:
            logger.info("Nothing is left to do.\n%s", "\n".join(plan.summary), extra=BRIEF)
            return None
    run = _Run(WordTask(files, plan, given), folder)
    seconds = run.fit_to_time(time.perf_counter() - started) if traits else None
    run.announce()
    if seconds:
        logger.info("Training will take about %s.", in_words(seconds), extra=BRIEF)
    if given.get("dry_run"):
        print_options(run.task.plan.as_options(given))
        logger.info("Dry run: nothing was written.")
        return None
    _begin(run) if traits else logger.info("Resuming the run in %s.", folder.path, extra=BRIEF)
    log.open(folder.path / "log")
    write_file(folder.path / "args.yaml", dump_yaml(run.task.plan.as_options(given)))
    return run.finish()


def train_words(given: Mapping[str, Any], traits: Traits | None, log: LogFile) -> None:
    """Without traits, it resumes."""
    folder, writes = RunFolder(Path(given["output"])), not given.get("dry_run")
    with safe_advice(given), folder.locked() if writes else contextlib.nullcontext():
        if traits and writes:
            folder.require_no_run(given.get("overwrite_output", False))
        verdict = _train(given, traits, folder, log)
        if writes:
            remove_folder(folder.members)
    if verdict:
        verdict.show()
    if writes:
        logger.info("The model is in %s.", folder.path, extra=BRIEF)
