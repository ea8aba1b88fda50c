"""Helper processes, and the count of usable cores."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from s2s.errors import S2SError
from s2s.helpers import cores
from s2s.helpers.pool import Helper, HelperPool
from tests.helpers import ROOT, child_environment, wait_for


@pytest.fixture
def pool():
    with contextlib.closing(HelperPool(2)) as pool:
        yield pool


def test_results_keep_the_order_of_their_tasks(pool):
    tasks = ["__import__('time').sleep(0.3) or 0", *map(str, range(1, 30))]
    assert list(pool.map(eval, tasks)) == list(range(30))


def test_a_helper_stops_while_it_sends_a_result_that_nobody_reads():
    with contextlib.closing(Helper()) as helper:
        helper.send(bytes, 50_000_000)
        assert helper.connection.poll(60)
        helper.stop()
        assert helper.process.wait(60) == 128 + signal.SIGTERM


def test_a_helper_is_a_fresh_interpreter(pool):
    assert "torch" in sys.modules
    assert list(pool.map(eval, ["'torch' in __import__('sys').modules"] * 2)) == [False, False]


def test_a_helpers_death_is_raised_in_its_turn(pool):
    results = pool.map(eval, ["1", "__import__('os')._exit(7)", "3"])
    assert next(results) == 1
    with pytest.raises(S2SError, match="status 7"):
        next(results)


def test_no_helper_outlives_a_killed_parent():
    script = (
        "import time; from s2s.helpers.pool import Helper; helper = Helper(); helper.call(abs, 1);"
        "helper.send(time.sleep, 600); print(helper.process.pid, flush=True); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", script], env=child_environment(), stdout=subprocess.PIPE) as parent:
        status = Path(f"/proc/{int(parent.stdout.readline())}/status")
        assert status.exists()
        parent.kill()

    def has_ended():
        with contextlib.suppress(OSError):
            return "zombie" in status.read_text()
        return True

    wait_for(has_ended, seconds=30)


def test_nothing_forks():
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "s2s").rglob("*.py"))
    assert not [call for call in ("os.fork", "ProcessPoolExecutor", "get_context(", "preexec_fn") if call in sources]


@pytest.mark.parametrize(
    ("groups", "files", "slurm", "expected"),
    [
        ("0::/a/b", {"cpu.max": "max 100000"}, None, 64),
        ("0::/", {"cpu.max": "250000 100000"}, None, 3),
        ("0::/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, None, 4),
        ("3:cpu,cpuacct:/a", {"cpu/a/cpu.cfs_quota_us": "200000", "cpu/a/cpu.cfs_period_us": "100000"}, None, 2),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None, 64),
        ("0::/", {}, "5", 5),
    ],
)
def test_cores_are_counted_as_the_container_and_the_scheduler_allow(
    groups, files, slurm, expected, tmp_path, monkeypatch
):
    for name, text in {"own": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cores, "_GROUPS", tmp_path)
    monkeypatch.setattr(cores, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm or "")
    assert cores.usable_cores() == expected


def test_the_api_takes_no_more_threads_than_there_are_usable_cores(learnt):
    script = (
        f"import s2s, torch; torch.set_num_threads(8); s2s.Translator({str(learnt)!r}); print(torch.get_num_threads())"
    )
    environment = child_environment(SLURM_CPUS_PER_TASK="1")
    del environment["OMP_NUM_THREADS"]
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "1\n"
