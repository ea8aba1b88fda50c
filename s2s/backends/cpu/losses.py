"""The losses that end a tape, and the finished recording of one.

A loss's kernel also computes its gradients, while it has each chunk's probabilities.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from s2s.backends.cpu.backward import Value
from s2s.backends.cpu.kernels import checked
from s2s.backends.cpu.library import Array
from s2s.backends.cpu.memory import FLOAT, Block, Rows
from s2s.backends.cpu.program import Argument, Recording
from s2s.backends.cpu.sizes import Count, fixed_size, value_of
from s2s.backends.cpu.tape import Picks, Tape
from s2s.backends.dropout import random_words
from s2s.backends.fused.loss import chunk_rows
from s2s.backends.lattice import INSERT
from s2s.backends.protocols import Loss

LATTICE_CHUNK = 2**17  # floats


class Scored(NamedTuple):
    sums: Rows  # the three sums of `Loss`, as doubles
    logprobs: Rows  # (T, B): each token's, and 0 at padding
    scale: Block  # one float, which multiplies the gradients
    scratch: tuple[Count, ...] = (0,)  # the kernel's own scratch memory is about the least of these, in floats


class Copying(NamedTuple):
    """What a pointer-generator needs besides its logits."""

    gates: Value  # before the sigmoid
    attention: Value
    lengths: Block
    copy_ids: Block  # (B, S), as `Pointer.ids`
    owners: Picks | None

    def arguments(self) -> dict[str, Argument]:
        rows = {"gates": self.gates.data, "attention": self.attention.data, "positions": self.attention.width}
        return rows | {"lengths": self.lengths, "copy_ids": self.copy_ids, "owners": self.owners and self.owners.block}


def _layer(tape: Tape, weight: Value, bias: Value, steps: Count, pairs: Count) -> tuple[Scored, dict[str, Argument]]:
    """Allocates a loss's results, and returns them with the kernel arguments that both losses share."""
    packed, scored = tape.packed(weight), Scored(Rows.new(1, 6), tape.program.cleared(Rows.new(steps, pairs)), Block())
    arguments: dict[str, Argument] = {"kind": packed.kind, "forth": packed.words, "scales": packed.scales}
    arguments |= {"width": weight.width, "bias": bias.data, "pairs": pairs}
    arguments |= {"sums": scored.sums, "logprobs": scored.logprobs, "scale": scored.scale}
    if tape.learns:
        arguments["back"] = tape.packed(weight, transposed=True).words
    if weight.grad.wanted or bias.grad.wanted:
        arguments |= {"dweight": tape.back.total(weight), "dbias": tape.back.total(bias)}
    return scored, arguments


class LabelRows(NamedTuple):
    ids: Block
    places: Picks  # each label's index in the flattened (T, B) positions
    steps: Count
    pairs: Count
    smoothing: float
    generator_weight: float
    spread: Rows | None = None  # as in `smoothed_loss`


def output_loss(
    tape: Tape, hidden: Value, weight: Value, bias: Value, labels: LabelRows, copying: Copying | None
) -> Scored:
    """Records `Backend.loss` or, with `copying`, `Backend.pointer_loss`."""
    size = weight.data.rows
    chunk = tape.program.variables.add(lambda _, values: chunk_rows(value_of(size, values)))
    scored, arguments = _layer(tape, weight, bias, labels.steps, labels.pairs)
    arguments |= {"rows": hidden.data.rows, "size": size, "chunk": chunk, "hidden": hidden.data}
    arguments |= {"labels": labels.ids, "places": labels.places.block, "smoothing": labels.smoothing}
    arguments |= {"generator_weight": labels.generator_weight, "spread": labels.spread}
    if copying:
        arguments |= copying.arguments()
    if tape.learns:
        arguments["dhidden"] = tape.back.into(hidden)[0]
    if tape.learns and copying:
        arguments |= {"dgates": tape.back.total(copying.gates), "dattention": tape.back.total(copying.attention)}
    tape.program.add("output_loss", **arguments)
    return scored._replace(scratch=(hidden.data.rows * size, chunk * size))


class Edits(NamedTuple):
    """A `Lattice` on a tape. Its labels are (T, B), not (B, T)."""

    lengths: Block
    copy_ids: Block
    owners: Block | None
    labels: Block
    step_counts: Block
    positions: Count
    steps: Count
    pairs: Count


def lattice_loss(tape: Tape, source: Value, target: Value, layer: tuple[Value, Value], edits: Edits) -> Scored:
    """Records an edit transducer's loss, as `Backend.lattice` computes it."""
    moves, width = fixed_size(layer[0].data.rows), fixed_size(source.width)
    scored, arguments = _layer(tape, *layer, edits.steps, edits.pairs)
    arguments |= {"size": (moves - INSERT) // 2, "chunk": max(1, LATTICE_CHUNK // (moves + width))}
    arguments |= {"source": source.data, "target": target.data, **edits._asdict()}
    if tape.learns:
        arguments |= {"dsource": tape.back.total(source), "dtarget": tape.back.total(target)}
    tape.program.add("lattice", **arguments)
    points = edits.pairs * edits.steps * edits.positions
    return scored._replace(scratch=(points * (moves + 2 * width), 2 * LATTICE_CHUNK))


def gradients_of(weights: Sequence[Tensor]) -> list[Tensor]:
    """Returns each weight's `grad`, after setting it to zeros where there was none."""
    gradients = []
    for weight in weights:
        if (grad := weight.grad) is None:
            grad = weight.grad = torch.zeros_like(weight)
        gradients.append(grad)
    return gradients


class RecordedLoss:
    """A recording of a whole pass up to the loss. If the tape was for training, it includes the backward pass."""

    def __init__(self, tape: Tape, scored: Scored) -> None:
        tape.back.reverse(tape.operations)
        tape.operations.clear()
        self.recording = Recording(tape.program, tape.runtime.workspace, scored[:2], will_recur=tape.training)
        self.scored, self.computed, self.draws, self.drawn = scored, tape.computed, tape.draws, tape.drawn
        self.weights = [weight for weight, _ in tape.trained]
        self.gradient_blocks = [block for _, block in tape.trained]

    def _compute(self, job: object) -> list[Tensor]:
        return [checked(compute(job)) for compute, _ in self.computed]

    def run(
        self, job: object, computed: Sequence[Tensor], gradients: Sequence[Tensor], scale: float
    ) -> tuple[np.ndarray, np.ndarray, list[Tensor]]:
        """Adds to `gradients`, and returns the sums, the tokens' log-probabilities and the gradients of `computed`."""
        values, others = self.recording.variables.values(job), [torch.zeros_like(x) for x in computed]
        given: dict[Block, Array] = dict(zip(self.gradient_blocks, gradients, strict=True))
        given[self.scored.scale] = np.array([scale], np.float32)
        if count := value_of(self.drawn, values):
            given[self.draws] = random_words(count)
        for (_, value), x, grad in zip(self.computed, computed, others, strict=True):
            assert value.grad.data
            given |= {value.data.block: x, value.grad.data.block: grad}
        with self.recording.ready(job, given, values) as run:
            run()
            return (
                run.array(self.scored.sums)[0].view(np.float64).copy(),
                run.array(self.scored.logprobs).copy(),
                others,
            )

    def bytes_for(self, job: object) -> int:
        """Returns the bytes of memory that a run needs, besides the weights and their gradients."""
        values = self.recording.variables.values(job)
        return self.recording.bytes_for(job) + FLOAT * min(value_of(size, values) for size in self.scored.scratch)

    def token_logprobs(self, job: object) -> Tensor:
        return torch.from_numpy(self.run(job, self._compute(job), [], 1.0)[1])

    def __call__(self, job: object) -> Loss:
        """Runs the pass as one autograd operation."""
        return Loss(*_Differentiable.apply(self, job, *self.weights, *self._compute(job)))

    def add_gradients(self, job: object, scale: float) -> Tensor:
        """Adds the gradients to each weight's `grad`, without autograd's overhead. Returns the sums of `Loss`."""
        parts = gradients_of(self.weights)
        computed = self._compute(job)
        sums, _, others = self.run(job, computed, parts, scale)
        if trained := [(x, grad) for x, grad in zip(computed, others, strict=True) if x.requires_grad]:
            torch.autograd.backward([x for x, _ in trained], [grad for _, grad in trained])
        return torch.from_numpy(sums)


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss: RecordedLoss, job: object, *given: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        gradients = [torch.zeros_like(weight) for weight in loss.weights]
        sums, _, others = loss.run(job, given[len(gradients) :], gradients, 1.0)
        smoothed, nll, correct = (torch.tensor(total, dtype=torch.float32, device="cpu") for total in sums)
        correct = correct.long()
        ctx.mark_non_differentiable(nll, correct)
        ctx.save_for_backward(*gradients, *others)
        return smoothed, nll, correct

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(saved * grad for saved in ctx.saved_tensors)
