"""Keeps a search among a list of outputs, with a prefix tree of their tokens.

A hypothesis is at a node of the tree. A column of the scores writes a run of symbols: one token, or a label's tokens.
It is allowed if the tree goes on with that run. Every output ends with the end marker, which is a symbol too.
"""

import array
import math
from collections.abc import Iterable, Sequence

import numpy as np

from s2s.backends.cpu.beams import OutputTree
from s2s.data.vocab import BOS, EOS, PAD, SPECIALS
from s2s.model.ensemble import Ensemble, Source
from s2s.text.tokenizers import OTHER_CASE, SAME, SPACE

ABSENT = -1  # in place of a node
_PLACEHOLDERS = {SAME: -1, OTHER_CASE: -2}  # these symbols stand for the source token, as in search.c
_SYMBOL_BITS = 32
_CAPITALISED = 0.9  # the share of a list's outputs that start with a capital, in a list of names


class _Symbols(dict[str, int]):
    """Maps tokens to symbols. A token that the model lacks is taken in a case that it knows, or else gets PAD."""

    def __init__(self, tokens: Sequence[str]) -> None:
        super().__init__((token, index) for index, token in enumerate(tokens) if index >= len(SPECIALS))
        self.known = dict(self)
        self.adds_tokens = False  # if set, they get new symbols, for a model that can copy them

    def __missing__(self, token: str) -> int:
        symbol = self.known.get(token.lower()) or self.known.get(token.upper())
        if not self.adds_tokens:
            return symbol or PAD
        self[token] = symbol or (PAD if token == SPACE else len(SPECIALS) + len(self))
        return self[token]


def _tree_keys(symbols: np.ndarray) -> np.ndarray:
    """Returns each node's parent and symbol as one number, in sorted order. Node 0 is the root."""
    places = np.append(0, np.flatnonzero(symbols == EOS)[:-1] + 1)
    nodes, levels, count = np.zeros(len(places), np.int64), [np.array([-1])], 1
    while len(places):
        keys, inverse = np.unique(nodes << _SYMBOL_BITS | symbols[places], return_inverse=True)
        goes_on = symbols[places] != EOS
        nodes, places = count + inverse[goes_on], places[goes_on] + 1
        levels.append(keys)
        count += len(keys)
    return np.concatenate(levels)


class AllowedOutputs:
    """A list of outputs for one ensemble. `unwritable` holds those that need a token which it cannot write."""

    def __init__(self, outputs: Sequence[str], ensemble: Ensemble) -> None:
        self.ensemble, self.codec = ensemble, ensemble.codec
        self.symbols = _Symbols(self.codec.target_vocab.tokens)
        self.symbols.adds_tokens = bool(ensemble.copying or (self.codec.labels and self.codec.labels.mostly_copies))
        self.outputs: dict[bytes, str] = {}
        self.unwritable: list[str] = []
        self.longest = 0  # in symbols
        for text in outputs:
            if not self._add(text, text):
                self.unwritable.append(text)
        if sum(text[0].isupper() for text in outputs) >= _CAPITALISED * len(outputs):  # then capitals tell nothing
            for text in outputs:
                for spelling in {text.lower(), text.title() if text.isupper() else text} - {text}:
                    self._add(spelling, text)
        self.symbols.adds_tokens = False
        self.keys = _tree_keys(np.frombuffer(b"".join(self.outputs) or self._spelt([]), np.int32))
        self.first_children = self.keys.searchsorted(np.arange(len(self.keys) + 1) << _SYMBOL_BITS)
        self.runs = self._runs()

    def _add(self, spelling: str, text: str) -> bool:
        """Lets a spelling stand for a listed text. Returns whether the model can write it."""
        symbols = self._spelt(self.codec.target_tokens(spelling))
        if PAD in symbols:
            return False
        self.outputs.setdefault(symbols.tobytes(), text)
        self.longest = max(self.longest, len(symbols))
        return True

    def _spelt(self, tokens: Iterable[str]) -> "array.array[int]":
        return array.array("i", [*map(self.symbols.__getitem__, tokens), EOS])

    def _runs(self) -> np.ndarray:
        """Returns each column's run of symbols (V, n). It is padded with the start marker, which is never written."""
        labels = self.codec.labels
        runs = [[index] for index in range(len(self.codec.output_vocab))]
        for index, label in list(enumerate(labels.vocab.tokens))[len(SPECIALS) :] if labels else ():
            tokens = filter(None, label.split(" ")) if labels and labels.is_spaced else label
            runs[index] = [_PLACEHOLDERS.get(token) or self.symbols[token] for token in tokens]
        longest = max(map(len, runs))
        return np.array([run + [BOS] * (longest - len(run)) for run in runs], np.int64)

    def as_listed(self, tokens: Sequence[str]) -> str | None:
        """Returns the output with these tokens as the list spells it, or None if the list lacks it."""
        return self.outputs.get(self._spelt(tokens).tobytes())

    def text_as_listed(self, text: str) -> str | None:
        return self.as_listed(self.codec.target_tokens(text))

    def _own_symbols(self, source: Source) -> list[tuple[int, int]]:
        """Returns what each source position can give to the output: its token as it is, and in the other case."""
        if self.codec.labels:
            return [(self.symbols[token], self.symbols[token.swapcase()]) for token in source.tokens]
        copied = source.target_vocab.decode(source.copy_ids[self.ensemble.copying[0]]) if self.ensemble.copying else ()
        return [(self.symbols[token], PAD) for token in copied]

    def tree(self, sources: Sequence[Source]) -> OutputTree:
        """Returns all that a search needs for a batch of sources."""
        by_source = list(map(self._own_symbols, sources))
        own = np.full((len(sources), 1 + max(map(len, by_source)), 2), PAD, np.int64)
        for row, symbols in zip(own, by_source, strict=True):
            row[: len(symbols)] = symbols or PAD
        return OutputTree(self.keys, self.first_children, self.runs, own)


def nodes_after(tree: OutputTree, nodes: np.ndarray, owners: np.ndarray, step: int, columns: np.ndarray) -> np.ndarray:
    """Returns the node to which each column leads from each node, or ABSENT. This is the reference of search.c."""
    size, last = len(tree.runs), tree.own.shape[1] - 1
    is_copy = columns >= size
    own = tree.own[owners, np.where(is_copy, columns - size, step).clip(max=last)]
    runs = tree.runs[columns.clip(max=size - 1)]
    runs[is_copy, 0] = _PLACEHOLDERS[SAME]
    for symbols in runs.T:
        symbols = np.select([symbols == code for code in _PLACEHOLDERS.values()], list(own.T), symbols)
        wanted = nodes << _SYMBOL_BITS | symbols
        children = tree.keys.searchsorted(wanted).clip(max=len(tree.keys) - 1)
        nodes = np.where(symbols == BOS, nodes, np.where(tree.keys[children] == wanted, children, ABSENT))
    return nodes


def forbid_unlisted(tree: OutputTree, nodes: np.ndarray, owners: np.ndarray, step: int, logprobs: np.ndarray) -> None:
    """Sets the log-probabilities (N, V) of the columns that leave the tree to minus infinity."""
    rows, columns = np.nonzero(logprobs > -math.inf)
    leaves = nodes_after(tree, nodes[rows], owners[rows], step, columns) == ABSENT
    logprobs[rows[leaves], columns[leaves]] = -math.inf
