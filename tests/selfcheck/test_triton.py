"""Each Triton kernel is broken in turn, under the interpreter, and the self-check has to notice."""

import torch
from torch.utils._pytree import tree_leaves

from s2s.backends.cuda.backend import CudaBackend, triton_kernels
from s2s.config.model import DropoutConfig
from s2s.selfcheck import samples, selection
from s2s.selfcheck.samples import real_batches
from tests.backends.cuda.triton_kernels import INTERPRETED
from tests.helpers import corpus_for, tiny_model

pytestmark = INTERPRETED


def whole_storage(tensor):
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())


def fault_with(broken, with_loops, monkeypatch):
    """What the self-check says if this kernel writes wrong values; and the kernels that it has launched."""
    from s2s.backends.cuda.triton_loops.backend import LoopBackend

    kernels, launched = triton_kernels(), set()
    launch = kernels.launch

    def spoiling(kernel, grid, *arguments, **constants):
        name = f"{kernel.fn.__module__}.{kernel.fn.__name__}"
        launched.add(name)
        tensors = [part for part in tree_leaves(arguments) if torch.is_tensor(part) and part.is_floating_point()]
        memories = list(map(whole_storage, tensors)) if name == broken else []
        before = [memory.clone() for memory in memories]
        launch(kernel, grid, *arguments, **constants)
        for memory, old in zip(memories, before, strict=True):
            memory.copy_(torch.where(memory == old, memory, 1.5 * memory + 0.1))

    kernels.launch = spoiling
    monkeypatch.setattr(samples, "_SENTENCES", 2)  # the interpreter is slow
    monkeypatch.setattr(samples, "_RANDOM_LENGTHS", (2,))
    monkeypatch.setattr(samples, "_RANDOM_STEPS", 1)
    model = tiny_model(num_layers="3:1", rnn_cell_type="lnlstm", layer_normalization=True)
    training = selection.Training(real_batches(corpus_for(model.network, [(1, 1)]), True), DropoutConfig())
    backend = (LoopBackend if with_loops else CudaBackend)(torch.float32, kernels)
    return selection._find_fault(model, backend, training, thorough=False), launched


def test_every_kernel_is_run_and_caught(monkeypatch):
    sound = {with_loops: fault_with(None, with_loops, monkeypatch) for with_loops in (False, True)}
    assert [fault for fault, _ in sound.values()] == [None, None]
    uses_loops = dict.fromkeys(sound[True][1], True) | dict.fromkeys(sound[False][1], False)
    assert len(uses_loops) == 5 + 10  # single kernels, and those of the loops
    assert not [name for name, with_loops in uses_loops.items() if not fault_with(name, with_loops, monkeypatch)[0]]
