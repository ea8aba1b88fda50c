"""A budget follows the clock. The clock here counts updates, so no test depends on the machine's speed."""

import itertools
import re
import time
from types import SimpleNamespace

import pytest

from s2s.model.labelling.ngram import PairNgram
from s2s.training.step import Updater
from tests.helpers import TINY_MEMBERS, accented_lines, column, pronounced_rows, run, toy_pairs, write_rows

SENTENCES = "--rnn-num-hidden 8 --num-embed 8 --learning-rate-warmup 0 --initial-learning-rate 0.01"


@pytest.fixture
def clock(monkeypatch):
    """Each update takes the next of `clock.costs` seconds, and nothing else takes any time."""
    clock, step = SimpleNamespace(now=1.0, costs=itertools.repeat(0.1)), Updater.step

    def timed_step(*arguments):
        clock.now += next(clock.costs)
        return step(*arguments)

    monkeypatch.setattr(Updater, "step", timed_step)
    for name in ("time", "perf_counter"):
        monkeypatch.setattr(time, name, lambda: clock.now)
    return clock


def slow_at_first():
    return itertools.chain([2.0] * 10, itertools.repeat(0.5))


def test_a_busy_start_does_not_decide_an_ensembles_run(clock, tmp_path, out):
    clock.costs = slow_at_first()
    rows = write_rows(tmp_path / "rows.tsv", pronounced_rows(40, 1))
    log = run("train", rows, "-o", out, TINY_MEMBERS, "--max-seconds 120").ok().err
    assert 105 <= clock.now - 1 <= 120
    assert "Accuracy on" in log and "too small" not in log


def test_a_busy_start_does_not_decide_a_single_models_run(clock, tmp_path, out):
    clock.costs = slow_at_first()
    flags = "--learning-rate-decay-length 10000 --checkpoint-interval 30 --max-seconds 120"
    run("train", write_rows(tmp_path / "rows.tsv", toy_pairs(50, 0)), "-o", out, SENTENCES, flags).ok()
    assert 105 <= clock.now - 1 <= 120
    rates = column(out, "learning-rate")
    assert rates == sorted(rates, reverse=True) and rates[0] > 0.006 and rates[-1] < 0.0001


def test_a_budget_that_is_not_needed_changes_nothing(clock, tmp_path):
    command = "train", write_rows(tmp_path / "rows.tsv", toy_pairs(50, 0)), SENTENCES, "--learning-rate-decay-length 20"
    run(*command, "-o", tmp_path / "free").ok()
    run(*command, "-o", tmp_path / "limited", "--max-seconds 1h").ok()
    assert (tmp_path / "free/params.best").read_bytes() == (tmp_path / "limited/params.best").read_bytes()


def test_a_budget_too_small_to_learn_in_is_said_to_be_so(clock, tmp_path, out):
    rows = write_rows(tmp_path / "rows.tsv", pronounced_rows(40, 1))
    done = run("train", rows, "-o", out, TINY_MEMBERS, "--max-seconds 5").ok()
    assert 3.5 <= clock.now - 1 <= 5
    assert any("--max-seconds 5 is too small to learn in" in line for line in done.warnings)


def test_a_slightly_higher_budget_trains_further_and_loses_no_stage(clock, tmp_path, out):
    def last_updates(seconds):
        log = run("train", rows, "-o", out, TINY_MEMBERS, "--max-seconds", str(seconds)).ok().err
        return [int(count) for count in re.findall(r"member 1 of \d is done after (\d+)", log)]

    rows = write_rows(tmp_path / "rows.tsv", pronounced_rows(40, 1))
    before, after = last_updates(12), last_updates(13)
    assert len(before) == 2 and after[0] > before[0] and after[1] >= before[1] > 0


@pytest.mark.parametrize(("seconds", "relearns"), [(15, False), (60, True)])
def test_a_labeller_that_is_short_of_time_spends_it_all_on_its_first_stage(clock, tmp_path, out, seconds, relearns):
    rows = write_rows(tmp_path / "rows.tsv", accented_lines(200, 0))
    flags = "--labeller-num-embed 8 --labeller-num-hidden 8 --learning-rate-decay-length 150"
    log = run("train", rows, "-o", out, flags, f"--max-seconds {seconds}").ok().err
    assert "Learning the held-out rows: member 1 of" in log and clock.now - 1 <= seconds
    first, *second = map(int, re.findall(r"member 3 of \d is done after (\d+)", log))
    assert first > 120 and second == [45] * relearns


@pytest.mark.parametrize(("seconds_to_count", "counts_again"), [(0.5, True), (3, False)])
def test_counting_again_keeps_to_the_budget(clock, tmp_path, out, monkeypatch, seconds_to_count, counts_again):
    def slow_count(*arguments):
        clock.now += seconds_to_count
        count(*arguments)

    count = PairNgram.count
    monkeypatch.setattr(PairNgram, "count", slow_count)
    rows = write_rows(tmp_path / "rows.tsv", accented_lines(200, 0))
    log = run("train", rows, "-o", out, "--labeller-num-embed 8 --labeller-num-hidden 8 --max-seconds 20").ok().err
    assert ("Learning the held-out rows: member 1 of" in log) == counts_again and 16 < clock.now - 1 <= 20


@pytest.mark.parametrize("seconds", [33.8, 37])  # the first skips a second stage, and the other only cuts it short
def test_a_higher_limit_completes_a_run_that_lacked_time_only_for_its_second_stage(clock, tmp_path, out, seconds):
    rows = write_rows(tmp_path / "rows.tsv", accented_lines(200, 0))
    flags = "--labeller-num-embed 8 --labeller-num-hidden 8 --learning-rate-decay-length 150"
    log = run("train", rows, "-o", out, flags, f"--max-seconds {seconds}").ok().err
    assert "member 4 of 4 is done after 150" in log and "A limit ended training" in log
    run("train", rows, "-o", out, flags).ok()
    run("train", rows, "-o", tmp_path / "free", flags).ok()
    assert (out / "params.best").read_bytes() == (tmp_path / "free/params.best").read_bytes()
