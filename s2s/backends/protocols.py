"""The types that the model and the backends share, and the interfaces of compiled kernels and whole decoders."""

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
Rows = TypeVar("Rows")  # a tensor (N, n), or a placeholder for one while a backend records a step


class CellWeights(NamedTuple):
    """The weights of a recurrent cell. `norms` has an entry for each of the kind's `norm_groups`."""

    kind: CellKind
    input_weight: Tensor
    input_bias: Tensor
    recurrent_weight: Tensor
    recurrent_bias: Tensor
    norms: tuple[Norm, ...]
    projection: Tensor | None = None  # (P, H): if given, it projects an LSTM's output to make h

    @property
    def state_sizes(self) -> tuple[int, ...]:
        rows, output = self.recurrent_weight.shape
        return (output, rows // self.kind.gates)[: self.kind.states]


class Loss(NamedTuple):
    """The loss and its statistics, each summed over tokens. Only `smoothed` has a gradient."""

    smoothed: Tensor
    nll: Tensor
    correct: Tensor


def pack_norms(norms: Sequence[Norm]) -> Tensor | None:
    """Returns one vector (P,) that holds the first norm's gain, its offset, the second norm's gain, and so on."""
    return torch.cat([part.flatten() for norm in norms for part in norm]) if norms else None


def new_totals(kernels: "Kernels", norms: Tensor, rows: int) -> Tensor:
    return norms.new_zeros(-(-rows // kernels.rows_per_total), len(norms))


class Kernels(Protocol):
    """Compiled kernels: Triton's on a GPU, and C on a CPU. All tensors are contiguous, and all arithmetic is in fp32.

    Kernels keep nothing between calls: a backward kernel recomputes what it needs from the forward's inputs.
    It adds the gradients of shared weights to `totals`, whose rows are partial sums that the caller adds up.
    Separate rows keep two threads from writing to one place, and fix the order of summation.
    """

    name: str
    cell_kinds: Collection[str]  # the names of the supported kinds of cell
    rows_per_total: int  # how many rows of a cell's input share one row of `totals`

    def cell_forward(
        self, kind: CellKind, a: Tensor, b: Tensor, old: Tensor, mask: Tensor | None, norms: Tensor | None
    ) -> State:
        """Computes `Backend.cell`. `old` (N, H) is an LSTM's c or a GRU's h, and `norms` comes from `pack_norms`."""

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
        """Returns the gradients of `a`, `b` (maybe the same tensor) and `old`, and adds the norms' to `totals`."""

    def attention_forward(
        self, keys: Tensor, values: Tensor, lengths: Tensor, queries: Tensor, packed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Runs a `Backend.loop_mlp_attention` step. `packed` is the vector (1, A), or with gain and offset (3, A)."""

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
        """Returns the queries' gradient, and adds the keys' to `dkeys` and `packed`'s to `totals` (B, 1 or 3, A).

        K must be 1. `dweights` is the gradient that reaches the attention weights other than through the context.
        """

    def cross_entropy(self, logits: Tensor, labels: Tensor, smoothing: float, with_gradient: bool) -> Tensor:
        """Returns each row's terms of `Loss` (N, 3). If asked, the gradient of `smoothed` overwrites `logits` (N, V).

        A row whose label is negative gives zeros. The rows of `logits` may have gaps between them.
        """


class Step(NamedTuple, Generic[Rows]):
    word: Rows  # the previous token's embedding, with whatever is concatenated to it
    output: Rows  # (N, H), which is fed to the next step
    context: Rows  # (N, H)
    attention: Rows  # (N, S)


class StepOperations(Protocol[Rows]):
    """The operations that the decoder's step is written in. The model runs them eagerly; a `WholeDecoder` records them.

    A sequence of inputs stands for their concatenation. The operations handle dropout and the layers' states.
    """

    def layer(self, index: int, inputs: Sequence[Rows]) -> Rows:
        """Advances a recurrent layer by one step. The first layer's inputs begin with the word."""

    def add(self, x: Rows, y: Rows) -> Rows: ...

    def attend(self, query: Sequence[Rows]) -> tuple[Rows, Rows]:
        """Returns the context and the attention weights."""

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
    """An encoded batch of sources, with the decoder's initial states."""

    keys: Tensor  # (B, S, A)
    values: Tensor  # (B, S, H)
    lengths: Tensor
    start: Sequence[State]


class LayerMasks(NamedTuple):
    """A layer's dropout masks: (B, n) for its input and its state, and (T, B, H) for its candidates."""

    inputs: Tensor | None = None
    state: Tensor | None = None
    candidates: Tensor | None = None


class EncoderLayer(NamedTuple):
    cell: CellWeights
    masks: LayerMasks
    lhuc_scale: Tensor | None = None  # LHUC's scale for each unit of the output
    residual: bool = False  # its input is added to its output


class TanhLayer(NamedTuple):
    weight: Tensor
    bias: Tensor
    norm: Norm | None


class WholeDecoder(Protocol):
    """A decoder whose whole time loop a backend runs by itself. Its results must match those of `Decoding`."""

    def force_decode(
        self, sources: Sources, words: Tensor, masks: Sequence[LayerMasks], top_masks: Tensor | None, attention: bool
    ) -> Sequence[Tensor]:
        """Maps inputs (T, B, n) to outputs (T, B, H) and, if asked, attention (T, B, S). Backward can run only once."""
