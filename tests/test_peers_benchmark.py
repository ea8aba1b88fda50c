"""The arithmetic and the plumbing of benchmarks/peers.py. Nothing here installs a peer or judges a time."""

import subprocess
import sys

import pytest

from benchmarks.comparison.data import WORDS, Data
from benchmarks.comparison.ours import network_flags
from benchmarks.comparison.processes import BenchmarkError, Runner
from benchmarks.comparison.report import Target, alternate, figure, verdict
from benchmarks.comparison.toolkit import steady_speed
from benchmarks.comparison.translation import best_batch
from benchmarks.comparison.workloads import DEEP, LARGE, SMALL
from s2s.cli.parser import parse_flags
from s2s.config.commands import TrainConfig
from s2s.config.recurrent import RecurrentConfig
from s2s.data.vocab import Vocabulary
from s2s.model.interface import Sizes
from s2s.model.recurrent.network import RecurrentNetwork
from tests.helpers import ROOT, write_lines

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark is for Linux")


@pytest.mark.parametrize("workload", [SMALL, LARGE, DEEP], ids=lambda workload: workload.name)
def test_model_work_counts_the_matrices_of_the_network_that_is_trained(workload):
    config = RecurrentConfig.build(TrainConfig.gather(parse_flags(TrainConfig, "", "", network_flags(workload))))
    weights = dict(RecurrentNetwork(config, Sizes([WORDS + 4], WORDS + 4, 100)).named_parameters())
    per_token = [w for name, w in weights.items() if w.dim() == 2 and "embed" not in name and "starts" not in name]
    assert workload.work(1) == pytest.approx(6 * sum(weight.numel() for weight in per_token), rel=1e-4)


def test_speed_leaves_out_the_warm_up():
    assert steady_speed("peer", [(10, 999), (15, 999), (16, 100), (19, 300)], 2) == 100
    with pytest.raises(BenchmarkError, match="peer logged 1 updates"):
        steady_speed("peer", [(10, 999)], 2)


def test_contenders_take_turns_to_go_first():
    calls = []
    results = alternate({name: lambda number, name=name: calls.append(name) or number for name in "ab"}, 3)
    assert "".join(calls) == "abbaab" and results == {"a": [1, 2, 3], "b": [1, 2, 3]}


def test_the_search_for_a_peer_s_batch_size_passes_one_dip():
    speeds = {32: 5, 64: 4, 128: 7, 256: 6, 512: 6}
    assert best_batch(speeds.__getitem__) == (128, speeds)


def test_figures_and_verdicts(capsys):
    assert figure("speed", [30, 1000, 10], "tokens/s") == 30
    for value in (0.7, 1, 1.3):
        verdict("ratio", value, Target(0.75, 1.25))
    first, *verdicts = capsys.readouterr().out.splitlines()
    assert first.endswith("30 tokens/s (10 to 1,000)") and ["MISSED" in line for line in verdicts] == [
        True,
        False,
        True,
    ]


def test_a_child_gets_the_threads_and_its_memory_and_failure_are_seen(tmp_path):
    runner = Runner(3, tmp_path)
    code = "import os, sys; held = b'x' * 50_000_000; print(os.environ['OMP_NUM_THREADS'])"
    run = runner.run("child", [sys.executable, "-c", code])
    assert run.text == "3" and run.peak > 50_000_000
    with pytest.raises(BenchmarkError, match=r"status 1 \(no good\).*child.log"):
        runner.run("child", [sys.executable, "-c", "raise SystemExit('no good')"])


def test_peers_get_s2s_s_words_and_a_work_folder_keeps_to_its_data(tmp_path):
    (tmp_path / "tok").mkdir()
    for name in ("train.lc.norm.tok.en", "train.lc.norm.tok.de", "val.lc.norm.tok.en", "val.lc.norm.tok.de"):
        path = write_lines(tmp_path / "tok" / name, ["a b c", "b"])
    data = Data.lay_out(tmp_path, tmp_path / "work")
    assert [word for word, _ in data.commonest("en")] == Vocabulary.build({"a": 1, "b": 2, "c": 1}).tokens[4:]
    assert data.tokens("de") == 6 and Data.lay_out(tmp_path, tmp_path / "work") == data
    write_lines(path, ["other"])
    with pytest.raises(BenchmarkError, match="new --work"):
        Data.lay_out(tmp_path, tmp_path / "work")


def test_missing_data_is_one_line(tmp_path):
    command = [sys.executable, ROOT / "benchmarks/peers.py", "--data", tmp_path, "--work", tmp_path, "--threads", "1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "--data" in done.stderr
