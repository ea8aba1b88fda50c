"""The clock of a run: how much of --max-seconds is left, and how long training will take."""

import logging
import math
import time
from dataclasses import dataclass

from s2s.files.logs import BRIEF

logger = logging.getLogger("s2s.training")

_SECONDS_TO_EXIT = 1.0
_FINISHING_SHARE, _MOST_FINISHING_SECONDS = 0.08, 60.0
_FEWEST_USEFUL_UPDATES = 100
SECONDS_BEFORE_ESTIMATE = 3.0  # of training; the first updates are slower than the rest


@dataclass(frozen=True)
class Budget:
    """The time for a whole run, from reading its data to its report. Without --max-seconds it is infinite."""

    seconds: float
    started: float  # when this command began, by `time.perf_counter`
    used_before: float = 0.0  # by earlier commands

    @property
    def is_limited(self) -> bool:
        return self.seconds < math.inf

    @property
    def for_finishing(self) -> float:
        """These seconds are kept for the last checkpoint, the calibration and the report."""
        return _SECONDS_TO_EXIT + min(_FINISHING_SHARE * self.seconds, _MOST_FINISHING_SECONDS)

    def used(self) -> float:
        return self.used_before + time.perf_counter() - self.started

    def left(self) -> float:
        return self.seconds - self.used() - _SECONDS_TO_EXIT

    def log_estimate(self, seconds: float) -> None:
        """Says how much longer the run will take, given the time that its whole schedule still needs."""
        seconds = max(1.0, min(seconds, self.left()))
        if seconds < 90:
            text = f"{5 * math.ceil(seconds / 5)} seconds"
        else:
            text = f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:.1f} hours"
        logger.info("Training will take about %s more.", text, extra=BRIEF)

    def warn_if_too_small(self, updates: int, planned: int) -> None:
        if self.is_limited and updates < min(planned, _FEWEST_USEFUL_UPDATES):
            message = "--max-seconds %g is too small to learn in: it gave %d of %d updates; raise it or drop it"
            logger.warning(message, self.seconds, updates, planned)
