"""Stands in for CUDA graphs on a CPU, and is as unforgiving.

A capture notes the operators and leaves no effect. A replay runs them on the very same memory, with no Python of the
work's own. Reading a value back during a capture fails, and a replay spoils what later captures have allocated.
"""

import math

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode
from torch.utils._pytree import tree_leaves, tree_map_only

from s2s.backends.cuda import graphs
from s2s.search import cuda
from s2s.training import passes

NEEDS_THE_HOST = {"_local_scalar_dense", "item", "is_nonzero", "equal", "nonzero", "masked_select", "lift_fresh"}


def _tensors(nested):
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


def _memory(tensor):
    return tensor.untyped_storage().data_ptr()


def _written(operator, args, kwargs):
    schema = operator._schema.arguments
    given = dict(zip((argument.name for argument in schema), args, strict=False)) | kwargs
    return _tensors([given.get(a.name) for a in schema if a.alias_info and a.alias_info.is_write])


class Mode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls):
        return False  # which saves the seconds that importing the compiler takes


class Recording(Mode):
    def __init__(self):
        super().__init__()
        self.calls, self.allocated, self.overwritten = [], [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator.overloadpacket.__name__ in NEEDS_THE_HOST:
            raise RuntimeError(f"{operator} is not permitted when stream is capturing")
        if torch.Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)
        given = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
        written = _written(operator, *given)
        self.overwritten += [(tensor, tensor.clone()) for tensor in written]
        result = operator(*args, **kwargs)
        known = set(map(_memory, _tensors(given)))
        new = {k: tensor.detach() for k, tensor in enumerate(_tensors(result)) if _memory(tensor) not in known}
        self.allocated += new.values()
        if new or written:
            self.calls.append((operator, *given, new, torch.is_grad_enabled()))
        return result

    def spoil(self):
        for tensor in self.allocated:
            tensor.data.fill_(math.nan if tensor.is_floating_point() else 99)

    def replay(self):
        for operator, args, kwargs, new, grad_mode in self.calls:
            # oneDNN's LSTM goes by the mode to keep what its backward needs.
            with torch.set_grad_enabled(grad_mode), torch._C._AutoDispatchBelowADInplaceOrView():
                results = _tensors(operator(*args, **kwargs))
                for k, tensor in new.items():
                    tensor.copy_(results[k])


class Recorder:
    """A `GraphPool`."""

    def __init__(self, device):
        self.recordings, self.replays = [], 0

    def warm_up(self, work):
        return work()

    def capture(self, work):
        recording = Recording()
        try:
            with torch.random.fork_rng([]), recording:
                result = work()
        finally:
            while recording.overwritten:
                tensor, values = recording.overwritten.pop()
                tensor.data.copy_(values)
        recording.spoil()
        self.recordings.append(recording)
        return lambda: self.replay(recording), result

    def replay(self, recording):
        self.replays += 1
        for later in self.recordings[self.recordings.index(recording) + 1 :]:
            later.spoil()
        recording.replay()


def record_launches(kernels):
    """Triton's interpreter goes around torch's dispatcher, so a capture has to be told of its launches."""
    launch = kernels.launch

    def launch_or_note(*arguments, **constants):
        recording = _get_current_dispatch_mode()
        if isinstance(recording, Recording):
            recording.calls.append((launch, arguments, constants, {}, False))
        else:
            launch(*arguments, **constants)

    kernels.launch = launch_or_note
    return kernels


def use_graphs(monkeypatch, pool=Recorder):
    """From here on the CPU counts as a GPU for graphs."""
    real = passes.uses_graphs
    monkeypatch.setattr(graphs, "CudaGraphPool", pool)
    # torch's reads the indices back to check them, on a CPU only.
    monkeypatch.setattr(
        torch.nn.functional,
        "one_hot",
        lambda ids, size: (ids[..., None] == torch.arange(size, device=ids.device)).long(),
    )
    for module in (passes, cuda):
        monkeypatch.setattr(module, "uses_graphs", lambda config, _, fast: real(config, torch.device("cuda"), fast))
