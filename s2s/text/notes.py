"""Warnings and errors about individual input lines."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from s2s.text.tokenizers import SPACE, CharTokenizer

MAX_NAMED = 5  # tokens in a message


class Refusal(ValueError):
    """An error for a file or a line that cannot be used. Its arguments are the problem and how to fix it."""

    def __str__(self) -> str:
        return "; ".join(self.args)


class Topic(NamedTuple):
    """A kind of warning. Its texts never quote the input, so they may go into a log file."""

    of_one: str  # completes "Line 3 ..."
    of_many: str  # completes "12 lines ..."
    cure: str = ""  # how to fix it; for the log only, since it may name a flag


UNKNOWN = Topic("holds tokens that the model lacks", "hold tokens that the model lacks")
UNKNOWN_TAGS = Topic("has tags that the model lacks", "have tags that the model lacks")
UNUSED_TAGS = Topic("has features, which the model does not take", "have features, which the model does not take")
MENDED = Topic("is read in a spelling that the model knows", "were read in a spelling that the model knows")
SKIPPED = Topic("is read without what the model lacks", "were read without what the model lacks")
KEPT = Topic("keeps words that the model cannot read", "keep words that the model cannot read")
TABS = Topic("holds a tab, which is read as a space", "hold a tab", "give one column of a table, or --allow-tabs")
LINE_BREAKS = Topic(
    "holds a line break, which is read as a space", "hold a line break", "give each line a JSON object of its own"
)
SPLIT = Topic("is split into pieces", "were split into pieces", "see --max-input-len")
CUT_SHORT = Topic(
    "reached the output's length limit",
    "reached the output's length limit",
    "check the output, or raise --max-output-length",
)
LEFT_EMPTY = Topic("is left empty", "were left empty")
PARTLY_SCORED = Topic("is cut to --max-seq-len, so its score is that of a part", "were cut to --max-seq-len")
NOT_SCORED = Topic("cannot be read, and gets the worst score", "cannot be read")
BLANK_SIDE = Topic("has a blank side, and gets the worst score", "have a blank side")


class Note(NamedTuple):
    topic: Topic
    detail: str = ""  # replaces the topic's generic text; it may quote the line

    @property
    def text(self) -> str:
        return self.detail or self.topic.of_one


def as_warnings(notes: Iterable[Note]) -> tuple[str, ...]:
    return tuple(f"The line {note.text}." for note in notes)


def _display_token(token: str) -> str:
    if token == SPACE:
        return "a space"
    if len(token) == 1:
        character = CharTokenizer().spell(token)
        return f"{character!r} (U+{ord(character):04X})"
    return repr(token) if len(token) < 60 else repr(token[:55]) + "..."


def listing(tokens: Sequence[str]) -> str:
    """Formats the first few tokens for a message, and says how many more there are."""
    named = ", ".join(map(_display_token, tokens[:MAX_NAMED]))
    return named if len(tokens) <= MAX_NAMED else f"{named} and {len(tokens) - MAX_NAMED} more"


def split_note(tokens: int, longest: int, pieces: int) -> Note:
    return Note(SPLIT, f"has {tokens} tokens in a row, more than {longest}, so they are split into {pieces} pieces")


def limit_note(finished: bool) -> Note:
    """Returns the warning for an output that the length limit has affected."""
    if finished:
        return Note(CUT_SHORT, "may have an incomplete output: a likelier one was cut off at the length limit")
    return Note(CUT_SHORT, "has an output that is cut short at the length limit")
