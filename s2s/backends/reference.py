"""The primitives in plain torch operators and autograd. This is the definition that fast paths must match."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor

from s2s.backends.lattice import Lattice, forward_algorithm
from s2s.backends.pointer import LEAST_PROBABILITY, Labels, Pointer
from s2s.backends.protocols import (
    Attender,
    CellMap,
    CellWeights,
    DecoderPlan,
    EncoderLayer,
    Loss,
    Map,
    Norm,
    Scorer,
    Shortlisted,
    State,
    TanhLayer,
    WholeDecoder,
)
from s2s.config.cells import CellKind

if TYPE_CHECKING:
    from s2s.backends.cpu.tape import Runtime

NORM_EPSILON = 1e-6  # Sockeye's, not torch's
_ACTIVATIONS = {"tanh": torch.tanh, "relu": torch.relu}


def normalize(x: Tensor, norm: Norm) -> Tensor:
    gain, offset = norm
    if gain.dim() == 1:
        return F.layer_norm(x, gain.shape, gain, offset, NORM_EPSILON)
    blocks = F.layer_norm(x.unflatten(-1, gain.shape), gain.shape[1:], eps=NORM_EPSILON)
    return (blocks * gain + offset).flatten(-2)


def scaled(x: Tensor, factor: Tensor | None) -> Tensor:
    return x if factor is None else x * factor


def joined(parts: Sequence[Tensor], dim: int = -1) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim)


def _lstm(kind: CellKind, a: Tensor, b: Tensor, c: Tensor, norms: Sequence[Norm], mask: Tensor | None) -> State:
    gates = normalize(a, norms[0]) + normalize(b, norms[1]) if kind.norm == "whole" else a + b
    if kind.norm == "gate":
        gates = normalize(gates, norms[0])
    i, f, g, o = gates.chunk(4, -1)
    candidate = scaled(g.tanh(), mask)
    c = f.sigmoid() * c + i.sigmoid() * candidate
    return o.sigmoid() * (normalize(c, norms[-1]) if norms else c).tanh(), c


def _gru(kind: CellKind, a: Tensor, b: Tensor, h: Tensor, norms: Sequence[Norm]) -> State:
    if kind.norm == "whole":
        a, b = normalize(a, norms[0]), normalize(b, norms[1])
    sizes = [2 * h.shape[-1], h.shape[-1]]
    (a_rz, a_n), (b_rz, b_n) = a.split(sizes, -1), b.split(sizes, -1)
    per_gate = kind.norm == "gate"
    r, z = (normalize(a_rz + b_rz, norms[0]) if per_gate else a_rz + b_rz).sigmoid().chunk(2, -1)
    n = (normalize(a_n + r * b_n, norms[1]) if per_gate else a_n + r * b_n).tanh()
    return (z * h + (1 - z) * n,)


def smoothed_loss(logprobs: Tensor, labels: Tensor, smoothing: float, spread: Tensor | None = None) -> Loss:
    """Returns the cross-entropy of `logprobs` (N, V) against 1 - smoothing on the label and an even spread elsewhere.

    Rows with a negative label are padding, and are ignored. `spread` (V,) sums to 1, and replaces the even spread.
    """
    real = labels >= 0
    logprobs = logprobs * real[:, None]
    gold = logprobs.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    others = (logprobs.sum(-1) - gold) / (logprobs.shape[1] - 1) if spread is None else logprobs @ spread
    smoothed = -((1 - smoothing) * gold + smoothing * others).sum()
    return Loss(smoothed, -gold.detach().sum(), (real & (gold >= logprobs.detach().amax(-1))).sum())


class Backend:
    """The reference backend. A `loop_*` method takes what is fixed over a time loop, and returns a function for a step.

    Products with weight matrices are computed in `dtype`. All else, their results included, stays in fp32.
    """

    name = "reference"

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        self.dtype = dtype
        self.recordings: dict[object, Any] = {}  # recorded losses, which model/recordings.py caches here

    def __str__(self) -> str:
        return self.name

    def arrange(self, network: torch.nn.Module) -> None:
        """Gives a network's weights the memory layout that this backend prefers. They keep their values."""

    def without_loops(self) -> "Backend":
        """Returns the backend to use once CUDA graphs are off. Without graphs, single kernels beat whole loops."""
        return self

    def in_fp32(self) -> "Backend":
        backend = copy.copy(self)
        backend.dtype = torch.float32
        return backend

    def frozen(self, approximate: bool = False) -> "Backend":
        """Returns a backend for inference with weights that will not change while it is in use.

        If `approximate`, it may quantise its matrix products to int8.
        """
        return self

    def release(self) -> None:
        """Frees the memory that is kept for the next pass."""

    def whole_decoder(self, plan: Callable[[], DecoderPlan | None]) -> WholeDecoder | None:
        """Returns a decoder that is faster than running the plan primitive by primitive, if this backend has one."""
        return None

    def runtime(self) -> "Runtime | None":
        """Returns what a tape needs to record a whole pass, or None if this backend cannot record one."""
        return None

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        if self.dtype == torch.float32:
            return F.linear(x, weight, bias)
        product = F.linear(x.to(self.dtype), weight.to(self.dtype)).float()
        return product if bias is None else product + bias

    def linear_steps(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Sequence[Tensor]:
        """Applies a linear map to inputs (T, N, in) that are known before the loop, and returns each step's result."""
        return [self.linear(x, weight, bias) for x in inputs]

    def loop_linear(self, weight: Tensor, bias: Tensor | None = None) -> Map:
        return lambda x: self.linear(x, weight, bias)

    def loop_weighted_sum(self, values: Tensor) -> Map:
        """Returns a function from weights (B, K, S) to the weighted sums (B, K, H) of `values` (B, S, H)."""
        return lambda weights: weights @ values

    def loop_mlp_scores(self, keys: Tensor, vector: Tensor, norm: Norm | None) -> Scorer:
        """Returns a function that scores queries (B, K, A) against `keys` (B, S, A), which gives (B, K, S).

        Its second argument is an optional term (B, K, S, A) that is added to the sum of key and query.
        """

        def scores(queries: Tensor, extra: Tensor | None) -> Tensor:
            hidden = keys[:, None] + queries[:, :, None]
            if extra is not None:
                hidden = hidden + extra
            return (normalize(hidden, norm) if norm else hidden).tanh() @ vector

        return scores

    def loop_mlp_attention(
        self, keys: Tensor, values: Tensor, lengths: Tensor, vector: Tensor, norm: Norm | None
    ) -> Attender:
        """Returns a function from queries (B, K, A) to contexts (B, K, H) and attention weights (B, K, S)."""
        score, total = self.loop_mlp_scores(keys, vector, norm), self.loop_weighted_sum(values)
        padding = torch.arange(keys.shape[1], device=keys.device) >= lengths[:, None, None]

        def attend(queries: Tensor) -> tuple[Tensor, Tensor]:
            weights = score(queries, None).masked_fill(padding, -math.inf).softmax(-1)
            return total(weights), weights

        return attend

    def loop_cell(self, cell: CellWeights) -> CellMap:
        return partial(self.cell, cell)

    def loop_projected_cell(self, cell: CellWeights) -> CellMap:
        """Returns the step of `loop_cell`, followed by the cell's projection if it has one (Sak et al., 2014)."""
        step = self.loop_cell(cell)
        if cell.projection is None:
            return step
        project = self.loop_linear(cell.projection)

        def projected(a: Tensor, b: Tensor, state: State, mask: Tensor | None) -> State:
            h, c = step(a, b, state, mask)
            return project(h), c

        return projected

    def cell(self, cell: CellWeights, a: Tensor, b: Tensor, state: State, mask: Tensor | None = None) -> State:
        """Runs a cell's pointwise part. `a` and `b` are its mapped input and state; `mask` drops LSTM candidates."""
        if cell.kind.family == "lstm":
            return _lstm(cell.kind, a, b, state[1], cell.norms, mask)
        if cell.kind.family == "gru":
            return _gru(cell.kind, a, b, state[0], cell.norms)
        return (_ACTIVATIONS[cell.kind.activation](a + b),)

    def layer(
        self, cell: CellWeights, inputs: Tensor, state_mask: Tensor | None = None, masks: Tensor | None = None
    ) -> Tensor:
        """Runs a recurrent layer over inputs (S, B, in), from zero states. Dropout masks are (B, H) and (S, B, H)."""
        recurrent = self.loop_linear(cell.recurrent_weight, cell.recurrent_bias)
        step = self.loop_projected_cell(cell)
        state: State = tuple(inputs.new_zeros(inputs.shape[1], size) for size in cell.state_sizes)
        outputs = []
        for t, a in enumerate(self.linear_steps(inputs, cell.input_weight, cell.input_bias)):
            h = scaled(state[0], state_mask)
            state = step(a, recurrent(h), (h, *state[1:]), None if masks is None else masks[t])
            outputs.append(state[0])
        return torch.stack(outputs)

    def _whole_layer(self, layer: EncoderLayer, x: Tensor) -> Tensor:
        masks = layer.masks
        output = self.layer(layer.cell, scaled(x, masks.inputs), masks.state, masks.candidates)
        output = scaled(output, layer.lhuc_scale)
        return x + output if layer.residual else output

    def side_by_side(self, layers: Sequence[EncoderLayer], inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        """Runs independent layers of one kind and size, each over its own inputs (S, B, in)."""
        return [self._whole_layer(layer, x) for layer, x in zip(layers, inputs, strict=True)]

    def stacked(self, layers: Sequence[EncoderLayer], x: Tensor) -> Tensor:
        """Runs a stack of layers of one kind and size, each over the outputs of the one before."""
        for layer in layers:
            x = self._whole_layer(layer, x)
        return x

    def tanh_layers(self, layers: Sequence[TanhLayer], x: Tensor) -> Sequence[Tensor]:
        """Applies each of the layers to the same input (N, in). Their matrix products are in fp32."""
        outputs = []
        for weight, bias, norm in layers:
            mapped = F.linear(x, weight, bias)
            outputs.append(self.tanh(normalize(mapped, norm) if norm else mapped))
        return outputs

    def loss(self, hidden: Tensor, weight: Tensor, bias: Tensor, labels: Tensor, smoothing: float) -> Loss:
        """Applies the output layer to `hidden` (N, H), and returns the `smoothed_loss` of the result."""
        return smoothed_loss(self.linear(hidden, weight, bias).log_softmax(-1), labels, smoothing)

    def pointer_loss(self, hidden: Tensor, weight: Tensor, bias: Tensor, pointer: Pointer, target: Labels) -> Loss:
        """Computes `loss` with the label's probability taken from the mixture. Only the generator is smoothed.

        If the vocabulary has the label, a fraction `generator_weight` of its weight goes to its probability under the
        generator. Without that, the generator hardly learns while the pointer is right, and never catches up.
        Labels and the pointer's ids are below V + S.
        """
        labels, smoothing, generator_weight = target
        real, label = labels >= 0, labels.clamp(min=0)[:, None]
        extra = 0, pointer.ids.shape[1]
        logprobs = self.linear(hidden, weight, bias).log_softmax(-1)
        mixture = F.pad(pointer.gate[:, None] * logprobs.exp(), extra).scatter_add(1, pointer.ids, pointer.copies)
        probability = mixture.gather(1, label)[:, 0]
        gold = probability.clamp(min=LEAST_PROBABILITY).log() * real
        generated = F.pad(logprobs, extra).gather(1, label)[:, 0] * real
        others = logprobs.sum(-1) * real - generated
        blend = torch.where(labels < len(weight), (1 - generator_weight) * gold + generator_weight * generated, gold)
        smoothed = -((1 - smoothing) * blend + smoothing / (len(weight) - 1) * others).sum()
        return Loss(smoothed, -gold.detach().sum(), (real & (probability >= mixture.amax(-1))).sum())

    def lattice(
        self, source: Tensor, target: Tensor, weight: Tensor, bias: Tensor, lattice: Lattice
    ) -> tuple[Tensor, Tensor]:
        """Runs an edit transducer's output layer on states (B, S, J) and (B, T, J), and then `forward_algorithm`."""
        return forward_algorithm(self.linear((source[:, None] + target[:, :, None]).relu(), weight, bias), lattice)

    def loop_shortlists(self, weight: Tensor, bias: Tensor, lists: Tensor) -> Shortlisted:
        """Returns a function for search, from hidden states (N, H) and each row's list number (N,) to logits (N, L).

        `lists` (B, L) holds the shortlists. They are padded with -1, whose logit is minus infinity.
        """

        def logits(x: Tensor, owners: Tensor) -> Tensor:
            words = lists[owners]
            return self.linear(x, weight, bias).gather(1, words.clamp(min=0)).masked_fill(words < 0, -math.inf)

        return logits

    def tanh(self, x: Tensor) -> Tensor:
        return x.tanh()

    def log_softmax_(self, logits: Tensor) -> Tensor:
        """Takes the log-softmax of each row in place, for search."""
        return torch.log_softmax(logits, -1, out=logits)

    def top(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Returns each row's `count` largest values in descending order, and their indices, for search."""
        return rows.topk(count)
