"""Workers that s2s starts itself, and workers under torchrun."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import s2s
from s2s.errors import InputError
from tests.helpers import TINY, child_environment, data_flags, finish, start, train, wait_for, words
from tests.training.distributed.cluster import LOOPBACK, Cluster, children, is_running
from tests.training.test_resume import outcome

pytestmark = pytest.mark.slow

ENDLESS = "--checkpoint-interval 5 --max-updates 1000000 --max-num-checkpoint-not-improved -1"
needs_proc = pytest.mark.skipif(
    not Path(f"/proc/self/task/{os.getpid()}/children").exists(), reason="finds the workers through /proc"
)


@pytest.fixture
def launched(toy, out, tmp_path):
    """A launcher and its workers' ids, once they have saved a checkpoint. None of them may be left at the end."""
    (tmp_path / "temporary").mkdir()
    environment = child_environment(TMPDIR=str(tmp_path / "temporary"))
    launcher = start("train", data_flags(toy), "-o", out, TINY, ENDLESS, "--workers 2 -q", env=environment)
    try:
        wait_for((out / "params.00002").exists, launcher)
        workers = children(launcher.pid)
        assert len(workers) == 2
        yield launcher, workers
    finally:
        launcher.kill()
    with contextlib.suppress(AssertionError):  # those that are left are killed, and then fail the test
        wait_for(lambda: not any(map(is_running, workers)), seconds=60)
    left = list(filter(is_running, workers))
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    assert not left and not list((tmp_path / "temporary").glob("s2s-*"))


@needs_proc
def test_a_killed_worker_ends_the_run_which_resumes_exactly(launched, toy, out, tmp_path):
    launcher, workers = launched
    os.kill(workers[1], signal.SIGKILL)
    finish(launcher).refused("was killed by signal 9", "resumes", status=6)
    assert not any(map(is_running, workers))
    limit = f"--max-updates {5 * len(list(out.glob('params.0*')))}"
    train(toy, out, ENDLESS, limit, "--workers 2 -q").ok()
    cluster = Cluster(tmp_path)
    cluster.train(toy, ENDLESS, limit).ok()
    assert outcome(out) == outcome(cluster.model) and "Resuming from update" in (out / "log").read_text()


@needs_proc
def test_ctrl_c_saves_the_state(launched, toy, out):
    launcher, _ = launched
    launcher.send_signal(signal.SIGINT)
    result = finish(launcher)
    assert result.status == 130 and len(result.err.splitlines()) == 1, result.err
    update = int(result.err.partition("stopped at update ")[2].partition(";")[0])
    assert f"Resuming from update {update}," in train(toy, out, ENDLESS, f"--max-updates {update + 1}").ok().err


@needs_proc
def test_workers_do_not_outlive_a_killed_launcher(launched):
    launcher, _ = launched
    launcher.kill()
    assert finish(launcher) == (-signal.SIGKILL, "", "")  # it returns when the workers have closed the pipes too


def test_the_api_raises_a_workers_error_and_prints_nothing(toy, out, capfd):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    with pytest.raises(InputError, match="nowhere.tsv"):
        s2s.train_model(pairs=toy / "nowhere.tsv", validation_pairs=toy / "nowhere.tsv", output=out, workers=2)
    assert capfd.readouterr() == ("", "") and not out.exists()
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]


@pytest.mark.parametrize("ids", ["0 1", "-2"])
def test_missing_gpus_are_refused_before_any_worker_starts(toy, out, ids):
    train(toy, out, "--device-ids", ids).refused(f"--device-ids {ids}", "0 found", "--use-cpu")


def test_a_single_process_joins_nothing(toy, out, monkeypatch):
    monkeypatch.delattr("torch.distributed.init_process_group")
    for name, value in {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    assert "workers" not in train(toy, out, "--workers 1").ok().err.replace(str(out), "")
    monkeypatch.setenv("RANK", "first")
    train(toy, out).refused("RANK", "torchrun")


@contextlib.contextmanager
def torchrun(*arguments):
    line = [sys.executable, "-m", "torch.distributed.run", *words("--local-addr 127.0.0.1", *arguments)]
    environment = child_environment(GLOO_SOCKET_IFNAME=LOOPBACK)
    agent = subprocess.Popen(line, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    try:
        yield agent
    finally:
        agent.kill()


def meeting_point():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"--master-addr 127.0.0.1 --master-port {probe.getsockname()[1]}"


def test_two_torchrun_agents_train_together_and_restart_after_a_kill(toy, out, tmp_path):
    flags = data_flags(toy), TINY, "--checkpoint-interval 3 --max-updates 9"
    nodes = f"--nnodes 2 --nproc-per-node 1 --max-restarts 3 {meeting_point()} --log-dir", tmp_path
    command = "-m tests.training.distributed.cluster 4", *flags, "-o"
    with (
        torchrun(*nodes, "--node-rank 0", *command, out) as first,
        torchrun(*nodes, "--node-rank 1", *command, tmp_path / "unused") as second,
    ):
        logs = [finish(agent).ok().err for agent in (first, second)]
    assert "Resuming from update 3," in logs[0] and "INFO:s2s" not in logs[1] and not (tmp_path / "unused").exists()
    cluster = Cluster(tmp_path)
    cluster.train(toy, *flags).ok()
    assert outcome(out) == outcome(cluster.model)


def test_a_bad_flag_under_torchrun_is_shown_once(toy, out, tmp_path):
    command = "-m s2s.train", data_flags(toy), "-o", out, "--batch-size 0"
    with torchrun("--nproc-per-node 2", meeting_point(), "--log-dir", tmp_path, *command) as agent:
        result = finish(agent)
    assert result.status and result.err.count("s2s.train: error: --batch-size") == 1
