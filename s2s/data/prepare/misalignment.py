"""Finds where the two sides of a corpus fall out of step, from their lengths alone."""

import logging
from collections.abc import Sequence

import numpy as np

logger = logging.getLogger("s2s.data")

_SHIFTS = (1, -1, 2, -2, 3, -3, 4, -4, 5, -5)
_MIN_LINES = 20
_MIN_EVIDENCE = 4.5  # standard errors
_MAX_MISFIT = 0.7  # shifted, the lengths must fit this much better
WINDOW = 200_000  # pairs of a long corpus that are judged together


def _stretch(source: np.ndarray, target: np.ndarray, shift: int) -> tuple[int, int, float] | None:
    """The run of lines whose lengths fit best when the target is moved by `shift`, if it is beyond chance."""
    misfit = np.abs(source - target)
    shifted = np.abs(source - np.roll(target, -shift))
    gain = misfit - shifted
    totals = np.concatenate([[0], np.cumsum(gain, dtype=np.float64)])
    end = int(np.argmax(totals - np.minimum.accumulate(totals)))
    if end < _MIN_LINES:
        return None
    start = end - int(np.argmin(totals[end::-1]))
    run = slice(start, end)
    if end - start < _MIN_LINES or shifted[run].sum() > _MAX_MISFIT * misfit[run].sum():
        return None
    # Neighbouring gains share a line, so they are not independent; the whole corpus bounds their spread below.
    spread = max(float(gain[run].std()), float(gain.std()) * 0.75)
    evidence = float(totals[end] - totals[start]) / (spread * (end - start) ** 0.5 + 1e-9)
    return (start, end, evidence) if evidence > _MIN_EVIDENCE else None


def find_misalignment(source_lengths: np.ndarray, target_lengths: np.ndarray) -> int | None:
    """The index of the first pair of the earliest run that fits much better a few lines off."""
    if len(source_lengths) < _MIN_LINES:
        return None
    source, target = (np.log1p(lengths, dtype=np.float32) for lengths in (source_lengths, target_lengths))
    source, target = source - source.mean(), target - target.mean()
    found = sorted(filter(None, (_stretch(source, target, shift) for shift in _SHIFTS)), key=lambda run: -run[2])
    if not found:
        return None
    # A wrong shift can fit part of a slipped run a little better than none; only separate runs count.
    start, end, _ = found[0]
    return min([start] + [run[0] for run in found if run[0] < start and run[1] < (start + end) / 2])


Numbers = Sequence[int] | np.ndarray


def warn_of_misalignment(name: str, lines: Numbers, source_lengths: Numbers, target_lengths: Numbers) -> bool:
    """Returns whether there is one."""
    slip = find_misalignment(np.asarray(source_lengths), np.asarray(target_lengths))
    if slip is not None:
        logger.warning(
            "%s: the lengths suggest that the two sides slip out of step near line %d; "
            "look there for a missing or an extra line",
            name,
            lines[slip],
        )
    return slip is not None


class MisalignmentWatch:
    """Warns of the first slip in a corpus that streams by."""

    def __init__(self, name: str) -> None:
        self.name, self.warned = name, False
        self.parts: list[np.ndarray] = []

    def add(self, lines: np.ndarray, lengths: np.ndarray) -> None:
        """`lengths` is (2, lines)."""
        self.parts.append(np.vstack([lines, lengths]))
        if sum(part.shape[1] for part in self.parts) >= WINDOW:
            self.check()

    def check(self) -> None:
        """Judge what has come since the last check."""
        if self.parts and not self.warned:
            self.warned = warn_of_misalignment(self.name, *np.hstack(self.parts))
        self.parts = []
