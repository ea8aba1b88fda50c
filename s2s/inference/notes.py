"""What a user must be told about a line, and a log of it that a large file cannot flood."""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, Self

logger = logging.getLogger("s2s.inference")

MAX_LOGGED = 5  # lines of each topic; the others are counted


class Topic(NamedTuple):
    summary: str  # completes "12 lines ..."
    cure: str = ""  # for the log only, since it may name a flag
    level: int = logging.WARNING
    most_logged: int = MAX_LOGGED


UNKNOWN = Topic("hold tokens that the model lacks")
UNKNOWN_TAGS = Topic("have tags that the model lacks")
NO_TAGS = Topic("have no features")
UNUSED_TAGS = Topic("have features, which the model does not take")
MENDED = Topic("hold capitals or invisible characters that the model lacks, and were read without them")
TABS = Topic("hold a tab", "give one column of a table, or --allow-tabs")
LINE_BREAKS = Topic("hold a line break", "give each line a JSON object of its own")
SPLIT = Topic("were split into pieces", "see --max-input-len")
SENTENCES = Topic("look like several sentences", "give --split-sentences", most_logged=1)
CUT_SHORT = Topic("reached the output's length limit", "check the output, or raise --max-output-length")
LEFT_EMPTY = Topic("were left empty", level=logging.ERROR)
PARTLY_SCORED = Topic("were cut to --max-seq-len")
BLANK_SIDE = Topic("have a blank side")


class Note(NamedTuple):
    topic: Topic
    text: str  # completes "Line 3 ..."


SEVERAL_SENTENCES = Note(SENTENCES, "looks like several sentences, and the model learnt from single ones")


def as_warnings(notes: Iterable[Note]) -> tuple[str, ...]:
    """For a result, which has a field of its own for an error."""
    return tuple(f"The line {note.text}." for note in notes if note.topic.level == logging.WARNING)


class NoteLog:
    """A context for one input. It logs each topic's first lines at once, and the totals at its end."""

    def __init__(self) -> None:
        self.counts = Counter[Topic]()

    def add(self, number: int, notes: list[Note]) -> None:
        for topic in dict.fromkeys(note.topic for note in notes):
            self.counts[topic] += 1
            if self.counts[topic] > topic.most_logged:
                continue
            text = ", and ".join(note.text for note in notes if note.topic == topic)
            logger.log(topic.level, "Line %d %s%s", number, text, f"; {topic.cure}" if topic.cure else "")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for topic, count in self.counts.items():
            if count > topic.most_logged > 1:
                logger.log(topic.level, "%d lines %s; the first %d are shown", count, topic.summary, MAX_LOGGED)
