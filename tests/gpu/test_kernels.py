"""The compiled Triton kernels against the reference."""

import math

import pytest
import torch

from s2s.backends.cuda.backend import CudaBackend
from s2s.config.cells import CELLS
from tests.backends.cuda.triton_kernels.cases import (
    KINDS,
    assert_near,
    attention_case,
    cell_case,
    check,
    check_loss,
    loss_case,
    results,
)

# Less than a warp; the usual size; several blocks. Each pair costs a compilation.
sizes = pytest.mark.parametrize(("size", "dtype"), [(5, torch.float32), (512, torch.bfloat16), (1100, torch.float16)])


@sizes
@pytest.mark.parametrize("kind", KINDS)
def test_cell(kernels, device, kind, size, dtype):
    for rows in (300, 1, 16):
        check(cell_case(kind, rows, size, masked=kind == "lstm", steps=2), kernels, dtype, device)


@sizes
@pytest.mark.parametrize("norm", [False, True])
def test_attention(kernels, device, norm, size, dtype):
    for lengths in ([1 + 7 * k % 45 for k in range(150)], [1], [300, 16]):
        check(attention_case(lengths, size, size + 16, norm, steps=2), kernels, dtype, device)
    check(attention_case([9, 3, 20], size, size + 16, norm, beam=5), kernels, dtype, device, backward=False)


@sizes
@pytest.mark.parametrize("with_gradient", [False, True])
def test_loss(kernels, device, with_gradient, size, dtype):
    for rows in (200, 3):
        check_loss(*loss_case(rows, 9 * size), kernels, dtype, device, with_gradient=with_gradient)


def test_values_that_are_not_finite_spread_as_in_the_reference(kernels, device):
    for kind in KINDS:
        case = cell_case(kind, 3, 5, masked=kind == "lstm")
        case.operands[0][0, 0, 1], case.operands[1][0, 1, 6] = math.nan, math.inf
        check(case, kernels, device=device)
    for norm in (False, True):
        case = attention_case([3, 3, 3], 5, 21, norm)
        case.operands[1][0, 1, 2], case.operands[0][0, 1, 0, 3] = math.nan, math.inf
        check(case, kernels, device=device)
    logits, labels = loss_case(6, 45)
    labels[3:] = 5
    logits[3, 9], logits[4, 0], logits[5, 1] = math.nan, math.inf, -math.inf
    check_loss(logits, labels, kernels, device=device)


def test_every_call_gives_the_same_bits(kernels, device):
    for case in (cell_case("lnlstm", 300, 512, steps=2), attention_case([40, 7, 23] * 90, 512, 528, True, steps=2)):
        operands = [x.to(device, torch.bfloat16 if k < case.narrow else x.dtype) for k, x in enumerate(case.operands)]
        first, *others = (results(case, CudaBackend(kernels=kernels), operands, True) for _ in range(5))
        assert all(all(map(torch.equal, first, other)) for other in others)


def test_a_graph_replays_the_kernels_on_new_inputs(kernels, device):
    a, old = torch.randn(4, 20, device=device), torch.randn(4, 5, device=device)
    keys, packed = torch.randn(4, 7, 5, device=device), torch.randn(1, 5, device=device)
    lengths = torch.tensor([7, 1, 3, 4], device=device)

    def step():
        h = kernels.cell_forward(CELLS["lstm"], a, a, old, None, None)[0]
        logits = kernels.attention_forward(keys, keys, lengths, h[:, None], packed)[0][:, 0]
        return kernels.cross_entropy(logits, lengths % 5, 0.1, True), logits

    with torch.cuda.device(device):
        step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
            replayed = step()
        for _ in range(2):
            a.normal_()
            lengths.random_(1, 8)
            graph.replay()
            assert all(map(torch.equal, replayed, step()))


def test_logits_of_more_than_2_to_the_32_elements(kernels, device):
    rows, size = 2**16 + 3, 2**16
    if torch.cuda.mem_get_info(device)[0] < 2.2 * rows * size:
        pytest.skip("needs 10 GB of GPU memory")
    logits = torch.zeros(rows, size, dtype=torch.bfloat16, device=device)
    labels, last = torch.full((rows,), 7, device=device), torch.randn(2, size, device=device).bfloat16()
    logits[-2:] = last
    shares = kernels.cross_entropy(logits, labels, 0.0, True)
    assert_near(shares[-2:, 1], -last.double().log_softmax(1)[:, 7], torch.float32)
    assert_near(logits[-2:, 7], last.double().softmax(1)[:, 7] - 1, torch.bfloat16)
    del logits
    torch.cuda.empty_cache()
