"""Holds out a part of the training text for validation."""

import hashlib
import itertools
import logging

import numpy as np

from s2s.config.options import require
from s2s.data.parallel import Pair
from s2s.data.prepare.cleaning import CleanText

logger = logging.getLogger("s2s.data")

_NEVER = 2**63 - 1  # the rank of a pair with an empty side


def _ranks(cleaned: CleanText, seed: int, by_row: bool) -> np.ndarray:
    """Returns a random number for each pair. Unless `by_row`, it depends only on the source and the seed."""
    key, rows = str(seed).encode(), itertools.count()

    def rank(source: bytes, target: bytes) -> int:
        if not (source and target):
            return _NEVER
        return int.from_bytes(
            hashlib.blake2b(b"%d" % next(rows) if by_row else source, digest_size=7, key=key).digest()
        )

    by_chunk = (map(rank, chunk[0].split(b"\n")[:-1], chunk[1].split(b"\n")) for chunk in cleaned)
    return np.concatenate([np.fromiter(ranks, np.int64) for ranks in by_chunk])


def hold_out(cleaned: CleanText, size: float, seed: int, by_row: bool = False) -> list[Pair]:
    """Removes and returns `size` pairs, a count or a fraction. Unless `by_row`, pairs of one source stay together."""
    wanted = max(1, round(size * cleaned.usable)) if size < 1 else int(size)
    ranks = _ranks(cleaned, seed, by_row)
    last = min(wanted, cleaned.usable) - 1
    held = ranks <= np.partition(ranks, last)[last]
    count = int(held.sum())
    reason = ", since those with one source stay together" if wanted < cleaned.usable else ""
    require(
        count < cleaned.usable,
        f"--validation-split {size} would hold out all {cleaned.usable} pairs{reason}",
        "lower it, or give a validation set",
    )
    logger.log(
        logging.WARNING if 2 * count > cleaned.usable else logging.INFO,
        "Holding out %d of %d pairs for validation",
        *(count, cleaned.usable),
    )
    pairs = []
    for number, (source, target, *others) in enumerate(cleaned.remove(held), 1):
        if cleaned.has_features:
            pairs.append(Pair(number, source, target, features=others[0]))
        else:
            pairs.append(Pair(number, source, target, tuple(others)))
    return pairs
