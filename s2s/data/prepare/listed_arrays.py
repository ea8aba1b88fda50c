"""Builds a training corpus whose source lines are the names of array files.

The names are prepared as character-level text, so pairs are dropped, held out and weighted just as text is.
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
class _ArrayFiles(Sequence[Vectors]):
    names: Side
    characters: Vocabulary
    root: str
    lengths: np.ndarray

    def __len__(self) -> int:
        return len(self.lengths)

    def name(self, row: int) -> str:
        ids = self.names.sentence(row)[:, 0]
        return CharTokenizer().spell("".join(self.characters.decode(ids.tolist())))

    def __getitem__(self, row: Any) -> Any:
        return Vectors(os.path.join(self.root, self.name(row)), int(self.lengths[row]))


def _locate(texts: Sequence[ParallelFiles], name: str) -> str:
    """Returns the file and line where `name` first occurs. Pipes are skipped, as they cannot be read again."""
    for files in texts:
        for pair in read_pairs(files) if all(map(os.path.isfile, files.paths)) else ():
            if pair.source.strip() == name:
                return f"{files.pairs or files.source}, line {pair.line}"
    return "the training source"


def listed_side(
    names: Side, characters: Vocabulary, root: str, width: int, texts: Sequence[ParallelFiles]
) -> VectorSide:
    """Builds the source side, reading every array to find bad ones early. If `width` is 0, the first array sets it."""
    listed = _ArrayFiles(names, characters, root, np.zeros(len(names.offsets) - 1, np.int32))
    progress_log, previous, length = ProgressLog("Checked the arrays of", len(listed)), "", 0
    for row in range(len(listed)):
        path = os.path.join(root, listed.name(row))
        if path != previous:  # an image's captions usually follow one another
            try:
                length, width = read_vectors(path, path, width).shape
            except InputError as error:
                raise InputError(f"{_locate(texts, listed.name(row))}: {error.problem}", error.cure) from None
        listed.lengths[row], previous = length, path
        progress_log.add(1)
    return VectorSide(listed, np.concatenate([[0], np.cumsum(listed.lengths, dtype=np.int64)]), width)
