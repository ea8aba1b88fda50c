"""The pair n-gram: a language model over pairs of a source token and its label (Bisani and Ney, 2008).

It gives the joint probability of a source and its labels. The labels chosen so far therefore also answer for the
source tokens that follow, which is how it remembers whole words. It ignores tags.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from s2s.backends.cpu import recurrence
from s2s.backends.cpu.beams import Scores, TapedBeam
from s2s.backends.cpu.memory import Block
from s2s.backends.cpu.tape import Tape
from s2s.backends.reference import Backend
from s2s.config.labelling import NgramConfig
from s2s.config.model import InitConfig
from s2s.config.options import require
from s2s.data.batches import SourceBatch
from s2s.data.corpus import Corpus
from s2s.data.vocab import EOS
from s2s.errors import InputError
from s2s.model.interface import Network, Sizes
from s2s.model.labelling.counts import (
    ABSENT,
    LABEL_BITS,
    START,
    SYMBOL_BITS,
    CountTrie,
    Level,
    added,
    count_ngrams,
    packed,
    unpacked,
)
from s2s.model.labelling.positions import PositionPredictor, PositionState, label_mask, uniform_probability
from s2s.model.recordings import Recordings
from s2s.model.taping import TapedSource

if TYPE_CHECKING:
    from s2s.model.onnx_decoder import GraphInputs, OnnxDecoder

MOST_COUNTED = 5_000_000  # tokens; a larger corpus is sampled evenly, so that the model stays small


class PairNgram(Network):
    config: NgramConfig
    packed_counts: Tensor

    def __init__(self, config: NgramConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        problem = f"--family ngram takes at most {1 << LABEL_BITS} different source tokens"
        require(max(sizes.sources[0], sizes.target) <= 1 << LABEL_BITS, problem, "give --tokenizer char")
        self.register_buffer("packed_counts", torch.empty(0, dtype=torch.uint8))

    def initialize(self, config: InitConfig) -> None:
        self.packed_counts = self.packed_counts.new_empty(0)

    def _levels(self) -> list[Level]:
        try:
            return unpacked(self.packed_counts.cpu().numpy(), self.config.ngram_order)
        except ValueError:
            raise InputError("the model's n-gram counts are damaged", "restore the model from a copy") from None

    def trie(self) -> CountTrie:
        return CountTrie.of(self._levels())

    def count(self, corpus: Corpus) -> None:
        """Adds the corpus's counts to any that the model has."""
        corpus = corpus.at_most(MOST_COUNTED)
        source, rows = corpus.text_source, np.arange(len(corpus))
        symbols = source.ids[:, 0].astype(np.int64) << LABEL_BITS | corpus.target.ids[:, 0]
        markers = np.tile([START, EOS << LABEL_BITS | EOS], len(corpus))
        symbols = np.insert(symbols, source.offsets.repeat(2)[1:-1], markers)
        levels = count_ngrams(symbols, source.offsets[:-1] + 2 * rows, self.config.ngram_order)
        self.packed_counts = torch.tensor(packed(added(self._levels(), levels) if len(self.packed_counts) else levels))

    def predictor(self, backend: Backend) -> "NgramPredictor":
        return NgramPredictor(self, backend)

    def onnx_decoder(self, inputs: "GraphInputs", beam_size: int, int8: bool) -> "OnnxDecoder":
        from s2s.model.labelling.onnx import GraphNgram

        return GraphNgram(self.trie(), self.config.ngram_order, self.sizes, inputs, beam_size)


def _nodes(trie: CountTrie) -> np.ndarray:
    """Returns a row for each node: its symbol, its first child, and the bits of its share and of its rest.

    A node's children end where the next node's begin, so one more row follows the last.
    """
    nodes = np.zeros((len(trie.keys) + 1, 4), np.int32)
    nodes[:-1, 0], nodes[:-1, 2], nodes[:-1, 3] = trie.keys, trie.shares.view(np.int32), trie.rests.view(np.int32)
    nodes[:, 1] = np.append(1, trie.child_counts()).cumsum()
    return nodes


class NgramPredictor(PositionPredictor):
    """A hypothesis's history is the nodes of its last 0, 1, ..., order - 1 symbols. A node may be ABSENT."""

    def __init__(self, network: PairNgram, backend: Backend) -> None:
        super().__init__(label_mask(network.sizes, network.device))
        self.order, self.uniform = network.config.ngram_order, uniform_probability(network.sizes)
        self.nodes = torch.from_numpy(_nodes(network.trie())).to(network.device)
        self.shares, self.rests = self.nodes[:-1, 2:].view(torch.float32).unbind(1)
        if runtime := backend.runtime():
            self.recordings = Recordings(runtime, self._record_search, None, network.sizes.target)

    @functools.cached_property
    def keys(self) -> Tensor:
        """Returns the keys of `CountTrie`, which the C kernels do not need."""
        symbols, children = self.nodes[1:-1, 0].long() & (1 << SYMBOL_BITS) - 1, self.nodes[:, 1].diff()
        return F.pad(torch.repeat_interleave(children).long() << SYMBOL_BITS | symbols, (1, 0), value=-1)

    def _children(self, contexts: Tensor, symbols: Tensor) -> Tensor:
        wanted = contexts << SYMBOL_BITS | symbols
        nodes = torch.searchsorted(self.keys, wanted).clamp(max=len(self.keys) - 1)
        return nodes.masked_fill(self.keys[nodes] != wanted, ABSENT)

    def _mixed(self, lower: Tensor | float, contexts: Tensor, nodes: Tensor) -> Tensor:
        """Returns the probabilities of the n-grams `nodes`, given those under the order below."""
        return self.shares[nodes] * (nodes != ABSENT) + self.rests[contexts].masked_fill(contexts == ABSENT, 1) * lower

    def start(self, source: SourceBatch, shortlists: Tensor | None = None) -> PositionState:
        owners = torch.arange(len(source.lengths), device=self.nodes.device)
        history = F.pad(owners.new_zeros(len(owners), 1), (0, self.order - 1), value=ABSENT)
        return PositionState(source.tokens, None, owners, history)

    def predict(self, state: PositionState, position: int, labels: Tensor) -> tuple[Tensor, Tensor]:
        assert state.history is not None
        last = state.tokens[position - 1, state.owners] << LABEL_BITS | labels if position else START + 0 * labels
        history = F.pad(self._children(state.history[:, :-1], last[:, None]), (1, 0))
        tokens = state.tokens[position, state.owners]
        rows, allowed = (self.mask[tokens] == 0).nonzero(as_tuple=True)
        probabilities = self.shares.new_full((len(rows),), self.uniform)
        for contexts in history[rows].t():
            probabilities = self._mixed(
                probabilities, contexts, self._children(contexts, tokens[rows] << LABEL_BITS | allowed)
            )
        return self.mask[tokens].index_put((rows, allowed), probabilities.log()), history

    def label_logprobs(self, source: SourceBatch, labels: Tensor, owners: Tensor) -> Tensor:
        symbols = (source.tokens[: len(labels), owners] << LABEL_BITS | labels).contiguous()
        if self.recordings:
            logprobs, (steps, rows) = self.shares.new_zeros(symbols.shape), symbols.shape
            call = functools.partial(self.recordings.runtime.library, "ngram_scores", nodes=self.nodes)
            call(
                rows=rows,
                steps=steps,
                order=self.order,
                start=START,
                uniform=self.uniform,
                symbols=symbols,
                logprobs=logprobs,
            )
            return logprobs
        symbols = F.pad(symbols, (0, 0, 1, 0), value=START)
        contexts, probabilities = torch.zeros_like(symbols), self.shares.new_full(symbols.shape, self.uniform)
        for _ in range(self.order):
            nodes = self._children(contexts, symbols)
            probabilities = self._mixed(probabilities, contexts, nodes)
            contexts = F.pad(nodes[:-1], (0, 0, 1, 0), value=ABSENT)
        return probabilities[1:].log()

    def _record_search(self, tape: Tape, source: TapedSource, beam: TapedBeam, listed: bool) -> Callable[[], Scores]:
        arguments = {"nodes": Block(tensor=self.nodes), "mask": Block(tensor=self.mask)}
        arguments |= {"sources": source.tokens.block, "places": beam.places.block, "labels": beam.tokens.block}

        def step() -> Scores:
            before, after = recurrence.carried_in_a_search(tape, 2 * self.order, None, beam.parents, source.rows)
            value = tape.new(before.data, self.mask.shape[1])
            call = functools.partial(tape.program.add, "ngram_step", rows=tape.program.count(value.data), **arguments)
            call = functools.partial(call, order=self.order, size=value.width, sentences=source.rows, start=START)
            call(uniform=self.uniform, before=before.data, after=after.data, logprobs=value.data)
            return Scores(value, normalised=True)

        return step
