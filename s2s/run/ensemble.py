"""Trains the members of a word ensemble side by side, and joins them in one model.

The first stage trains each member without the held-out rows, which then set the members' weights and the
probabilities. If those rows are many, a shorter second stage learns them too. Each member's folder holds its own
state, and everything else is worked out again when the run resumes.
"""

import logging
import math
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from tqdm import tqdm

from s2s import checkpoint
from s2s.backends.device import claim_process, one_thread
from s2s.config.common import DeviceConfig
from s2s.config.training import TrainDeviceConfig
from s2s.data.corpus import Corpus
from s2s.errors import InputError
from s2s.files.logs import BRIEF
from s2s.files.storage import remove_file, remove_folder, write_tensors
from s2s.helpers.pool import HelperPool
from s2s.helpers.signals import caught_signals
from s2s.model.description import Description, Model, Report
from s2s.model.members.network import join_members
from s2s.run.budget import SECONDS_BEFORE_ESTIMATE, Budget
from s2s.run.calibration import calibrated, fitted_smoothing_count
from s2s.run.initial import ensemble_of, member_seed
from s2s.run.member import MemberJob, MemberStatus
from s2s.run.plan import MemberPlan, limits_of, raises_a_limit
from s2s.run.report import final_report, report_scores
from s2s.run.setup import TrainingRun
from s2s.run.words import WordRows
from s2s.text.known import KnownWords
from s2s.training.run_folder import RunFolder

logger = logging.getLogger("s2s.training")

_BAR = "{desc} {percentage:3.0f}%|{bar}| [{remaining} left]"
_LEAST_TO_RELEARN = 0.03  # the share of held-out rows that earns a second stage
_RELEARNING_UPDATES, _RELEARNING_RATE = 0.3, 0.5  # the second stage's, as shares of the first's
_LEAST_RELEARNING = 0.1  # of the first stage's time; a shorter second stage does a member more harm than good
_MOST_FOR_COUNTING_AGAIN = 0.1  # of the budget; if counting takes longer, no time is kept for its second stage
_LEAST_FOR_A_MEMBER = 0.04  # of the budget; with less left, no further member starts
_FEWEST_TO_CALIBRATE_AGAIN = 100  # held-out words; with fewer, a tuned model keeps its parent's calibration
_MOST_CORRECTED_LINES = 1000
_SAVE_EVERY = 15.0  # seconds, at most; a member's state is small
_SAVE_CLOCK_EVERY = 5.0


def set_up_helper() -> None:
    claim_process(DeviceConfig(threads=1))


def member_pool(given: Mapping[str, Any], members: int) -> HelperPool:
    """Each member gets a core. On a GPU they take turns in this process."""
    device = TrainDeviceConfig.build(given)
    workers = 1 if device.gpus else device.workers or torch.get_num_threads()
    return HelperPool(min(workers, members), set_up=f"{__name__}:set_up_helper")


def member_job(run: TrainingRun, number: int, stage: int, corpus: Corpus, curves: str = "") -> MemberJob:
    """Each stage has other seeds. The member's curves go to TensorBoard under its title, followed by `curves`."""
    config, role = plan = run.plan.members[number]
    saving = min(config.checkpoint.save_state_every, _SAVE_EVERY)
    config = replace(
        config,
        checkpoint=replace(config.checkpoint, save_state_every=saving, keep_last_params=1),
        limits=replace(config.limits, max_seconds=None),
        log=replace(config.log, quiet=True),
    )
    name = f"{number + 1} {plan.title} {curves}".strip().replace(" ", "-")
    folder = RunFolder(run.folder.members / f"{stage}.{number}", run.folder.curves / name)
    validator, seed = run.validator.for_member(role.backward), member_seed(run.progress.seed, stage, number)
    return MemberJob(MemberPlan(config, role), run.models[number], corpus, validator, run.device, folder, seed, number)


def fit_members(
    pool: HelperPool,
    jobs: Iterable[MemberJob],
    count: int,
    title: str,
    with_bar: bool,
    listener: Callable[[Collection[MemberStatus]], object] = lambda statuses: None,
) -> list[MemberStatus]:
    """Fits up to `count` members under one progress bar, and returns how each has ended."""
    statuses: dict[int, MemberStatus] = {}

    def hear(status: MemberStatus) -> None:
        statuses[status.number] = status
        bar.update(sum(known.share for known in statuses.values()) - bar.n)
        listener(statuses.values())

    is_hidden = not (with_bar and sys.stderr.isatty())
    with tqdm(total=count, desc=title, bar_format=_BAR, leave=False, smoothing=0, disable=is_hidden) as bar:
        for status in pool.map(MemberJob.fit, jobs, hear):
            hear(status)
            logger.info("%s: member %d of %d is done after %d updates", title, status.number + 1, count, status.updates)
    return sorted(statuses.values())


def _relearning(job: MemberJob, first: MemberJob, status: MemberStatus) -> MemberJob:
    if job.plan.config.model.is_counted:  # it counts all rows anew
        return job
    config, updates = job.plan.config, max(1, round(_RELEARNING_UPDATES * status.updates))
    rate = _RELEARNING_RATE * config.schedule.initial_learning_rate
    config = replace(
        config,
        schedule=replace(config.schedule, initial_learning_rate=rate, learning_rate_decay_length=updates),
        limits=replace(config.limits, max_updates=None, max_num_epochs=None, max_samples=None),
    )
    job.model.network.load_state_dict(first.trained_network().state_dict())
    return replace(job, plan=job.plan._replace(config=config))


def _with_second_stage(description: Description, relearnt: float) -> Description:
    """A run is unfinished unless all its members got through the second stage, so a higher limit can complete it."""
    assert description.report
    share = min(description.report.schedule_share, (1 + _RELEARNING_UPDATES * relearnt) / (1 + _RELEARNING_UPDATES))
    return replace(description, report=description.report._replace(schedule_share=share))


class EnsembleTraining:
    def __init__(self, run: TrainingRun, budget: Budget, pool: HelperPool) -> None:
        assert run.words
        self.run, self.words, self.config, self.pool = run, run.words, run.plan.config, pool
        held_out = 0 if run.validator.is_training_data else len(run.data.held_out)
        self.relearns = held_out >= _LEAST_TO_RELEARN * self.words.rows.count
        self.has_estimated = False
        self.unbudgeted_counting = 0.0  # the seconds that counting again will take, if none were kept for it
        self.counted = sum(member.config.model.is_counted for member in run.plan.members)
        report = run.stored and run.stored.report
        self.goes_further = raises_a_limit(run.plan.given, run.progress.defaults.get("limits", {}))
        # A higher limit gets all its time anew, since the second stage must be trained again.
        self.budget = replace(budget, used_before=0.0 if self.goes_further else run.progress.seconds)
        self.is_finished = bool(report) and not (report and report.schedule_share < 1 and self.goes_further)
        if self.is_finished:
            self._check_model()
        self._announce(held_out)

    def _check_model(self) -> None:
        try:
            checkpoint.load_model(self.run.folder.path)
        except InputError as error:
            logger.warning("%s; training the model again", error.problem)
            self.is_finished, self.budget = False, replace(self.budget, used_before=0.0)

    def _announce(self, held_out: int) -> None:
        config, run = self.config, self.run
        units = ["letters" if kind == "char" else "spaced symbols" for kind in config.data.text.tokenizer]
        kind = "running text" if self.words.rows.is_running_text else "a list of words"
        traits = [f"{units[0]} to {units[1]}", "whole lines" if run.description.profile.unit == "lines" else kind]
        traits += ["with tags"] * bool(run.data.codec.feature_vocab) + ["much is copied"] * config.model.copy
        logger.info("The task: %s.", ", ".join(traits), extra=BRIEF)
        if held_out:
            later = ", and trained on afterwards" * self.relearns
            logger.info("%d rows are held out for validation%s.", held_out, later, extra=BRIEF)
        titles = Counter(member.title for member in run.plan.members)
        members, place = ", ".join(f"{count} {title}" for title, count in titles.items()), run.device.type.upper()
        logger.info("Members: %s; %d at a time on the %s.", members, self.pool.size, place, extra=BRIEF)

    def _save_state(self) -> None:
        """The run's own state holds its plan and its clock. The members have the tensors."""
        progress = self.run.progress
        if not self.is_finished:
            progress.seconds = self.budget.used()
            progress.defaults = progress.defaults | {"limits": limits_of(self.run.plan.given)}
        self.run.folder.save_state({}, progress)

    def begin(self) -> None:
        self._save_state()

    def resume(self) -> None:
        folder = self.run.folder
        folder.recover(self.run.progress)
        if self.is_finished:
            logger.info("Nothing is left to do.", extra=BRIEF)
            earlier = folder.previous.defaults["given"] if folder.previous else {}
            if earlier.get("known_words", True) != self.config.auto.known_words:  # so later commands remember it
                self._save_state()
            return
        logger.info("Resuming the run in %s.", folder.path, extra=BRIEF)
        for path in folder.members.glob("2.*") if self.goes_further else ():  # the first stage will change
            remove_folder(path)
        self._save_state()
        remove_file(folder.plan_v1)

    def _hear(self, statuses: Collection[MemberStatus]) -> None:
        if self.budget.is_limited and self.budget.used() > self.run.progress.seconds + _SAVE_CLOCK_EVERY:
            self._save_state()
        timed = [status for status in statuses if status.share and status.planned]
        if not self.has_estimated and any(own.seconds >= SECONDS_BEFORE_ESTIMATE and own.share < 1 for own in timed):
            self.has_estimated, rounds = True, math.ceil((len(self.run.plan.members) - self.counted) / self.pool.size)
            each = statistics.fmean(status.seconds / status.share for status in timed)
            whole = each * rounds * (1 + _RELEARNING_UPDATES * self.relearns)
            self.budget.log_estimate(whole - sum(status.seconds for status in statuses) / self.pool.size)

    def _fit(self, jobs: Iterable[MemberJob], count: int, title: str) -> list[MemberStatus]:
        return fit_members(self.pool, jobs, count, title, not self.config.log.quiet, self._hear)

    def _within_budget(self, jobs: Sequence[MemberJob]) -> Iterator[MemberJob]:
        """Each member may take all the time that the first stage has left. Those for which none is left are dropped.

        No time is kept for a labeller's second stage, since one that is short of time gains more from a longer first.
        """
        is_over = any(self.run.folder.members.glob("2.*"))
        for_training = self.budget.seconds - self.budget.used() - self.budget.for_finishing
        keeps_time = self.relearns and not self.config.model.writes_labels
        seconds = for_training / (1 + _RELEARNING_UPDATES * keeps_time)
        started, has_searcher = time.time(), False
        deadline = started + (0 if is_over else seconds)
        for job in jobs:
            if self.relearns and job.number == self.counted:
                counting = time.time() - started  # it will take as long again
                if counting > _MOST_FOR_COUNTING_AGAIN * self.budget.seconds:
                    self.unbudgeted_counting = counting
                else:
                    deadline -= counting
            has_time = not is_over and deadline - time.time() >= _LEAST_FOR_A_MEMBER * self.budget.seconds
            is_quick = job.plan.config.model.is_counted
            is_needed = is_quick or job.number - self.counted < self.pool.size or not has_searcher
            if job.folder.path.exists() or has_time or (is_needed and not is_over):
                has_searcher |= not (job.plan.role.backward or job.plan.role.rescores_only)
                yield replace(job, deadline=deadline if self.budget.is_limited else math.inf)

    def _second_stage(
        self, first: Sequence[MemberJob], statuses: Sequence[MemberStatus]
    ) -> tuple[list[MemberJob], float]:
        """Returns the jobs that hold the members' last weights, and the share of the members that had enough time."""
        corpus = self.run.data.corpus
        jobs = [member_job(self.run, job.number, 2, corpus, "second stage") for job in first]

        def with_deadlines() -> Iterator[MemberJob]:
            """Each member gets a share of the time that is left, in proportion to what its first stage took.

            One whose share is too small keeps the weights of its first stage.
            """
            for index, job in enumerate(jobs):
                waiting = sum(status.seconds for status in statuses[index:]) or 1.0
                share = min(1.0, self.pool.size * statuses[index].seconds / waiting) or 1.0
                seconds, status = share * self.budget.left(), statuses[index]
                needed = _LEAST_RELEARNING * status.seconds if status.planned else self.unbudgeted_counting
                if needed and seconds < needed and not job.folder.path.exists():
                    jobs[index] = first[index]
                else:
                    yield replace(_relearning(job, first[index], status), deadline=time.time() + seconds)

        ended = self._fit(with_deadlines(), len(jobs), "Learning the held-out rows")
        return jobs, sum(not status.is_out_of_time for status in ended) / len(jobs)

    def _known_words(self, rows: WordRows) -> KnownWords:
        """The table holds the parent's words and these rows. It is complete unless the parent's was not.

        Whole lines seldom come again, so a labeller of lines stores only a few corrections.
        """
        run, dictionary = self.run, self.run.description.known.dictionary
        if not self.config.auto.known_words:
            return KnownWords(dictionary=dictionary)
        if run.plan.labels_lines(run.parent) and not (run.parent and self.words.rows.count <= _MOST_CORRECTED_LINES):
            return replace(run.parent.known if run.parent else KnownWords(), dictionary=dictionary)
        known = replace(run.parent.known if run.parent else KnownWords(is_complete=True), dictionary=dictionary)
        return rows.added_to(known, fitted_smoothing_count(run.validator, self.words.first_rows))

    def _judged(self, jobs: Sequence[MemberJob], statuses: Sequence[MemberStatus]) -> Description:
        """Weighs and calibrates the members of the first stage, and reports on them."""
        run, validator = self.run, self.run.validator
        architecture = ensemble_of(run.plan, [job.number for job in jobs], run.data, run.parent)
        known = KnownWords() if validator.is_training_data else self._known_words(self.words.first_rows)
        calibration = run.parent.calibration if run.parent else None
        description = replace(run.description, model=architecture, known=known, calibration=calibration)
        model = Model(description, join_members(description, [job.trained_network() for job in jobs]))
        fits = not (validator.is_training_data or (calibration and len(validator.items) < _FEWEST_TO_CALIBRATE_AGAIN))
        short = [status.updates < status.planned / 2 for status in statuses] if fits else None
        seconds = min(self.budget.left(), self.budget.for_finishing)
        rows, margin = self.words.first_rows, run.plan.defaults.get("beam_margin", 0.0)
        description, results = calibrated(model, validator, rows, short, self.pool.size, seconds, margin)
        lines = report_scores(validator, self.words.first_corpus, results)
        shares = [status.updates / status.planned if status.planned else 1.0 for status in statuses]
        if (first := next((status for status in statuses if status.planned), None)) and first.is_out_of_time:
            self.budget.warn_if_too_small(first.updates, first.planned)
        report = final_report(lines, sum(shares) / len(run.plan.members), self.config.data, self.words.rows.count)
        return replace(description, report=report)

    def train(self) -> Description:
        """Trains what is left, writes the weights, and returns the description of the finished model."""
        run = self.run
        if self.is_finished:
            if run.plan.given.get("known_words") and not run.description.known.table:
                return replace(run.description, known=self._known_words(self.words.rows))
            return run.description
        with one_thread(), caught_signals(at_once=True):  # one thread, so that no result depends on the cores
            jobs = [member_job(run, k, 1, self.words.first_corpus) for k in range(len(run.plan.members))]
            statuses = self._fit(self._within_budget(jobs), len(jobs), "Training")
            jobs = [jobs[status.number] for status in statuses]
            if not self.relearns:
                self.pool.close()  # its memory is needed for the held-out rows
            description = self._judged(jobs, statuses)
            if self.relearns:
                jobs, relearnt = self._second_stage(jobs, statuses)
                description = _with_second_stage(description, relearnt)
        description = replace(description, known=self._known_words(self.words.rows))
        network = join_members(description, [job.trained_network() for job in jobs])
        self._save_state()
        remove_file(checkpoint.params_path(run.folder.path))  # an earlier model may have had other members
        checkpoint.write_description(run.folder.path, replace(description, report=None))
        write_tensors(checkpoint.params_path(run.folder.path), network.state_dict())
        return description

    def conclude(self, report: Report) -> None:
        """Only a run that a limit has cut short keeps its members, so that it can go on."""
        folder = self.run.folder
        for path in folder.members.glob("*"):
            RunFolder(path).keep_only_the_latest() if path.name.startswith("1.") else remove_folder(path)
        if report.schedule_share >= 1:
            remove_folder(folder.members)
        logger.info(
            "Training finished. The model is in %s.", folder.path, extra={"brief": f"The model is in {folder.path}."}
        )
