"""Each kernel under Triton's interpreter, against the reference."""

import math

import pytest
import torch

from tests.backends.cuda.triton_kernels import INTERPRETED
from tests.backends.cuda.triton_kernels.cases import KINDS, attention_case, cell_case, check, check_loss, loss_case

pytestmark = INTERPRETED
dtypes = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def small_blocks(kernels):
    kernels.CELL_UNITS, kernels.ATTENTION_UNITS, kernels.ATTENTION_BLOCK, kernels.LOSS_BLOCK = 4, 4, 8, 8
    return kernels


@dtypes
@pytest.mark.parametrize("kind", KINDS)
def test_cell(kernels, kind, dtype):
    check(cell_case(kind, 2, 37, masked=dtype != torch.float16), kernels, dtype)


@pytest.mark.parametrize("kind", KINDS)
def test_cell_in_several_blocks(small_blocks, kind):
    check(cell_case(kind, 2, 7, masked=True), small_blocks)


@pytest.mark.parametrize("kind", KINDS)
def test_cell_over_several_steps_and_changing_shapes(kernels, kind):
    check(cell_case(kind, 2, 5, steps=2), kernels)
    check(cell_case(kind, 1, 1), kernels)
    check(cell_case(kind, 3, 5), kernels, backward=False)


def test_cell_with_inputs_of_two_precisions(kernels):
    check(cell_case("lstm", 2, 5)._replace(narrow=1), kernels, torch.bfloat16)


@pytest.mark.parametrize("kind", KINDS)
def test_cell_with_inputs_that_are_huge_or_not_finite(kernels, kind):
    case = cell_case(kind, 3, 5)
    a, b = case.operands[:2]
    a[0, 0, 1], b[0, 1, 6] = math.nan, math.inf
    a[0, 2] *= 1e4
    h = check(case, kernels)[0]
    assert h[0].isnan().any() and h[2].isfinite().all()


@dtypes
@pytest.mark.parametrize("norm", [False, True])
def test_attention(kernels, norm, dtype):
    check(attention_case([5, 1, 3], 11, 21, norm), kernels, dtype)


@pytest.mark.parametrize("norm", [False, True])
def test_attention_in_several_blocks(small_blocks, norm):
    check(attention_case([5, 2], 7, 9, norm), small_blocks)


@pytest.mark.parametrize("norm", [False, True])
def test_attention_over_several_steps_and_changing_shapes(kernels, norm):
    check(attention_case([2, 35], 6, 3, norm, steps=2), kernels)
    check(attention_case([1], 6, 3, norm), kernels)
    check(attention_case([4, 2], 6, 3, norm, beam=3), kernels, backward=False)


@pytest.mark.parametrize("norm", [False, True])
def test_attention_with_inputs_that_are_huge_or_not_finite(kernels, norm):
    case = attention_case([3, 3, 3, 3], 5, 6, norm)
    queries, keys, values, vector = case.operands[:4]
    keys[0, 1, 2], queries[0, 1, 0, 3], values[2, 2, 4] = math.nan, math.inf, math.inf
    weights = check(case, kernels)[1]
    assert weights[0].isnan().all() and weights[3].isfinite().all()
    vector *= 1e4
    check(case, kernels, backward=False)


@dtypes
@pytest.mark.parametrize("with_gradient", [False, True])
def test_loss(kernels, dtype, with_gradient):
    for rows, size, smoothing in [(5, 77, 0.1), (3, 2, 0.3), (4, 77, 0.0)]:
        check_loss(*loss_case(rows, size), kernels, dtype, smoothing=smoothing, with_gradient=with_gradient)


@dtypes
def test_loss_in_several_blocks(small_blocks, dtype):
    check_loss(*loss_case(4, 21), small_blocks, dtype)


def test_loss_with_logits_that_are_huge_or_not_finite(small_blocks):
    logits, labels = loss_case(7, 13)
    labels[3:] = 5
    logits[3, 9], logits[4, 0], logits[5, :2], logits[3, 5] = math.nan, math.inf, -math.inf, 50
    logits[6] *= 1e4
    check_loss(logits, labels, small_blocks)
