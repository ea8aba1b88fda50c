"""The self-check catches planted faults, names them and falls back, and raises no false alarm."""

import logging
import math
import os
import pickle

import pytest
import torch
from torch.testing import assert_close

from s2s.backends import FusedBackend
from s2s.backends.comparison import differences
from s2s.backends.cpu.library import Kernel, load_library
from s2s.backends.cuda import backend as cuda
from s2s.config.model import DropoutConfig
from s2s.errors import S2SError
from s2s.selfcheck import candidates, passed, selection
from s2s.selfcheck.candidates import Candidate
from s2s.selfcheck.samples import real_batches
from s2s.selfcheck.selection import Training, choose_backend
from tests.backends.cuda.triton_kernels import needs_triton
from tests.helpers import corpus_for, run, tiny_labelling_model, tiny_model, train
from tests.variety import ARCHITECTURES

GPU = torch.device("cuda")
DROPOUT = DropoutConfig(embed_dropout=(0.1, 0.1), rnn_dropout_inputs=(0.1, 0.1))


def training_of(model, whole_loops=False):
    return Training(
        real_batches(corpus_for(model.network, [(2, 3), (20, 4), (7, 9), (300, 2)]), True), DROPOUT, whole_loops
    )


def check(model, name="auto", precision="fp32", thorough=True):
    return choose_backend(name, precision, [model], thorough, training_of(model))


@pytest.fixture
def offer(monkeypatch):
    return lambda *offered: monkeypatch.setattr(selection, "candidates", lambda *_: offered)


class Planted(FusedBackend):
    """`fault` changes the encoder's outputs (S, B, H)."""

    def __init__(self, fault, dtype=torch.float32):
        super().__init__(dtype)
        self.fault, self.calls = fault, 0

    def stacked(self, layers, x):
        self.calls += 1
        return self.fault(self, super().stacked(layers, x), len(layers))


def doubled_if(condition):
    return lambda self, y, depth: y * 2 if condition(self, y, depth) else y


FAULTS = {
    "value": (lambda self, y, _: y * 2, "training is off"),
    "gradient": (lambda self, y, _: 2 * y - y.detach(), "training is off"),
    "nan": (lambda self, y, _: y * math.nan, "training is off by inf"),
    "compiler": (lambda self, y, _: y.view(7, 11, 13), "training fails with RuntimeError"),
    "second call": (doubled_if(lambda self, y, _: self.calls == 2), "training is off"),
    "long sources": (doubled_if(lambda self, y, _: len(y) > 16), "training is off"),
    "many sentences": (doubled_if(lambda self, y, _: y.shape[1] > 16), "training is off"),
    "depth": (doubled_if(lambda self, y, depth: depth > 3), "training is off"),
    "validation": (doubled_if(lambda self, y, _: not (y.requires_grad or y.is_inference())), "validation is off"),
    "search": (doubled_if(lambda self, y, _: y.is_inference()), "search is off"),
}


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_named_and_its_part_dropped(name, precision, offer, caplog):
    (fault, words), dtype = FAULTS[name], {"fp32": torch.float32, "bf16": torch.bfloat16}[precision]
    offer(Candidate("the kernels", Planted(fault, dtype)), Candidate("the rest", FusedBackend(dtype)))
    assert type(check(tiny_model(num_layers="5:1", rnn_num_hidden=32), precision=precision)) is FusedBackend
    assert f"cannot use the kernels ({words}" in caplog.text


def test_under_bf16_validations_fp32_is_checked_too(offer, caplog):
    offer(Candidate("it", Planted(doubled_if(lambda self, y, _: self.dtype == torch.float32), torch.bfloat16)))
    assert check(tiny_model(), precision="bf16").name == "reference" and "validation is off" in caplog.text


def test_with_an_explicit_backend_a_fault_stops_the_run(offer):
    offer(Candidate("the kernels", Planted(FAULTS["value"][0])))
    with pytest.raises(S2SError, match="--backend fused: cannot use the kernels .*--backend auto"):
        check(tiny_model(), "fused")


OF_THE_UPDATE = {"squares", "adam"}  # it is held to the plain one in test_fast_paths.py
NEEDING = {
    **dict.fromkeys(["lattice", "edit_step"], {"family": "transducer"}),
    **dict.fromkeys(["mix", "project", "add_rows"], {"copy": True}),
    "cross_entropy": {"rnn_attention_type": "dot"},
}


@pytest.mark.parametrize("kernel", sorted(set(load_library().kernels if load_library() else ()) - OF_THE_UPDATE))
def test_each_c_kernel_is_missed_if_it_does_nothing(kernel, native, library, offer, monkeypatch, caplog):
    """An empty program takes its place."""
    _, fields, doubles = library.kernels[kernel]
    ignored = {"no words": 0, "no length": 1} | {name: place + 2 for name, place in fields.items()}
    monkeypatch.setitem(library.kernels, kernel, Kernel(library.kernels["program"].number, ignored, doubles))
    offer(Candidate("the CPU kernels", native))
    if kernel.startswith("ngram_"):  # nothing is trained
        backend = choose_backend("auto", "fp32", [tiny_labelling_model("ngram")[0]], True)
    else:
        backend = check(tiny_model(num_layers=2, **NEEDING.get(kernel, {})))
    assert backend.name == "reference" and "the CPU kernels" in caplog.text


def test_differences_skip_what_is_not_finite_and_forgive_noise_around_zero():
    ones, odd = torch.ones(3), torch.tensor([math.nan, math.inf, 2])
    found, expected = [ones, ones * 1e-7, ones, odd, ones.long()], [ones, ones * 0, odd, ones, 2 * ones.long()]
    assert differences(found, expected) == pytest.approx([0, 0, 0.5, math.inf, math.inf], abs=1e-5)


@needs_triton
def test_a_gpus_order_of_falling_back():
    parts = ["the GPU's whole loops", "the Triton kernels", "cuDNN", "torch's fused path"]
    assert [candidate.part for candidate in candidates.candidates("auto", GPU, "bf16", True)] == parts
    assert [candidate.part for candidate in candidates.candidates("auto", GPU, "bf16", False)] == parts[1:]


@pytest.mark.parametrize(("has_a_wheel", "words"), [(True, "install triton"), (False, "this platform")])
def test_without_triton_a_gpu_goes_on_with_cudnn(has_a_wheel, words, monkeypatch, caplog):
    def missing():
        raise ImportError("No module named 'triton'")

    monkeypatch.setattr(cuda, "triton_kernels", missing)
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr("platform.machine", lambda: "x86_64" if has_a_wheel else "riscv64")
    assert candidates.candidates("auto", GPU, "fp32", True)[0].part == "cuDNN" and words in caplog.text


@pytest.mark.parametrize(("flag", "wanted"), [("", True), ("--no-whole-loops", False), ("--no-cuda-graphs", False)])
def test_two_switches_turn_off_the_whole_loops(flag, wanted, toy, out, monkeypatch):
    asked = []
    monkeypatch.setattr(selection, "candidates", lambda *given: asked.append(given[-1]) or [])
    train(toy, out, "--check-backend --max-updates 1", flag).ok()
    assert asked == [wanted]


def test_a_crashed_kernel_ends_the_run_with_the_switch_to_try(offer, toy, out):
    def crash(*_):
        raise RuntimeError("CUDA error: an illegal memory access was encountered\nCUDA kernel errors might be ...")

    offer(Candidate("the kernels", Planted(crash)))
    train(toy, out, "--check-backend").refused("illegal memory access", "--no-whole-loops", status=1)


def illegal_access(*_):
    raise RuntimeError("CUDA error: an illegal memory access was encountered")


def segmentation_fault(*_):
    os.kill(os.getpid(), 11)


def doubled(backend, outputs, depth):
    return 2 * outputs


@pytest.mark.slow
def test_on_a_gpu_a_kernel_that_crashes_costs_only_its_tier(offer, toy, out, monkeypatch):
    monkeypatch.setattr(selection, "_needs_helper", lambda device: True)
    faulty = {"the loops": segmentation_fault, "the kernels": illegal_access, "cuDNN": doubled}
    offer(*(Candidate(part, Planted(fault)) for part, fault in faulty.items()), Candidate("the rest", FusedBackend()))
    log = train(toy, out, "--check-backend").ok().err
    assert "cannot use the loops or the kernels or cuDNN" in log and "Backend: fused." in log
    assert "ended with status -11" in log and "illegal memory access" in log and "training is off" in log


@needs_triton
def test_each_of_a_gpus_backends_can_be_sent_to_a_helper():
    for _, backend in candidates.candidates("auto", GPU, "bf16", True):
        assert str(pickle.loads(pickle.dumps(backend))) == str(backend)


def test_a_lack_of_memory_is_no_verdict(offer):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    offer(Candidate("the kernels", Planted(full)))
    with pytest.raises(torch.OutOfMemoryError):
        check(tiny_model())


def test_a_pass_is_remembered_until_anything_changes_and_check_backend_always_runs(tmp_path, monkeypatch):
    platform, runs, marker = ["a driver"], [], passed.marker
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(passed, "_SOURCE", tmp_path)
    monkeypatch.setattr(passed, "_platform", lambda device: platform)
    monkeypatch.setattr(passed, "marker", lambda device, subject: marker(GPU, subject))
    monkeypatch.setattr(selection, "_outcomes", lambda *_: runs.append(1) or {})

    def is_run(model=None, dtype=torch.float32, training=None, thorough=False):
        runs.clear()
        selection._find_fault(model or tiny_model(), FusedBackend(dtype), training, thorough)
        return bool(runs)

    assert is_run() and not is_run() and not is_run(tiny_model(seed=1)) and is_run(thorough=True)
    assert is_run(dtype=torch.bfloat16) and is_run(training=training_of(tiny_model()))
    assert is_run(tiny_model(num_layers=2)) and is_run(tiny_model(tokens="abc"))
    platform.append("another torch")
    assert is_run() and not is_run()
    (tmp_path / "kernel.py").write_text("changed")
    assert is_run() and not is_run()
    assert marker(torch.device("cpu"), "anything") is None


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize(
    "name", ["rnn_relu", "lnlstm-upper", "coverage-relu-norm", "copy_reversed", "location", "tags"]
)
def test_no_false_alarm_and_no_trace(name, precision):
    model = tiny_model(**ARCHITECTURES[name] | {"num_layers": 6, "rnn_num_hidden": 32})
    training = training_of(model)
    before = [weight.clone() for weight in model.network.parameters()], torch.get_rng_state()
    with torch.no_grad():
        assert choose_backend("fused", precision, [model], True, training).name == "fused"
    assert_close((list(model.network.parameters()), torch.get_rng_state()), before, rtol=0, atol=0)
    assert all(weight.grad is None for weight in model.network.parameters())


def test_check_backend_logs_each_error(learnt, caplog):
    with caplog.at_level(logging.INFO, "s2s"):
        check(tiny_model(), "fused")
    uses = [message.rpartition(", ")[2].split() for message in caplog.messages]
    assert [words[0] for words in uses] == ["training", "validation", "search"]
    assert all(words[-1] == "ok" and float(words[-2][:-1]) < 1e-3 for words in uses)
    result = run("translate", "-m", learnt, "--check-backend", stdin="one two")
    assert result.lines == ["eins zwei"] and "search is off by" in result.err
