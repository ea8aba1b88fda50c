"""A training corpus whose source lines name arrays.

The names go through the text's preparation as characters. So pairs are dropped, held out and weighed as text is.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from s2s.config.data import ParallelFiles
from s2s.data.corpus import Side
from s2s.data.parallel import read_pairs
from s2s.data.prepare.progress import ProgressLog
from s2s.data.vectors import Vectors, VectorSide, read_vectors
from s2s.data.vocab import Vocabulary
from s2s.errors import InputError
from s2s.text.tokenizers import CharTokenizer


@dataclass(frozen=True)
class _Listed(Sequence[Vectors]):
    names: Side
    characters: Vocabulary
    root: str
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.lengths)

    def name(self, row: int) -> str:
        ids = self.names.ids[self.names.offsets[row] : self.names.offsets[row + 1], 0]
        return CharTokenizer().spell("".join(self.characters.decode(ids.tolist())))

    def __getitem__(self, row: Any) -> Any:
        return Vectors(os.path.join(self.root, self.name(row)), int(self.lengths[row]))


def _place(texts: Sequence[ParallelFiles], name: str) -> str:
    """The first line with this name. A pipe cannot be read again to find it."""
    for files in texts:
        for pair in read_pairs(files) if all(map(os.path.isfile, files.paths)) else ():
            if pair.source.strip() == name:
                return f"{files.pairs or files.source}, line {pair.line}"
    return "the training source"


def listed_side(
    names: Side, characters: Vocabulary, root: str, width: int, texts: Sequence[ParallelFiles]
) -> VectorSide:
    """Reads every array through once, so that a bad one is found now. Without a `width`, the first one's holds."""
    listed = _Listed(names, characters, root, np.zeros(len(names.offsets) - 1, np.int32))
    progress_log, previous, length = ProgressLog("Checked the arrays of", len(listed)), "", 0
    for row in range(len(listed)):
        path = os.path.join(root, listed.name(row))
        if path != previous:  # an image's captions usually follow one another
            try:
                length, width = read_vectors(path, path, width).shape
            except InputError as error:
                raise InputError(f"{_place(texts, listed.name(row))}: {error.problem}", error.cure) from None
        listed.lengths[row], previous = length, path
        progress_log.add(1)
    return VectorSide(listed, np.concatenate([[0], np.cumsum(listed.lengths, dtype=np.int64)]), width)
