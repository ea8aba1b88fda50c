"""The interface between a network and the search in an ONNX graph, and the graph's inputs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from s2s.backends.onnx_graph import GraphBuilder, Symbol
from s2s.data.vocab import EOS, PAD


class GraphInputs:
    """The graph's inputs, which docs/export.md describes. An optional one is added when it is first used."""

    def __init__(self, graph: GraphBuilder) -> None:
        self.graph = graph
        self.source = graph.input("source", ["B", "S"])
        self.lengths = graph.input("lengths", ["B"])  # without an end marker
        self.positions = graph.arange(self.source.size(1) + 1)

    def factors(self, count: int) -> Symbol:
        return self.graph.input("factors", ["B", "S", count])

    @property
    def tags(self) -> Symbol:
        return self.graph.input("tags", ["B", "N"])

    @property
    def copies(self) -> Symbol:
        return self.graph.input("copies", ["B", "S"])

    def ended(self, ids: Symbol, with_eos: bool = True) -> Symbol:
        """Turns ids (B, S) into (S + 1, B), with the end marker after each row's tokens and PAD after that."""
        count = self.lengths.unsqueeze(1)
        filling = self.graph.where(self.positions.equals(count), EOS if with_eos else PAD, PAD)
        return self.graph.where(self.positions < count, ids.op("Pad", [0, 0, 0, 1]), filling).op("Transpose")


class FlippedInputs(GraphInputs):
    def __init__(self, inputs: GraphInputs) -> None:
        vars(self).update(vars(inputs))

    def ended(self, ids: Symbol, with_eos: bool = True) -> Symbol:
        return super().ended(ids, with_eos).op("ReverseSequence", self.lengths.op("Max", 1))


class OnnxDecoder(ABC):
    """A network in a graph. A step takes any N hypotheses, and `owners` (N,) gives the sentence of each."""

    def __init__(self, inputs: GraphInputs, vocab_size: int, copies: bool, beam_size: int) -> None:
        self.graph, self.lengths = inputs.graph, inputs.lengths
        self.vocab_size, self.copies, self.beam_size = vocab_size, copies, beam_size
        # A column for each source position, and enough to fill a beam that is wider than the vocabulary.
        self.extra_columns = self.graph.op(
            "Concat", [0, 0, 0], (inputs.positions.size(0) + beam_size).reshape(1), axis=0
        )

    def widened(self, columns: Symbol) -> Symbol:
        """Appends zero columns to (n, V) for the tokens that can only be copied, if the model copies."""
        return columns.op("Pad", self.extra_columns) if self.copies else columns

    @abstractmethod
    def first_state(self) -> list[Symbol]:
        """Returns matrices with a row for each sentence."""

    @abstractmethod
    def step(self, tokens: Symbol, state: Sequence[Symbol], owners: Symbol) -> tuple[Symbol, Symbol, list[Symbol]]:
        """Takes each row's last token (N,), and returns the next token's log-probabilities, attention and state.

        The attention (N, S + 1) is in reading order, and -1 past the source's tokens.
        """

    def rescored(self, outputs: Symbol, searched: Symbol, owners: Symbol) -> Symbol | None:
        """Does `Predictor.rescore` for padded outputs (N, T) without end markers. None keeps the search's scores."""
        return None
