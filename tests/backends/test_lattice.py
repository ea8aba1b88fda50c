"""The lattice against an enumeration of its paths, and the C kernel against the plain one."""

import math

import pytest
import torch
from torch.testing import assert_close

from s2s.backends import Backend
from s2s.backends.cpu import losses
from s2s.backends.cpu.tape import Tape
from s2s.backends.lattice import COPY, DELETE, INSERT, LEAST_LOGPROB, Lattice, forward_algorithm

SIZE = 3


def every_path(logits, copy_ids, target, i=0, t=0):
    """The probability of each way to write the rest of the target, from the point (i, t)."""
    is_last = i == len(copy_ids) - 1
    moves = {DELETE: (None, 1)} | {INSERT + token: (token, 0) for token in range(SIZE)}
    if not is_last:
        moves |= {INSERT + SIZE + token: (token, 1) for token in range(SIZE)}
        moves |= {COPY: (copy_ids[i], 1)} if copy_ids[i] >= 0 else {}
    total = sum(math.exp(logits[t][i][move]) for move in moves)
    for move, (written, read) in moves.items():
        chance = math.exp(logits[t][i][move]) / total
        if written is None and is_last:
            yield from [chance] * (t == len(target))
        elif written is None or target[t : t + 1] == [written]:
            yield from (
                chance * rest for rest in every_path(logits, copy_ids, target, i + read, t + (written is not None))
            )


def random_lattice(pairs, positions, steps, size=SIZE):
    """Ids from `size` on can only be copied."""
    lengths, counts = torch.randint(1, positions + 1, (pairs,)), torch.randint(1, steps + 1, (pairs,))
    return Lattice(
        lengths, torch.randint(-1, size + 1, (pairs, positions)), torch.randint(size + 1, (pairs, steps)), counts
    )


def test_the_likelihood_is_the_sum_over_all_paths():
    torch.manual_seed(0)
    lattice, logits = random_lattice(60, 5, 5), 2 * torch.randn(60, 5, 5, INSERT + 2 * SIZE, dtype=torch.float64)
    nll, logprobs = forward_algorithm(logits, lattice)
    sums = []
    for k, (length, copy_ids, labels, steps) in enumerate(zip(*(part.tolist() for part in lattice), strict=True)):
        sums.append(sum(every_path(logits[k].tolist(), copy_ids[:length], labels[: steps - 1])))
        assert logprobs[k].sum() == pytest.approx(math.log(sums[-1]) if sums[-1] else steps * LEAST_LOGPROB)
    assert 0 < sums.count(0) < 30 and nll == pytest.approx(-sum(map(math.log, filter(None, sums))))


def on_a_tape(backend, tensors, lattice):
    tape = Tape(backend.runtime(), torch.is_grad_enabled())
    (pairs, positions), steps = lattice.copy_ids.shape, lattice.labels.shape[1]
    lengths, copy_ids, labels, counts = (
        tape.ids(lambda _, ids=ids: ids) for ids in lattice._replace(labels=lattice.labels.T)
    )
    source, target, *layer = map(tape.weight, tensors)
    edits = losses.Edits(lengths, copy_ids, None, labels, counts, positions, steps, pairs)
    recorded = losses.RecordedLoss(tape, losses.lattice_loss(tape, source, target, layer, edits))
    gradients = [torch.zeros_like(weight) for weight in recorded.weights]
    sums, logprobs, _ = recorded.run(None, [], gradients, 0.37)
    return torch.tensor(sums[0]), torch.from_numpy(logprobs).T, *gradients


@pytest.mark.parametrize("chunk", [1, 2**19])
@pytest.mark.parametrize("spread", [0.3, 2])
def test_the_kernel_equals_the_reference(native, monkeypatch, chunk, spread):
    monkeypatch.setattr(losses, "LATTICE_CHUNK", chunk)
    torch.manual_seed(0)
    for pairs, positions, steps, size, width in [
        (7, 5, 6, 3, 8),
        (1, 1, 1, 2, 3),
        (40, 12, 9, 35, 20),
        (3, 2, 30, 3, 8),
    ]:
        shapes = (pairs, positions, width), (pairs, steps, width), (INSERT + 2 * size, width), (INSERT + 2 * size,)
        tensors = [(spread * torch.randn(shape)).requires_grad_() for shape in shapes]
        lattice = random_lattice(pairs, positions, steps, size)
        nll, logprobs = Backend().lattice(*(tensor.double() for tensor in tensors), lattice)
        exact = nll, logprobs, *torch.autograd.grad(0.37 * nll, tensors)
        assert_close(on_a_tape(native, tensors, lattice), exact, rtol=1e-3, atol=1e-3, check_dtype=False)
        with torch.no_grad():
            assert_close(on_a_tape(native, tensors, lattice), exact[:2], rtol=1e-3, atol=1e-3, check_dtype=False)


def test_a_weight_that_is_not_finite_shows_in_the_loss(native):
    tensors = [torch.randn(shape) for shape in ((2, 3, 4), (2, 3, 4), (8, 4), (8,))]
    tensors[2][0, 0] = math.nan
    lattice = Lattice(torch.tensor([3, 2]), torch.full((2, 3), -1), torch.ones(2, 3).long(), torch.tensor([3, 2]))
    assert on_a_tape(native, tensors, lattice)[0].isnan()
