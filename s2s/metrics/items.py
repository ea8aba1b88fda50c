"""The one rule for what counts as an item of a test or validation set.

In a lexicon, rows with one source are variants: they make one item, for which any of their references is right.
In running text, each row is an item with its own references. Running text shows itself by a few rows that repeat
far more often than the others.
"""

import contextlib
import json
import logging
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from s2s.errors import WriteError

logger = logging.getLogger("s2s.data")

_REPEATS = 0.05  # a fraction of the rows; a lexicon may have a few by accident
_COMMONEST_WORD = 0.002  # a fraction of the rows; in any language's text, the commonest word has more

_COUNT_OCCURRENCES = """
SELECT times, count(*) FROM (SELECT count(*) AS times FROM rows WHERE source IS NOT NULL GROUP BY source, refs)
GROUP BY times
"""

_FIND_VARIANTS = """
INSERT INTO variants
SELECT source, group_concat(DISTINCT refs) FROM rows WHERE source IS NOT NULL
GROUP BY source HAVING count(DISTINCT refs) > 1
"""

# A source counts as often as its commonest row occurs. Rows with different outputs, as from sampling, stay apart.
_FIND_ABSORBED = """
INSERT INTO absorbed
SELECT number FROM (
    SELECT number, row_number() OVER (PARTITION BY source, outputs, occurrence ORDER BY number) AS place FROM (
        SELECT *, row_number() OVER (PARTITION BY source, outputs, refs ORDER BY number) AS occurrence
        FROM rows JOIN variants USING (source)
    )
) WHERE place > 1
"""

_SELECT_ROWS = """
SELECT number, coalesce(all_refs, refs), outputs, number NOT IN absorbed, source
FROM rows LEFT JOIN variants USING (source) WHERE number % ? = 0 ORDER BY number
"""


def is_running_text(occurrences: Mapping[int, int], needs_a_common_word: bool = True) -> bool:
    """Returns whether some rows are running text. `occurrences` says how many occur once, twice and so on.

    A lexicon that was joined from several lists has repeats too, but none of its rows stands out by them.
    """
    distinct, rows = sum(occurrences.values()), sum(times * count for times, count in occurrences.items())
    usual = max(occurrences, key=lambda times: (occurrences[times], -times))
    least = max(min(2 * usual, rows / 10), usual, _COMMONEST_WORD * rows)  # in a tiny set, one repeat stands out
    has_a_common_word = max(occurrences) > least
    return rows - distinct > _REPEATS * rows and (has_a_common_word or not needs_a_common_word)


class SetItem(NamedTuple):
    row: int  # from 0
    references: list[str]  # all that count as right
    outputs: list[str]
    counts: bool  # whether it is scored: not if an earlier row stands for it, or it has no reference and no output
    source: str = ""  # if it is known
    nbest: Sequence[Sequence[str]] = ()  # for each output: itself, and then its alternatives


class SetRow(NamedTuple):
    source: Sequence[str]  # with its tags and factors; empty if it is not known
    references: Sequence[str]
    outputs: Sequence[str] = ()  # each may be an n-best list, with a line break between its entries


class Items:
    """The items of a set. Its rows are kept in a temporary database, so memory does not grow with their number."""

    def __init__(self, database: sqlite3.Connection, rows: Iterable[SetRow]) -> None:
        self.database = database
        database.executescript(
            "CREATE TABLE rows (number INTEGER PRIMARY KEY, source, refs, outputs);"
            "CREATE TABLE variants (source PRIMARY KEY, all_refs);"
            "CREATE TABLE absorbed (number INTEGER PRIMARY KEY);"
        )
        stored = (
            (number, json.dumps(source) if source else None, json.dumps(references), json.dumps(outputs))
            for number, (source, references, outputs) in enumerate(rows)
        )
        self.rows = database.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", stored).rowcount
        self._merge_variants()

    def _merge_variants(self) -> None:
        if not self.database.execute(_FIND_VARIANTS).rowcount:
            return
        occurrences = dict(self.database.execute(_COUNT_OCCURRENCES).fetchall())
        if is_running_text(occurrences):
            repeats = sum((times - 1) * count for times, count in occurrences.items())
            self.database.execute("DELETE FROM variants")
            logger.info("%d of %d rows repeat an earlier one, as in running text: each is scored", repeats, self.rows)
        elif absorbed := self.database.execute(_FIND_ABSORBED).rowcount:
            counts = self.rows, self.rows - absorbed
            logger.info("Rows with one source share their references: scoring %d of them as %d", *counts)

    def every(self, step: int = 1) -> Iterator[SetItem]:
        """Yields the item of every `step`-th row, from the first. Blank references are dropped unless all are blank."""
        for row, references, outputs, is_first, source in self.database.execute(_SELECT_ROWS, [step]):
            texts = list(dict.fromkeys(text for refs in json.loads(f"[{references}]") for text in refs if text))
            nbest = [output.split("\n") for output in json.loads(outputs)]
            written = [entries[0] for entries in nbest]
            counts = bool(is_first) and any([*texts, *written])
            yield SetItem(row, texts or [""], written, counts, json.loads(source)[0] if source else "", nbest)


@contextlib.contextmanager
def items_of(rows: Iterable[SetRow]) -> Iterator[Items]:
    try:
        with contextlib.closing(sqlite3.connect("")) as database:
            yield Items(database, rows)
    except sqlite3.OperationalError as error:
        raise WriteError("a temporary file in TMPDIR", OSError(str(error))) from None
