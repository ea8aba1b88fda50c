import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from s2s.backends import Backend, device
from s2s.backends.cpu.kernels import BF16, FP32
from s2s.config.commands import TrainConfig
from s2s.config.common import DeviceConfig
from s2s.files.storage import read_tensors, write_tensors
from s2s.run import member
from s2s.training.distributed.team import Team
from s2s.training.optim import loss_scale
from s2s.training.optim.schedule import Schedule
from s2s.training.passes import Passes
from s2s.training.step import Updater
from s2s.training.validation import Validator
from tests.helpers import column, last_params, metrics, random_corpus, tiny_model, train, weights

FP16 = "--backend reference --precision fp16"
SGD = "--optimizer sgd --initial-learning-rate 0.5"


def newest_state(folder):
    return max(folder.glob("training_state/state.*"))


def exponent(folder):
    return loss_scale.FIRST - int(read_tensors(newest_state(folder))[0]["loss_scale/halvings"])


@pytest.fixture
def too_high_a_scale(monkeypatch):
    """Real overflows, more in a row than would count as divergence."""
    monkeypatch.setattr(loss_scale, "FIRST", 32)
    monkeypatch.setattr(loss_scale, "HIGHEST", 32)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 1e-3), ("bf16", 1e-2)])
def test_low_precision_gives_nearly_the_same_update(toy, tmp_path, out, precision, tolerance):
    train(toy, tmp_path / "exact", SGD, "--backend reference").ok()
    assert f"Precision: {precision}." in train(toy, out, SGD, "--backend reference --precision", precision).ok().err
    assert last_params(out) != last_params(tmp_path / "exact")
    assert_close(weights(out), weights(tmp_path / "exact"), atol=tolerance, rtol=0)
    assert column(out, "gradient-norm") == pytest.approx(column(tmp_path / "exact", "gradient-norm"), rel=0.02)


def test_scaling_saves_gradients_that_fp16_would_flush(toy, out):
    flags = "--loss-normalization-type batch --batch-size 10000000000 --batch-type sentence --max-updates 1"
    train(toy, out, FP16, flags, "--optimizer sgd --initial-learning-rate 1e7").ok()
    assert not weights(out, 1)["output.weight"].equal(weights(out, 0)["output.weight"])


def test_validation_is_in_fp32(toy, out, monkeypatch):
    seen = []

    def watched(method):
        return lambda self, model, backend: seen.append(backend.dtype) or method(self, model, backend)

    for name in ("measure", "decode"):
        monkeypatch.setattr(Validator, name, watched(getattr(Validator, name)))
    train(toy, out, FP16, "--decode-and-evaluate 2").ok()
    assert seen == [torch.float32] * 2


def test_overflows_are_no_skips_under_any_policy(toy, tmp_path, too_high_a_scale):
    results = set()
    for policy in ("skip", "shrink", "stop"):
        out = tmp_path / policy
        assert not train(toy, out, FP16, "--checkpoint-interval 0.5e --nonfinite-policy", policy).ok().warnings
        assert exponent(out) < 22 and column(out, "updates")[0] == 0 and column(out, "updates")[-1] == 6
        assert not any(column(out, "skipped-updates") + column(out, "diverged"))
        results.add(last_params(out))
    assert len(results) == 1


def test_the_scale_grows_up_to_its_limit(toy, out, monkeypatch):
    monkeypatch.setattr(loss_scale, "PATIENCE", 2)
    monkeypatch.setattr(loss_scale, "FIRST", 4)
    monkeypatch.setattr(loss_scale, "HIGHEST", 7)
    for updates, expected in ((1, 4), (5, 6), (10, 7)):
        train(toy, out, FP16, f"--max-updates {updates}").ok()
        assert exponent(out) == expected


def test_the_scale_resumes_exactly(toy, tmp_path, out, too_high_a_scale, monkeypatch):
    monkeypatch.setattr(loss_scale, "PATIENCE", 2)
    for limit in (3, 12):
        train(toy, out, FP16, f"--max-updates {limit}").ok()
    train(toy, tmp_path / "whole", FP16, "--max-updates 12").ok()
    assert last_params(out) == last_params(tmp_path / "whole") and metrics(out)[-1] == metrics(tmp_path / "whole")[-1]


@pytest.mark.parametrize(("policy", "mention"), [("skip", "3 returns"), ("stop", "update 3")])
def test_gradients_that_no_scale_cures_are_divergence(toy, out, poison, policy, mention):
    poison(range(2, 1000))
    train(toy, out, FP16, "--nonfinite-policy", policy).refused(mention, status=3)


def test_a_return_from_divergence_starts_the_scale_anew(toy, out, poison):
    poison(range(2, 2 + loss_scale.FIRST + 10))
    assert "Training diverged" in train(toy, out, FP16).ok().err
    assert column(out, "skipped-updates") == [10] and exponent(out) > 10


def test_a_non_finite_loss_is_a_skip_at_any_scale(toy, out, monkeypatch):
    call, factors = Passes.__call__, iter([1, 1, math.nan])
    monkeypatch.setattr(Passes, "__call__", lambda *arguments: call(*arguments) * next(factors, 1))
    assert "Skipped a step" in train(toy, out, FP16).ok().err
    assert column(out, "skipped-updates") == [1] and exponent(out) == loss_scale.FIRST


def test_a_scaled_step_reads_nothing_back_from_its_device():
    options = {"pairs": "t", "validation_pairs": "v", "output": "o", "nonfinite_policy": "shrink"}
    config, model = TrainConfig.build(options), tiny_model()
    model.network.to("meta")
    corpus, schedule = random_corpus([(2, 3), (4, 1)]), Schedule(config.schedule, 5, 5)
    updater = Updater(model, Backend(torch.float16), corpus, config, schedule, Team())
    assert updater.step([np.arange(2)], (0,), 1.0) == 6 and updater.update.loss_scale.value.is_meta


def test_a_run_keeps_its_precision_unless_told_otherwise(toy, out, monkeypatch):
    with monkeypatch.context() as other_hardware:
        other_hardware.setattr(member, "choose_precision", lambda config, device, size: "bf16")
        train(toy, out, "--backend reference --max-updates 1").ok()
    steps = [("auto", "bf16", False), ("fp16", "fp16", True), ("auto", "fp16", False), ("fp32", "fp32", True)]
    for updates, (asked, used, warned) in enumerate(steps, 2):
        log = train(toy, out, f"--backend reference --precision {asked} --max-updates {updates}").ok().err
        assert f"Precision: {used}." in log and (f"goes on with --precision {used}" in log) == warned


def test_a_state_that_names_no_precision_is_fp32(toy, out, monkeypatch):
    train(toy, out, "--max-updates 2").ok()
    tensors, note = read_tensors(newest_state(out))
    del note["progress"]["precision"], note["progress"]["backend"]
    write_tensors(newest_state(out), tensors, note)
    monkeypatch.setattr(member, "choose_precision", lambda config, device, size: "bf16")
    result = train(toy, out, "--backend reference").ok()
    assert "Precision: fp32." in result.err and not result.warnings


def test_another_backend_is_warned_of_once(toy, out):
    train(toy, out, "--max-updates 2").ok()
    assert "differ by rounding" in train(toy, out, "--backend reference --max-updates 4").ok().err
    assert not train(toy, out, "--backend reference").ok().warnings


@pytest.mark.parametrize(
    ("cpu", "options", "size", "expected"),
    [
        ("amd", {}, 128, "bf16"),
        ("amd", {}, 32, "fp32"),
        ("amd", {}, 0, "fp32"),
        ("amx", {}, 128, "fp32"),
        ("amx", {}, 256, "bf16"),
        ("intel", {}, 512, "fp32"),
        ("amd", {"backend": "reference"}, 512, "fp32"),
        ("intel", {"precision": "bf16"}, 0, "bf16"),
    ],
)
def test_auto_on_a_cpu_is_bf16_only_for_training_that_gains_by_it(cpu, options, size, expected, monkeypatch):
    library = SimpleNamespace(kinds=FP32 | BF16, has_amx=cpu == "amx", is_amd=cpu == "amd")
    monkeypatch.setattr("s2s.backends.cpu.backend.load_library", lambda: library)
    assert device.choose_precision(DeviceConfig(**options), torch.device("cpu"), size) == expected
