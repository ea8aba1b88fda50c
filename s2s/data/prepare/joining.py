"""Joins several prepared folders into one corpus."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from s2s.config.options import require
from s2s.data.arrays import GrowingArray, blocks
from s2s.data.corpus import Corpus, Side
from s2s.data.prepare.build import TrainingData
from s2s.data.prepare.folder import load_prepared
from s2s.data.spool import spool_file


def _joined_array(arrays: Sequence[np.ndarray], shifts: Iterable[int | np.ndarray]) -> np.ndarray:
    """Concatenates the arrays in a temporary file, adding its shift to each."""
    with spool_file(None) as file:
        joined = GrowingArray(file, arrays[0].dtype.type, *arrays[0].shape[1:])
        for array, shift in zip(arrays, shifts, strict=True):
            for block in blocks(array):
                joined.append(block + shift)
        return joined.finish()


def _joined_side(sides: Sequence[Side]) -> Side:
    starts = np.cumsum([0, *(len(side.ids) for side in sides[:-1])]).tolist()
    ids = _joined_array([side.ids for side in sides], [0] * len(sides))
    offsets = _joined_array([sides[0].offsets, *(side.offsets[1:] for side in sides[1:])], starts)
    unknown = [side.unknown for side in sides if side.unknown is not None]
    if len(unknown) < len(sides):
        return Side(ids, offsets)
    return Side(ids, offsets, _joined_array(unknown, [np.array([start, 0]) for start in starts]))


def load_together(folders: Sequence[str]) -> TrainingData:
    parts = [load_prepared(Path(folder)) for folder in folders]
    if len(parts) == 1:
        return parts[0]
    codec = parts[0].codec
    for folder, part in zip(folders, parts, strict=True):
        require(
            (part.codec.config, part.codec.files()) == (codec.config, codec.files()),
            f"--prepared-data {folder} has other vocabularies or text handling than {folders[0]}",
            f"prepare it with --vocab-from {folders[0]}",
        )
    corpora = [part.corpus for part in parts]
    features = [corpus.features for corpus in corpora if corpus.features]
    corpus = Corpus(
        _joined_side([corpus.text_source for corpus in corpora]),
        _joined_side([corpus.target for corpus in corpora]),
        _joined_side(features) if features else None,
    )
    digests = {
        name: hashlib.sha256(" ".join(part.digests[name] for part in parts).encode()).hexdigest()
        for name in ("source", "target", "factors")
    }
    dropped = Counter[str]()
    for part in parts:
        dropped.update(part.dropped)
    longest_source, longest_target = (max(part.max_seq_len[side] for part in parts) for side in (0, 1))
    limits = longest_source, longest_target
    return TrainingData(corpus, codec, digests, dict(dropped), limits, sizes=tuple(map(len, corpora)))
