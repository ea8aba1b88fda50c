"""The labeller and the pair n-gram in an ONNX graph. The n-gram follows `backends/cpu/c/ngram.c`."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch

from s2s.backends.onnx_graph import FLOAT, INT, Symbol
from s2s.config.options import require
from s2s.data.vocab import BOS
from s2s.model.interface import Sizes
from s2s.model.labelling.counts import ABSENT, LABEL_BITS, START, SYMBOL_BITS, CountTrie, smallest
from s2s.model.labelling.positions import label_mask, uniform_probability
from s2s.model.onnx_decoder import GraphInputs, OnnxDecoder

_MOST_NODES = 2**24  # a state holds floats, and they count exactly up to here


class _GraphPositions(OnnxDecoder):
    """A decoder whose step t labels source position t. Its state begins with that position."""

    def __init__(self, sizes: Sizes, inputs: GraphInputs, beam_size: int) -> None:
        super().__init__(inputs, sizes.target, False, beam_size)
        self.positions, self.sources = inputs.positions, inputs.ended(inputs.source)  # (S, B)
        self.is_allowed = label_mask(sizes, torch.device("cpu")).numpy() == 0
        self.zeros = (self.lengths * 0).unsqueeze(1).to(FLOAT)

    @abstractmethod
    def predict(self, places: Symbol, labels: Symbol, history: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        """Returns the log-probabilities at these indices (N,) of the flattened sources, and the new history."""

    def tokens_at(self, places: Symbol) -> Symbol:
        return self.sources.reshape(-1).op("Gather", places)

    def step(self, tokens: Symbol, state: Sequence[Symbol], owners: Symbol) -> tuple[Symbol, Symbol, list[Symbol]]:
        position = state[0].to(INT).op("Min", self.sources.size(0) - 1)
        places = position.reshape(-1) * self.sources.size(1) + owners
        logprobs, history = self.predict(places, tokens, state[1:])
        is_allowed = self.graph.constant(self.is_allowed).op("Gather", self.tokens_at(places))
        attention = self.positions.equals(position).to(FLOAT)
        return self.graph.where(is_allowed, logprobs, -math.inf), attention, [state[0] + 1.0, *history]


class GraphLabeller(_GraphPositions):
    """`logits` has a row for each position of the flattened sources."""

    def __init__(self, logits: Symbol, sizes: Sizes, inputs: GraphInputs, beam_size: int) -> None:
        super().__init__(sizes, inputs, beam_size)
        self.table = logits.op("LogSoftmax")

    def first_state(self) -> list[Symbol]:
        return [self.zeros]

    def predict(self, places: Symbol, labels: Symbol, history: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        return self.table.op("Gather", places), []


class GraphNgram(_GraphPositions):
    """Its history is the first and the end of each range in ngram.c. An absent node is one past the trie's last."""

    def __init__(self, trie: CountTrie, order: int, sizes: Sizes, inputs: GraphInputs, beam_size: int) -> None:
        super().__init__(sizes, inputs, beam_size)
        keys, shares, rests = trie
        require(len(keys) < _MOST_NODES, f"the n-gram has over {_MOST_NODES:,} entries, too many for an ONNX file", "")
        self.order, self.uniform, self.absent = order, uniform_probability(sizes), len(keys)
        children = np.append(trie.child_counts(), 0)
        self.firsts = self._compressed(np.append(1, children)).op("CumSum", 0)
        self.symbols = self._compressed(np.append(keys & (1 << SYMBOL_BITS) - 1, ABSENT))
        self.shares, self.rests = self._compressed(np.append(shares, 0)), self._compressed(np.append(rests, 1))
        self.start, self.most_children = int(keys.searchsorted(START)), int(children.max())
        by_token = np.unique(keys[1 : 1 + children[0]] >> LABEL_BITS, return_counts=True)[1]
        self.most_labels = int(by_token.max())

    def _compressed(self, values: np.ndarray) -> Symbol:
        """Stores the few distinct values, and small indices into them. A runtime expands them when it loads."""
        distinct, indices = np.unique(values, return_inverse=True)
        return self.graph.constant(distinct).op("Gather", self.graph.constant(smallest(indices)).to(INT))

    def _first_from(self, nodes: Symbol, ends: Symbol, symbols: Symbol, longest: int) -> Symbol:
        """Returns the first node of each range whose symbol is at least its row's, or else the range's end."""
        for stride in (1 << power for power in reversed(range(longest.bit_length()))):
            ahead = (nodes + stride).op("Min", ends)
            nodes = self.graph.where(self.symbols.op("Gather", ahead - 1) < symbols, ahead, nodes)
        return nodes

    def first_state(self) -> list[Symbol]:
        empty = [0.0] * (self.order - 1)
        return [self.zeros, self.zeros + [float(self.start), *empty], self.zeros + [self.start + 1.0, *empty]]

    def _contexts(self, places: Symbol, labels: Symbol, firsts: Symbol, ends: Symbol) -> Symbol:
        """Returns the nodes (N, order) of the last 0, 1, ... symbols. The label picks each from a range of nodes."""
        pairs = self.tokens_at(places - self.sources.size(1)) * (1 << LABEL_BITS) + labels
        last = self.graph.where(labels.equals(BOS), START, pairs).unsqueeze(1)
        nodes = self._first_from(firsts, ends, last, self.most_labels)
        nodes = self.graph.where((nodes < ends) & self.symbols.op("Gather", nodes).equals(last), nodes, self.absent)
        return nodes.op("Pad", [0, 1, 0, -1])

    def _children_with(self, contexts: Symbol, tokens: Symbol) -> tuple[Symbol, Symbol]:
        """Returns the range of each context's children whose source token is its row's."""
        least = (tokens * (1 << LABEL_BITS)).unsqueeze(1)
        ends = self.firsts.op("Gather", contexts + 1)
        firsts = self._first_from(self.firsts.op("Gather", contexts), ends, least, self.most_children)
        return firsts, self._first_from(firsts, ends, least + (1 << LABEL_BITS), self.most_labels)

    def predict(self, places: Symbol, labels: Symbol, history: Sequence[Symbol]) -> tuple[Symbol, list[Symbol]]:
        contexts = self._contexts(places, labels, *(part.to(INT) for part in history))
        firsts, ends = self._children_with(contexts, self.tokens_at(places))
        is_in_range = (ends - firsts).reshape(-1, 1) > list(range(self.most_labels))
        ranges, offsets = (part.reshape(-1) for part in is_in_range.op("NonZero").op("Transpose").split([1, 1]))
        nodes = firsts.reshape(-1).take(ranges) + offsets
        log_rests = self.rests.op("Gather", contexts).op("Log")
        weights = log_rests.op("CumSum", 1, exclusive=1, reverse=1).op("Exp").reshape(-1)
        shares = self.shares.take(nodes) * weights.take(ranges)
        cells = ranges / self.order * self.vocab_size + self.symbols.take(nodes).op("Mod", 1 << LABEL_BITS)
        least = log_rests.sum(1).op("Exp").unsqueeze(1) * ([self.uniform] * self.vocab_size)
        probabilities = least.reshape(-1).op("ScatterElements", cells, shares, reduction="add")
        return probabilities.reshape(-1, self.vocab_size).op("Log"), [firsts.to(FLOAT), ends.to(FLOAT)]
