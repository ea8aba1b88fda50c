"""The self-check catches planted faults, names them and falls back, and raises no false alarm."""

import logging
import math
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from s2s.backends import Backend, FusedBackend
from s2s.backends.comparison import differences
from s2s.backends.cpu.pool import CpuBeamPool
from s2s.config.cells import CELLS
from s2s.config.model import DropoutConfig
from s2s.errors import S2SError
from s2s.selfcheck import fallback, passed, whole_model
from s2s.selfcheck.compare import MODES, Shape, compare
from s2s.selfcheck.primitives import primitives
from s2s.selfcheck.selection import choose_backend
from tests.helpers import child_environment, tiny_model
from tests.variety import ARCHITECTURES

CPU, GPU = torch.device("cpu"), torch.device("cuda")
SHAPES = [Shape(3, 5, 2, 10, 31)] * 2


class Planted(FusedBackend):
    """`fault` changes what one primitive returns."""

    def __init__(self, fault, dtype=torch.float32):
        super().__init__(dtype)
        self.fault, self.calls, self.kept = fault, 0, None

    def frozen(self, approximate=False):
        return self

    def linear(self, x, weight, bias=None):
        self.calls += 1
        return self.fault(self, super().linear(x, weight, bias), x, weight)


def reused_buffer(self, y, x, weight):
    if self.kept is not None and self.kept.shape == y.shape and not self.kept.is_inference():
        self.kept.data.copy_(y)
    self.kept = y if y.dim() == 3 else self.kept
    return y


def stale_weight(self, y, x, weight):
    if self.kept is None or self.kept[0] is not weight:
        self.kept = weight, weight.detach().clone()
    return y + x.detach() @ (self.kept[1] - weight.detach()).t()


def spoilt_input(self, y, x, weight):
    if x.dim() == 2 and not torch.is_grad_enabled():
        x.zero_()
    return y


FAULTS = {
    "value": (lambda self, y, *_: y * 1.2, ""),
    "gradient": (lambda self, y, *_: y + 0.2 * (y - y.detach()), "in training"),
    "second call": (lambda self, y, *_: y + (self.calls == 3), "at call 2"),
    "validation": (lambda self, y, *_: y + (not torch.is_grad_enabled() and not y.is_inference()), "in validation"),
    "inference": (lambda self, y, *_: y + torch.is_inference_mode_enabled(), "in inference"),
    "nan": (lambda self, y, *_: y * math.nan, "off by inf"),
    "dtype": (lambda self, y, *_: y.double(), "off by inf"),
    "crash": (lambda self, y, *_: y.view(7, 11, 13), "fails in training with RuntimeError"),
    "reused buffer": (reused_buffer, "at call 1"),
    "stale weight": (stale_weight, "at call 2"),
    "spoilt input": (spoilt_input, "off by"),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", FAULTS)
def test_planted_faults_are_found(name, dtype):
    fault, words = FAULTS[name]
    outcome = compare(primitives([])[0], Planted(fault, dtype), MODES, SHAPES, CPU)
    assert outcome.failed and str(outcome).startswith("linear ") and words in str(outcome)


def test_differences_skip_what_is_not_finite_and_forgive_noise_around_zero():
    ones, odd = torch.ones(3), torch.tensor([math.nan, math.inf, 2])
    found, expected = [ones, ones * 1e-7, ones, odd, ones.long()], [ones, ones * 0, odd, ones, 2 * ones.long()]
    assert differences(found, expected) == pytest.approx([0, 0, 0.5, math.inf, math.inf], abs=1e-5)


@pytest.fixture
def gpu(monkeypatch):
    """A GPU's candidates on the CPU. Add to it the parts that are to be wrong."""
    broken = set()

    class CudaBackend(FusedBackend):
        def __init__(self, dtype, kernels, cudnn=True):
            super().__init__(dtype)
            self.has = {"triton"} if kernels else set()
            self.has |= {"cudnn"} if cudnn else set()

        def layer(self, *arguments):
            return super().layer(*arguments) * (1.1 if "cudnn" in broken & self.has else 1)

        def loss(self, *arguments):
            if "triton" in broken & self.has:
                raise RuntimeError("ptxas failed:\nout of registers")
            return super().loss(*arguments)

    class LoopBackend(CudaBackend):
        def __init__(self, dtype, kernels):
            super().__init__(dtype, kernels)
            self.has.add("loops")

        def __str__(self):
            return "loops"

        def stacked(self, layers, x):
            is_wrong = "loops" in broken and len(layers) > 1 and layers[0].masks.inputs is not None
            return super().stacked(layers[::-1] if is_wrong else layers, x)

    def triton_kernels():
        if "import" in broken:
            raise ImportError("No module named 'triton'")
        return object()

    def flatten_weights(network):
        network.flat = True

    module = SimpleNamespace(CudaBackend=CudaBackend, triton_kernels=triton_kernels, flatten_weights=flatten_weights)
    monkeypatch.setitem(sys.modules, "s2s.backends.cuda.backend", module)
    monkeypatch.setattr(
        whole_model, "candidates", lambda name, _, *rest, **loops: fallback.candidates(name, GPU, *rest, **loops)
    )
    monkeypatch.setitem(sys.modules, "s2s.backends.cuda.triton_loops.backend", SimpleNamespace(LoopBackend=LoopBackend))
    monkeypatch.setattr(fallback, "_triton_has_a_wheel", lambda: "platform" not in broken)
    return broken


def start_up(model, name="auto", precision="fp32", training=True):
    return whole_model.checked_backend(name, precision, [model], training, thorough=False)


@pytest.mark.parametrize(
    ("broken", "left", "words"),
    [
        ({"cudnn"}, {"triton"}, "cannot use cuDNN (layer of lstm is off by 1.0e-01"),
        ({"triton"}, {"cudnn"}, "cannot use the Triton kernels (loss fails in validation with RuntimeError: ptxas"),
        ({"import"}, {"cudnn"}, "cannot use the Triton kernels (ImportError: No module named 'triton'; install"),
        ({"cudnn", "triton"}, set(), "cannot use the Triton kernels and cuDNN"),
    ],
)
def test_the_wrong_part_is_named_and_dropped_or_stops_the_run(broken, left, words, gpu, caplog):
    gpu |= broken
    model = tiny_model()
    backend = start_up(model, training=False)
    (message,) = caplog.messages
    assert backend.name == "fused" and getattr(backend, "has", set()) == left and words in message
    assert hasattr(model.network, "flat") == ("cudnn" in left)
    with pytest.raises(S2SError, match="--backend fused: .*--backend auto") as stop:
        start_up(model, "fused", training=False)
    assert words in str(stop.value) and "\n" not in str(stop.value)


def test_whole_loops_are_for_training_under_graphs_and_are_checked_with_its_dropout(gpu, caplog):
    model, dropout = tiny_model(num_layers="6:1"), DropoutConfig(rnn_dropout_inputs=(0.1, 0.1))

    def parts(graphs):
        return whole_model.checked_backend("auto", "fp32", [model], True, False, dropout, graphs).has

    assert parts(True) == {"loops", "triton", "cudnn"} and parts(False) == {"triton", "cudnn"} and not caplog.messages
    gpu.add("loops")
    assert parts(True) == {"triton", "cudnn"}
    assert "cannot use the GPU's whole loops (the whole model is off by" in caplog.text


def test_a_pass_is_remembered_until_anything_changes_and_check_backend_always_runs(gpu, tmp_path, monkeypatch):
    platform, runs, marker, faults = ["a driver"], [], passed.marker, []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(passed, "_SOURCE", tmp_path)
    monkeypatch.setattr(passed, "_platform", lambda device: platform)
    monkeypatch.setattr(passed, "marker", lambda device, subject: marker(GPU, subject))
    monkeypatch.setattr(whole_model, "_faults", lambda *_: runs.append(1) or [faults.pop() for _ in faults])

    def is_run(model=None, precision="fp32", training=False, thorough=False):
        runs.clear()
        whole_model.checked_backend("auto", precision, [model or tiny_model()], training, thorough)
        return bool(runs)

    assert is_run() and not is_run() and not is_run(tiny_model(seed=1)) and is_run(thorough=True)
    assert is_run(precision="bf16") and is_run(training=True) and is_run(tiny_model(rnn_cell_type="gru"))
    platform.append("another torch")
    assert is_run() and not is_run()
    (tmp_path / "kernel.py").write_text("changed")
    assert is_run() and not is_run()
    faults.append("it is wrong")
    assert is_run(thorough=True) and is_run()
    assert marker(CPU, "anything") is None


def test_where_triton_has_no_wheel_its_lack_only_warns(gpu, caplog):
    gpu |= {"import", "platform"}
    assert start_up(tiny_model(), "fused", training=False).has == {"cudnn"} and "this platform" in caplog.text


def test_the_last_resort_is_the_reference(gpu, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "s2s.backends.cuda.backend", None)
    monkeypatch.setattr(FusedBackend, "frozen", lambda self: Planted(FAULTS["value"][0]))
    assert start_up(tiny_model()).name == "reference"
    assert "Triton kernels and cuDNN" in caplog.messages[0] and "fused path (linear is off" in caplog.messages[1]


def test_a_lack_of_memory_is_no_verdict(gpu, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(FusedBackend, "linear_steps", full)
    with pytest.raises(torch.OutOfMemoryError):
        start_up(tiny_model())


@pytest.mark.parametrize(
    ("name", "precision"),
    [("rnn_relu", "bf16"), ("lnlstm-upper", "bf16"), ("coverage-relu-norm", "fp16"), ("factors", "fp32")],
)
def test_no_false_alarm_and_no_trace(name, precision, gpu, caplog):
    model = tiny_model(**ARCHITECTURES[name] | {"num_layers": 12, "rnn_num_hidden": 2})
    model.network.output.bias.data[0] = math.nan
    before = [weight.clone() for weight in model.network.parameters()], torch.get_rng_state()
    with torch.no_grad():
        assert start_up(model, "fused", precision).has == {"triton", "cudnn"} and not caplog.messages
    assert_close((list(model.network.parameters()), torch.get_rng_state()), before, rtol=0, atol=0, equal_nan=True)
    assert all(weight.grad is None for weight in model.network.parameters())


def test_the_thorough_check_logs_the_error_of_every_primitive(caplog, capsys):
    with caplog.at_level(logging.INFO, "s2s"):
        assert choose_backend("fused", "fp32", [tiny_model()], training=False, thorough=True).name == "fused"
    rows = [message.split() for message in caplog.messages if message.startswith("  ")]
    assert all(row[-1] == "ok" and float(row[-2]) < 1e-3 for row in rows) and not capsys.readouterr().out
    methods = {name for name in vars(Backend) if not name.startswith("_")} - {"name", "frozen", "in_fp32", "release"}
    methods -= {"whole_decoder", "searching_decoder", "loop_projected_cell"}  # which the whole model covers
    methods -= {"side_by_side", "stacked", "tanh_layers"}
    assert {row[0] for row in rows} == methods | {"the"} and {row[2] for row in rows if row[0] == "layer"} == {*CELLS}


def test_a_cpu_imports_none_of_it():
    code = (
        "import sys, torch, s2s.training.setup, s2s.inference.loading, s2s.selfcheck.selection as b\n"
        "from types import SimpleNamespace as Has\n"
        "b.choose_backend('auto', 'fp32', [Has(network=Has(device=torch.device('cpu')))], True, False)\n"
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], env=child_environment(), text=True).split())
    unwanted = {"s2s.selfcheck.whole_model", "s2s.selfcheck.fallback", "s2s.backends.cuda.backend", "triton"}
    assert "s2s.selfcheck.selection" in loaded and not loaded & unwanted


def test_a_fault_in_the_c_search_is_found(native, monkeypatch):
    begin = CpuBeamPool.begin

    def forget_the_values(pool, sources, *rest):
        begin(pool, sources._replace(values=0 * sources.values), *rest)

    monkeypatch.setattr(CpuBeamPool, "begin", forget_the_values)
    with pytest.raises(S2SError, match="the CPU kernels .the whole model is off by"):
        whole_model.checked_backend("fused", "fp32", [tiny_model()], training=False, thorough=False)
