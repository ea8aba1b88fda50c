"""Offsets past 2^32, in memory that is mapped but for the most part never touched."""

import mmap

import numpy as np
import pytest
import torch

from tests.backends.cuda.triton_kernels import INTERPRETED
from tests.backends.cuda.triton_kernels.cases import KINDS, attention_case, cell_case, check, check_loss

pytestmark = INTERPRETED

ROW = 2**31 - 2  # the last program of the largest grid
NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)


def far_copy(row):
    """The flat start of a tensor whose row ROW equals this one, and that row."""
    try:
        memory = mmap.mmap(-1, (ROW + 1) * row.nbytes, flags=mmap.MAP_PRIVATE | NO_RESERVE)
    except OSError:
        pytest.skip("this system does not map more memory than it has")
    whole = torch.frombuffer(memory, dtype=row.dtype)
    return whole, whole[-row.numel() :].view_as(row).copy_(row)


@pytest.fixture
def far_kernels(kernels, monkeypatch):
    """They take a batch of one row, and run only the last program, on tensors that end in that row."""
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle, tl

    launch, offsets = kernels.launch, []
    monkeypatch.setattr(
        InterpreterBuilder, "create_get_program_id", lambda *_: TensorHandle(np.array([ROW], np.int32), tl.int32)
    )

    def far_launch(kernel, programs, *arguments, **constants):
        named = list(zip(kernel.arg_names, arguments, strict=False))
        rows = {id(x): x.detach() for name, x in named if torch.is_tensor(x) and name not in ("norms", "packed")}
        copies = {key: far_copy(row) for key, row in rows.items()}
        launch(kernel, programs, *(copies[id(x)][0] if id(x) in copies else x for x in arguments), **constants)
        for key, row in rows.items():
            row.data.copy_(copies[key][1])
        offsets.append(copies[id(arguments[0])][1].storage_offset())

    kernels.launch = far_launch
    torch.manual_seed(0)
    yield kernels
    assert all(offset > 2**32 for offset in offsets)


@pytest.mark.parametrize("kind", KINDS)
def test_cell(far_kernels, kind):
    check(cell_case(kind, 1, 3, masked=True), far_kernels)


def test_attention(far_kernels):
    check(attention_case([3], 3, 5, norm=True), far_kernels)


def test_loss(far_kernels):
    check_loss(torch.randn(1, 7), torch.tensor([4]), far_kernels)
