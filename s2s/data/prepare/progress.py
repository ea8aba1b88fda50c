"""Logs the progress of a long pass over a corpus."""

import logging
import time

logger = logging.getLogger("s2s.data")

INTERVAL = 5.0  # seconds


class ProgressLog:
    def __init__(self, verb: str, total: int | None = None) -> None:
        self.verb, self.total, self.done = verb, total, 0
        self.started = self.logged = time.perf_counter()

    def add(self, pairs: int) -> None:
        self.done += pairs
        now = time.perf_counter()
        if now - self.logged < INTERVAL or not self.done:
            return
        self.logged, rate = now, self.done / (now - self.started)
        rest = f" ({self.done / self.total:.0%}, {(self.total - self.done) / rate:,.0f} s left)" if self.total else ""
        logger.info("%s %s pairs, %s a second%s", self.verb, f"{self.done:,}", f"{rate:,.0f}", rest)
