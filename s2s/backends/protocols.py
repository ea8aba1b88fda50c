"""The types that the model and the backends share, and what compiled kernels and whole decoders provide."""

from collections.abc import Callable, Collection, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from s2s.config.cells import CellKind

Norm = tuple[Tensor, Tensor]  # gain and offset; shaped (G, n), they normalise G blocks of n separately
State = tuple[Tensor, ...]  # (h, c) for an LSTM, else (h,)
Map = Callable[[Tensor], Tensor]
Scorer = Callable[[Tensor, Tensor | None], Tensor]
Attender = Callable[[Tensor], tuple[Tensor, Tensor]]
Shortlisted = Callable[[Tensor, Tensor], Tensor]
CellMap = Callable[[Tensor, Tensor, State, Tensor | None], State]
Rows = TypeVar("Rows")  # a tensor (N, n), or what stands for one while a backend records a step


class CellWeights(NamedTuple):
    """`norms` has an entry for each of the kind's `norm_groups`."""

    kind: CellKind
    input_weight: Tensor
    input_bias: Tensor
    recurrent_weight: Tensor
    recurrent_bias: Tensor
    norms: tuple[Norm, ...]
    projection: Tensor | None = None  # (P, H): an LSTM's h is then this times what the cell gives

    @property
    def state_sizes(self) -> tuple[int, ...]:
        rows, output = self.recurrent_weight.shape
        return (output, rows // self.kind.gates)[: self.kind.states]


class Loss(NamedTuple):
    """Sums over tokens. Only `smoothed` has a gradient."""

    smoothed: Tensor
    nll: Tensor
    correct: Tensor


def pack_norms(norms: Sequence[Norm]) -> Tensor | None:
    """(P,): the first norm's gain, its offset, the second norm's gain, and so on."""
    return torch.cat([part.flatten() for norm in norms for part in norm]) if norms else None


def new_totals(kernels: "Kernels", norms: Tensor, rows: int) -> Tensor:
    return norms.new_zeros(-(-rows // kernels.rows_per_total), len(norms))


class Kernels(Protocol):
    """Triton's on a GPU, and the C ones on a CPU. All tensors are contiguous, and all arithmetic is in fp32.

    Kernels keep nothing between calls: a backward computes what it needs again from the forward's inputs.
    It adds the gradients of shared weights to totals of several rows, of which only the sum counts.
    The rows keep two threads from writing to one place, and fix the order of summing.
    """

    name: str
    cell_kinds: Collection[str]  # the names of those that it runs
    rows_per_total: int  # a cell's totals have one row for so many of its own

    def cell_forward(
        self, kind: CellKind, a: Tensor, b: Tensor, old: Tensor, mask: Tensor | None, norms: Tensor | None
    ) -> State:
        """`Backend.cell`. `old` (N, H) is an LSTM's c or a GRU's h; `norms` are packed."""
        ...

    def cell_backward(
        self,
        kind: CellKind,
        a: Tensor,
        b: Tensor,
        old: Tensor,
        mask: Tensor | None,
        norms: Tensor | None,
        dh: Tensor,
        dc: Tensor | None,
        totals: Tensor | None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of `a`, `b` and `old`; the first two may be one tensor. Adds the norms' to `totals`."""
        ...

    def attention_forward(
        self, keys: Tensor, values: Tensor, lengths: Tensor, queries: Tensor, packed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`Backend.loop_mlp_attention`'s step. `packed` is (1, A), the vector, or (3, A) with the gain and offset."""
        ...

    def attention_backward(
        self,
        keys: Tensor,
        values: Tensor,
        lengths: Tensor,
        queries: Tensor,
        packed: Tensor,
        weights: Tensor,
        dcontext: Tensor,
        dkeys: Tensor,
        totals: Tensor,
        dweights: Tensor | None = None,
    ) -> Tensor:
        """For K = 1, the queries' gradient. Adds the keys' to `dkeys`, and `packed`'s to `totals` (B, 1 or 3, A).

        `dweights` is the gradient that the weights have from anything but the context.
        """
        ...

    def cross_entropy(self, logits: Tensor, labels: Tensor, smoothing: float, with_gradient: bool) -> Tensor:
        """(N, 3): each row's share of `Loss`. With a gradient, that of `smoothed` overwrites the logits (N, V).

        A row whose label is negative gives zeros. For Triton's kernel, the rows may have gaps between them.
        """
        ...


class Step(NamedTuple, Generic[Rows]):
    """What one step of the decoder has read and made."""

    word: Rows  # the previous token's embedding, with whatever is joined to it
    output: Rows  # (N, H), which the next step is fed
    context: Rows  # (N, H)
    attention: Rows  # (N, S)


class StepOperations(Protocol[Rows]):
    """What the decoder's step is written in. The model runs these at once; a `WholeDecoder` records them.

    A sequence of inputs stands for their concatenation. The operations see to dropout and to the layers' states.
    """

    def layer(self, index: int, inputs: Sequence[Rows]) -> Rows:
        """Advance a recurrent layer. The first one's inputs begin with the word."""
        ...

    def add(self, x: Rows, y: Rows) -> Rows: ...

    def attend(self, query: Sequence[Rows]) -> tuple[Rows, Rows]:
        """The context and the weights."""
        ...

    def output(self, top: Rows, context: Rows) -> Rows: ...


class StepFunction(Protocol):
    def __call__(self, operations: StepOperations[Rows], word: Rows, fed: Rows) -> Step[Rows]: ...


class DecoderPlan(NamedTuple):
    """The step and the weights of a decoder with MLP attention and a tanh layer on top."""

    step: StepFunction
    cells: Sequence[CellWeights]
    query_weight: Tensor
    score_vector: Tensor
    score_norm: Norm | None
    top_weight: Tensor
    top_bias: Tensor | None
    top_norm: Norm | None


class Sources(NamedTuple):
    """A batch, as a decoder starts on it."""

    keys: Tensor  # (B, S, A)
    values: Tensor  # (B, S, H)
    lengths: Tensor
    start: Sequence[State]


class LayerMasks(NamedTuple):
    """Dropout: (B, n) of a layer's input and state, and (T, B, H) of its candidates."""

    inputs: Tensor | None = None
    state: Tensor | None = None
    candidates: Tensor | None = None


class EncoderLayer(NamedTuple):
    """An encoder's layer, with all that acts on its input and output."""

    cell: CellWeights
    masks: LayerMasks
    amplitude: Tensor | None = None  # LHUC's scale for each unit of the output
    residual: bool = False  # its input is added to its output


class TanhLayer(NamedTuple):
    weight: Tensor
    bias: Tensor
    norm: Norm | None


class WholeDecoder(Protocol):
    """A decoder that a backend runs by itself. It is held to `Decoding`."""

    def follow(
        self, sources: Sources, words: Tensor, masks: Sequence[LayerMasks], top_masks: Tensor | None, attention: bool
    ) -> Sequence[Tensor]:
        """Inputs (T, B, n) to outputs (T, B, H) and, if asked for, attention (T, B, S). Gradients can be taken once."""
        ...
