"""The CUDA backend's plain layers. Without cuDNN torch runs the same calls on a CPU, which checks all around them."""

import copy
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from s2s import checkpoint
from s2s.backends import Backend
from s2s.backends.cuda import cudnn
from s2s.backends.cuda.backend import CudaBackend, triton_kernels
from s2s.backends.cuda.cudnn import flatten_weights
from s2s.config.training import OptimizerConfig
from s2s.rnn import Cell
from s2s.training.optim.optimizer import Optimizer
from tests.helpers import ROOT, child_environment, random_batch, save_model, tiny_model

kinds = pytest.mark.parametrize("kind", cudnn.KINDS)


def random_cell(kind, inputs=5, size=7, device="cpu"):
    torch.manual_seed(0)
    cell = Cell(kind, inputs, size)
    for weight in cell.parameters():
        torch.nn.init.normal_(weight, std=0.7 * size**-0.5)
    flatten_weights(cell.to(device))
    return cell


def layer_results(backend, cell, x, *masks):
    """The outputs without and with autograd, and the gradients."""
    leaves = [leaf for leaf in (x, *cell.parameters()) if leaf.requires_grad]
    with torch.no_grad():
        inferred = backend.layer(cell.weights(), x, *masks)
    outputs = backend.layer(cell.weights(), x, *masks)
    return inferred, outputs, *torch.autograd.grad(outputs.sin().sum(), leaves)


def spy(monkeypatch, kind):
    """Notes the inputs, the weights and the training flag of each call of torch's layer."""
    calls, real = [], getattr(torch, kind)

    def layer(inputs, state, weights, *options):
        calls.append((inputs, weights, options[3]))
        return real(inputs, state, weights, *options)

    monkeypatch.setattr(torch, kind, layer)
    return calls


def addresses(weights):
    return sorted(weight.data_ptr() for weight in weights)


@kinds
@pytest.mark.parametrize("flat", [True, False])
def test_a_plain_layer_is_one_call_that_copies_no_flat_weights(kind, flat, monkeypatch):
    cell, calls = random_cell(kind), spy(monkeypatch, kind)
    cell = cell.eval() if flat else copy.deepcopy(cell)
    for shape in [(6, 3, 5), (1, 1, 5)]:
        x = torch.randn(shape, requires_grad=True)
        assert_close(layer_results(CudaBackend().frozen(), cell, x), layer_results(Backend(), cell, x))
    assert [training for *_, training in calls] == [False, True] * 2
    for _, weights, _ in calls:
        assert (addresses(weights) == addresses(cell.parameters())) == flat
        assert [weight.storage_offset() for weight in weights[1:]] == [
            sum(weight.numel() for weight in weights[:count]) for count in (1, 2, 3)
        ]


@kinds
@pytest.mark.parametrize(("limit", "value", "lengths"), [("MAX_STEPS", 3, [3, 3, 1]), ("MAX_ELEMENTS", 1, [])])
def test_work_beyond_cudnn_is_split_or_takes_the_loop(kind, limit, value, lengths, monkeypatch):
    monkeypatch.setattr(cudnn, limit, value)
    cell, x = random_cell(kind), torch.randn(7, 2, 5, requires_grad=True)
    calls, real = [], cudnn.layer
    monkeypatch.setattr(cudnn, "layer", lambda *given: calls.append(given) or real(*given))
    pieces = spy(monkeypatch, kind) if lengths else []
    assert_close(layer_results(CudaBackend(), cell, x), layer_results(Backend(), cell, x))
    assert bool(calls) == bool(lengths) and [len(inputs) for inputs, *_ in pieces] == lengths * 2


@pytest.mark.parametrize("reason", ["off", "state", "candidates", "norm"])
def test_other_layers_take_the_loop(reason, monkeypatch):
    monkeypatch.delattr(cudnn, "layer")
    cell, x = random_cell("lnlstm" if reason == "norm" else "lstm"), torch.randn(4, 2, 5)
    masks = torch.rand(2, 7) if reason == "state" else None, torch.rand(4, 2, 7) if reason == "candidates" else None
    found = layer_results(CudaBackend(cudnn=reason != "off").frozen(), cell, x, *masks)
    assert_close(found, layer_results(Backend(), cell, x, *masks), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_gives_fp32_results(dtype):
    cell, x = random_cell("gru"), torch.randn(4, 2, 5, requires_grad=True)
    assert_close(layer_results(CudaBackend(dtype), cell, x), layer_results(Backend(), cell, x), rtol=0.02, atol=0.02)


@pytest.mark.parametrize("host", ["tf32", "ieee"])
@pytest.mark.parametrize(("dtype", "wanted"), [(torch.float32, "ieee"), (torch.bfloat16, "tf32")], ids=str)
def test_tf32_is_set_for_forward_and_backward_and_then_put_back(host, dtype, wanted, monkeypatch):
    settings, seen = torch.backends.cudnn.rnn, []
    monkeypatch.setattr(settings, "fp32_precision", host)

    class Products(TorchDispatchMode):
        failing = False

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func.overloadpacket.__name__ in ("mm", "addmm"):
                seen.append(settings.fp32_precision)
                if self.failing:
                    raise MemoryError
            return func(*args, **kwargs or {})

    cell, x = random_cell("gru"), torch.randn(4, 2, 5)
    with Products() as products:
        layer_results(CudaBackend(dtype), cell, x)
        outputs, products.failing = CudaBackend(dtype).layer(cell.weights(), x), True
        with pytest.raises(MemoryError):
            outputs.sum().backward()
    assert set(seen) == {wanted} and settings.fp32_precision == host


@pytest.mark.parametrize("frozen", ["nothing", "recurrent.weight", "encoder.", "embeddings."])
def test_flat_weights_train_copy_and_save_like_any_others(frozen, tmp_path):
    models = [tiny_model(num_layers=2, rnn_num_hidden=6) for _ in range(2)]
    plain, flat = (model.network for model in models)
    before = list(flat.parameters())
    for network, backend in ((plain, Backend()), (flat, CudaBackend())):
        weights = {
            name: w for name, w in network.named_parameters() if w.requires_grad_(frozen not in name).requires_grad
        }
        optimizer = Optimizer(weights, OptimizerConfig(), fused=network is flat)
        if network is flat:
            flatten_weights(flat)
        for seed in range(3):
            loss = network.loss(backend, random_batch([(3, 2), (5, 4)], seed)).smoothed
            loss.backward()
            assert optimizer.step(torch.tensor(0.01), loss)[0]
    assert all(now is then for now, then in zip(flat.parameters(), before, strict=True))
    assert all(cudnn.is_flat(cell.weights()) for cell in flat.modules() if isinstance(cell, Cell))
    assert_close(flat.state_dict(), plain.state_dict(), rtol=0, atol=1e-4)

    twin, places = copy.deepcopy(flat), addresses(flat.parameters())
    for network in (twin, flat):
        flatten_weights(network)
    assert addresses(flat.parameters()) == places and not set(places) & set(addresses(twin.parameters()))
    loaded = checkpoint.load_model(save_model(models[1], tmp_path / "model")).network
    for network in (twin, loaded):
        assert_close(network.state_dict(), flat.state_dict(), rtol=0, atol=0)


def test_without_triton_there_are_no_kernels(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("s2s.backends.cuda.triton_kernels")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(ImportError):
        triton_kernels()


@pytest.mark.slow
def test_the_gpu_benchmark_runs_at_tiny_sizes_on_a_cpu():
    command = [sys.executable, ROOT / "benchmarks/gpu.py", "--smoke", "--workloads", "DEEP"]
    output = subprocess.check_output(command, env=child_environment(), text=True)
    for figure in ("first update after", "in the first epoch", "steadily", "times the reference", "sentences/s"):
        assert output.count(figure) == 1
    assert output.count("times torch.nn.LSTM's") == 2
