"""Detects misaligned lines in a parallel corpus, from their lengths alone."""

import logging
from collections.abc import Sequence

import numpy as np

logger = logging.getLogger("s2s.data")

_SHIFTS = (1, -1, 2, -2, 3, -3, 4, -4, 5, -5)
_MIN_LINES = 20
_MIN_EVIDENCE = 4.5  # standard errors
_MAX_MISFIT = 0.7  # shifting must reduce the length differences to this fraction
WINDOW = 200_000  # pairs of a long corpus that are checked together


def _shifted_run(source: np.ndarray, target: np.ndarray, shift: int) -> tuple[int, int, float] | None:
    """Returns the start, end and z-score of the run of lines that gains most from `shift`, if that is significant."""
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
    """Returns the start of the earliest run of pairs whose lengths match much better when shifted by a few lines."""
    if len(source_lengths) < _MIN_LINES:
        return None
    source, target = (np.log1p(lengths, dtype=np.float32) for lengths in (source_lengths, target_lengths))
    source, target = source - source.mean(), target - target.mean()
    found = sorted(filter(None, (_shifted_run(source, target, shift) for shift in _SHIFTS)), key=lambda run: -run[2])
    if not found:
        return None
    # A wrong shift can fit part of a misaligned run a little better than none; only separate runs count.
    start, end, _ = found[0]
    return min([start] + [run[0] for run in found if run[0] < start and run[1] < (start + end) / 2])


Numbers = Sequence[int] | np.ndarray


def warn_of_misalignment(name: str, lines: Numbers, source_lengths: Numbers, target_lengths: Numbers) -> bool:
    """Logs a warning if the sides seem misaligned, and returns whether it did."""
    index = find_misalignment(np.asarray(source_lengths), np.asarray(target_lengths))
    if index is not None:
        logger.warning(
            "%s: the lengths suggest that the two sides slip out of step near line %d; "
            "look there for a missing or an extra line",
            name,
            lines[index],
        )
    return index is not None


class MisalignmentWatch:
    """Warns of the first misalignment in a corpus that is read chunk by chunk."""

    def __init__(self, name: str) -> None:
        self.name, self.warned = name, False
        self.parts: list[np.ndarray] = []

    def add(self, lines: np.ndarray, lengths: np.ndarray) -> None:
        self.parts.append(np.vstack([lines, lengths]))  # (3, lines)
        if sum(part.shape[1] for part in self.parts) >= WINDOW:
            self.check()

    def check(self) -> None:
        if self.parts and not self.warned:
            self.warned = warn_of_misalignment(self.name, *np.hstack(self.parts))
        self.parts = []
