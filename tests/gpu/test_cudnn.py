"""Plain layers on cuDNN."""

import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from s2s.backends import Backend
from s2s.backends.cuda import cudnn
from s2s.backends.cuda.backend import CudaBackend
from tests.backends.cuda.test_backend import layer_results, random_cell

pytestmark = pytest.mark.filterwarnings("error:RNN module weights are not part")
kinds = pytest.mark.parametrize("kind", cudnn.KINDS)


class WeightBuffers(TorchDispatchMode):
    """Notes the buffer that each cuDNN call reads its weights from, or None if it has to make one."""

    def __init__(self):
        super().__init__()
        self.addresses = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._cudnn_rnn.default:
            self.addresses.append(None if args[3] is None else args[3].data_ptr())
        return func(*args, **kwargs or {})


def worst_error(backend, cell, x):
    found = layer_results(backend, cell, x.requires_grad_())
    expected = layer_results(Backend(), copy.deepcopy(cell).cpu().double(), x.detach().cpu().double().requires_grad_())
    assert all(part.dtype == torch.float32 for part in found)
    errors = [(ours.cpu() - exact).norm() / exact.norm() for ours, exact in zip(found, expected, strict=True)]
    return torch.stack(errors).max().item()


@kinds
@pytest.mark.parametrize(("dtype", "bound"), [(torch.float32, 5e-5), (torch.bfloat16, 0.05), (torch.float16, 0.05)])
def test_a_layer_equals_the_reference_and_fp32_is_not_tf32(kind, dtype, bound, device):
    before = torch.backends.cudnn.rnn.fp32_precision
    for inputs, size, steps, rows in [(64, 128, 9, 32), (5, 7, 2, 1), (64, 128, 4, 3)]:
        cell, x = random_cell(kind, inputs, size, device).eval(), torch.randn(steps, rows, inputs, device=device)
        assert worst_error(CudaBackend(dtype), cell, x) < bound
    assert torch.backends.cudnn.rnn.fp32_precision == before


@kinds
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("inputs", "size"), [(5, 7), (512, 256)])
def test_cudnn_reads_flat_weights_where_they_are(kind, dtype, inputs, size, device):
    cell = random_cell(kind, inputs, size, device)
    with WeightBuffers() as buffers:
        layer_results(CudaBackend(dtype).frozen(), cell, torch.randn(3, 2, inputs, device=device))
    assert buffers.addresses == [cell.input.weight.data_ptr()] * 2


@kinds
def test_weights_that_are_not_flat_or_are_frozen(kind, device):
    cell, x = copy.deepcopy(random_cell(kind, device=device)), torch.randn(4, 3, 5, device=device)
    for frozen in (cell.recurrent.weight, cell):
        frozen.requires_grad_(False)
        assert worst_error(CudaBackend(), cell, x) < 5e-5


@torch.no_grad()
def test_more_steps_than_cudnn_takes_in_one_call(device):
    """This cell forgets, so its last outputs depend on the last inputs alone."""
    cell, x = random_cell("gru", device=device), torch.randn(2**16 + 5, 1, 5, device=device)
    found, expected = CudaBackend().layer(cell.weights(), x), Backend().layer(cell.weights(), x[-300:])
    torch.testing.assert_close(found[-10:], expected[-10:], rtol=0, atol=1e-4)
