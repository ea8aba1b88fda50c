"""Whole models on a GPU."""

import copy

import pytest
import torch
from torch.testing import assert_close

from s2s.backends import Backend
from s2s.backends.cuda.backend import CudaBackend
from s2s.backends.cuda.cudnn import flatten_weights
from s2s.backends.embedding import embedding
from s2s.config.cells import CELLS
from tests.backends.cuda.triton_kernels.cases import translations
from tests.backends.fused.test_backend import SHAPES, loss_and_gradients
from tests.conftest import LEARN
from tests.helpers import (
    TINY_MEMBERS,
    lines_of,
    pronounced_rows,
    random_batch,
    run,
    tiny_ensemble,
    tiny_model,
    train,
    write_rows,
)
from tests.variety import ARCHITECTURES

NAMES = [*(f"{cell}-upper" for cell in CELLS), "mlp-norm", "coverage-gru", "mhdot", "copy"]


def on_both(name, device):
    model = tiny_model(**ARCHITECTURES[name])
    moved = copy.deepcopy(model)
    flatten_weights(moved.network.to(device))
    return model, moved


@pytest.mark.parametrize("name", NAMES)
def test_loss_gradients_and_search_equal_the_reference_on_a_cpu(name, kernels, device):
    (model, moved), backend = on_both(name, device), CudaBackend(kernels=kernels)
    lines, options = ["a b c d e f g", "c", "b a Z b"], {"beam_size": 3, "max_output_length": 6}
    found, expected = translations(moved, backend, lines, **options), translations(model, Backend(), lines, **options)
    assert found[0] == expected[0]
    assert_close(found[1], expected[1], rtol=1e-3, atol=1e-3)
    for seed, lengths in enumerate(SHAPES):
        batch = random_batch(lengths, seed, model.network)
        found = loss_and_gradients(moved.network, backend, batch.to(device), None)
        expected = loss_and_gradients(model.network, Backend(), batch, None)
        assert_close(found, expected, rtol=2e-3, atol=2e-3, check_device=False)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", ["lstm-upper", "lnlstm-upper"])
def test_half_precision_is_near_the_reference(name, dtype, kernels, device):
    if dtype == torch.bfloat16 and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this GPU has no bf16")
    (model, moved), batch = on_both(name, device), random_batch(SHAPES[0])
    found = loss_and_gradients(moved.network, CudaBackend(dtype, kernels), batch.to(device), None)
    expected = loss_and_gradients(model.network, Backend(), batch, None)
    assert_close(found["smoothed"].cpu(), expected["smoothed"], rtol=0.02, atol=0)
    names = dict(model.network.named_parameters())
    ours, theirs = (torch.cat([each[name].flatten().cpu() for name in names]) for each in (found, expected))
    assert (ours - theirs).norm() < 0.15 * theirs.norm()


@pytest.mark.parametrize("name", ["lstm-upper", "lnlstm-upper", "copy"])
def test_forward_and_backward_never_wait_for_the_device(name, kernels, device):
    network, backend = on_both(name, device)[1].network, CudaBackend(kernels=kernels)
    batch = random_batch(SHAPES[0], 0, network).to(device)
    expected = loss_and_gradients(network, backend, batch, None)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = loss_and_gradients(network, backend, batch, None)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("trained_on", "precision"), [("cpu", "fp32"), ("gpu", "auto"), ("gpu", "fp16")])
def test_a_model_trained_on_one_device_translates_alike_on_both(trained_on, precision, big_toy, out, device):
    flags = {"cpu": "--use-cpu", "gpu": f"--device-ids {device.index} --backend fused"}
    train(big_toy, out, LEARN, flags[trained_on], "--precision", precision).ok()
    on_cpu, on_gpu = (run("translate", "-m", out, "-i", big_toy / "dev.src", f).lines for f in flags.values())
    right = [ours == theirs for ours, theirs in zip(on_gpu, lines_of(big_toy / "dev.trg"), strict=True)]
    assert on_cpu == on_gpu and sum(right) > len(right) / 2


def test_a_small_vocabularys_gradient_has_the_same_bits_every_time(device):
    table = torch.randn(30, 64, device=device, requires_grad=True)
    ids, grad = torch.randint(30, (20_000,), device=device), torch.randn(20_000, 64, device=device)
    first, *others = (torch.autograd.grad(embedding(ids, table), table, grad)[0] for _ in range(10))
    assert all(torch.equal(first, other) for other in others)


@pytest.mark.parametrize("copies", [False, True])
def test_an_ensemble_with_transducers_equals_the_reference_on_a_cpu(copies, kernels, device):
    model, backend = tiny_ensemble(copies), CudaBackend(kernels=kernels)
    moved = copy.deepcopy(model)
    backend.arrange(moved.network.to(device))
    for seed, lengths in enumerate(SHAPES):
        batch = random_batch(lengths, seed, model.network)
        found = loss_and_gradients(moved.network, backend, batch.to(device), None)
        assert_close(
            found, loss_and_gradients(model.network, Backend(), batch, None), rtol=2e-3, atol=2e-3, check_device=False
        )
    lines = ["a b c d e f g", "c", "b a Z b"]
    assert translations(moved, backend, lines)[0] == translations(model, Backend(), lines)[0]


def test_auto_trains_on_a_gpu_that_is_named(tmp_path, out, device):
    flags = f"--device-ids {device.index} --backend fused --learning-rate-decay-length 100"
    run("train", write_rows(tmp_path / "rows.tsv", pronounced_rows(200, 1)), "-o", out, TINY_MEMBERS, flags).ok()
    assert run("translate", "-m", out, stdin="cent").lines == ["S E N T"]
