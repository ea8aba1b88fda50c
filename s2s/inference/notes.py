"""Logs the warnings about input lines, with a limit so that a large file cannot flood the log."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager

from s2s.files.logs import log_quoting
from s2s.text.notes import LEFT_EMPTY, Note, Topic

logger = logging.getLogger("s2s.inference")

MAX_LOGGED = 5  # lines of each topic; the others are counted


class NoteLog(AbstractContextManager["NoteLog"]):
    """A context manager for one input. It logs the first lines of each topic at once, and the totals on exit."""

    def __init__(self, by_word: bool = False, place_of: Callable[[int], str] = "line {}".format) -> None:
        self.place_of, self.unit = place_of, "word" if by_word else "line"
        self.counts = Counter[Topic]()

    def add(self, number: int, notes: list[Note]) -> None:
        for topic in dict.fromkeys(note.topic for note in notes):
            self.counts[topic] += 1
            if self.counts[topic] > MAX_LOGGED:
                continue
            text = ", and ".join(note.text for note in notes if note.topic == topic)
            cure = f"; {topic.cure}" if topic.cure else ""
            level = logging.ERROR if topic == LEFT_EMPTY else logging.WARNING
            place = f"A word on {self.place_of(number)}" if self.unit == "word" else f"Line {number}"
            log_quoting(logger, level, f"{place} {topic.of_one}{cure}", f"{place} {text}{cure}")

    def __exit__(self, *_: object) -> None:
        for topic, count in self.counts.items():
            if count > MAX_LOGGED and topic != LEFT_EMPTY:
                logger.warning("%d %ss %s; the first %d are shown", count, self.unit, topic.of_many, MAX_LOGGED)
        if count := self.counts[LEFT_EMPTY]:
            logger.error("%d %s left empty", count, f"{self.unit} was" if count == 1 else f"{self.unit}s were")
