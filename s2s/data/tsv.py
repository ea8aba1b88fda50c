"""Finds the source, the target and any features among the columns of a TSV file."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from s2s.config.data import TableConfig
from s2s.config.kinds import shown
from s2s.data.reader import display_name
from s2s.data.tsv_cells import read_rows
from s2s.errors import InputError
from s2s.files.logs import log_quoting
from s2s.text.characters import is_blank

logger = logging.getLogger("s2s.data")

_HEADINGS = re.compile(
    r"((source|target|src|trg|tgt|input|output)([ _-]?(text|sentence|word|language))?|text|sentence|translation"
    r"|reference|original|word|spelling|graphemes?|phonemes?|phones|pronunciation|transcription|ipa|lemma|form"
    r"|english|german|french|spanish|italian|dutch|russian|chinese|japanese|en|de|fr|es|it|nl|ru|zh|ja)",
    re.IGNORECASE,
)


_SOURCE_HEADING = re.compile(r"\s*(source|src|input)", re.IGNORECASE)
_TARGET_HEADING = re.compile(r"\s*(target|trg|tgt|output)", re.IGNORECASE)

_FEATURES_HEADING = re.compile(r"\s*(features?|feats|tags?|msd|morph\w*|labels?|analysis)\s*", re.IGNORECASE)

Columns = tuple[int, int]  # from 0


class Row(NamedTuple):
    line: int
    source: str
    target: str
    features: str = ""


def _flag_for(source: int, target: int) -> str:
    names = ({source: "source", target: "target"}.get(k, "skip") for k in range(max(source, target) + 1))
    return "--columns " + ",".join(names)


def _require_tab(cells: list[str], where: str) -> None:
    if len(cells) == 1:
        others = {";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}
        hint = next((f" (are they separated by {word}?)" for mark, word in others.items() if mark in cells[0]), "")
        raise InputError(f"{where}: no tab between source and target{hint}", "save the file as tab-separated text")


def named_cells(cells: list[str], names: tuple[str, ...], where: str) -> tuple[str, str, str]:
    """The source, the target and the features."""
    if not all(map(is_blank, cells[len(names) :])):
        raise InputError(f"{where}: more than the {len(names)} columns of --columns", "add a skip for each other one")
    by_name = dict(zip(names, cells, strict=False))
    return by_name.get("source", ""), by_name.get("target", ""), by_name.get("features", "")


class _FilledCells:
    """Without --columns, a row's two cells with text are its pair. This watches which columns they come from."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.rows = 0
        self.counts = Counter[Columns]()
        self.first_lines: dict[Columns, int] = {}

    def take(self, cells: list[str], filled: list[int], number: int) -> tuple[str, str]:
        self.rows += 1
        if len(filled) > 2:
            raise InputError(
                f"{self.name}, line {number}: {len(filled)} columns, not 2",
                "say which is which, as in --columns source,target,skip or source,target,features",
            )
        if len(filled) == 1:
            return ("", cells[filled[0]]) if filled[0] else (cells[0], "")
        source, target = filled
        self.counts[source, target] += 1
        self.first_lines.setdefault((source, target), number)
        return cells[source], cells[target]

    def check(self, header: Columns | None) -> None:
        """An empty column may be one that should have held a side. A header row settles that."""
        if not self.counts:
            return
        ((usual, count),) = self.counts.most_common(1)
        source, target = usual
        if usual != header and target > source + 1 and 2 * count > self.rows:
            raise InputError(
                f"{self.name}: column {source + 2} is empty, and column {target + 1} would be taken for the target",
                f"fill it in, or give {_flag_for(*usual)} if that is right",
            )
        if usual != header and usual != (0, 1):
            logger.warning(
                "%s: column %d is read as the source and column %d as the target, since the others are empty; "
                "%s confirms that",
                *(self.name, source + 1, target + 1, _flag_for(*usual)),
            )
        if odd := [line for columns, line in self.first_lines.items() if columns != usual]:
            logger.warning(
                "%s: some rows have their text in other columns than the rest (the first is line %d); "
                "check them, or give --columns",
                *(self.name, min(odd)),
            )


class _FeatureCells:
    """Watches for rows without features."""

    def __init__(self) -> None:
        self.filled = 0
        self.empty = 0
        self.first_empty = 0

    def add(self, row: Row) -> None:
        if row.features.strip():
            self.filled += 1
        else:
            self.empty += 1
            self.first_empty = self.first_empty or row.line

    def check(self, name: str, columns: tuple[str, ...]) -> None:
        if self.empty and not self.filled:
            raise InputError(
                f"{name}: column {columns.index('features') + 1} should hold the features, and is empty throughout",
                "fill it in, or give --columns source,target if there are none",
            )
        if self.empty:
            logger.warning("%s: %d rows have no features (the first is line %d)", name, self.empty, self.first_empty)


def _is_header(first: str, second: str, features: str, header: str) -> bool:
    if header != "auto":
        return header == "yes"
    if not is_blank(features):  # `word` and `form` may well be a lemma and its form
        return bool(_FEATURES_HEADING.fullmatch(features))
    return len({cell.strip().lower() for cell in (first, second) if _HEADINGS.fullmatch(cell.strip())}) == 2


def _is_target_first(first: str, second: str) -> bool:
    says_so = _TARGET_HEADING.match(first) or _SOURCE_HEADING.match(second)
    return bool(says_so) and not (_SOURCE_HEADING.match(first) or _TARGET_HEADING.match(second))


def _log_header(where: str, source: str, target: str, option: str) -> None:
    skipped = f"{where}: skipped as a header row"
    cells = f"with {shown(source)} as the source and {shown(target)} as the target"
    cure = "--pairs-header no keeps the row, and --columns sets the order"
    level = logging.WARNING if option == "auto" else logging.INFO
    log_quoting(logger, level, f"{skipped}; {cure}", f"{skipped}, {cells}; {cure}")


def read_tsv(path: str, encoding: str, config: TableConfig) -> Iterator[Row]:
    """Each row that is not blank."""
    name = display_name(path)
    unnamed = _FilledCells(name)
    tagged = _FeatureCells()
    header: Columns | None = None
    is_first, target_first = True, False
    for number, cells in read_rows(path, encoding, config.pairs_quoting):
        filled = [k for k, cell in enumerate(cells) if not is_blank(cell)]
        if not filled:
            continue
        where = f"{name}, line {number}"
        _require_tab(cells, where)
        if config.columns:
            source, target, features = named_cells(cells, config.columns, where)
        else:
            source, target = unnamed.take(cells, filled, number)
            features = ""
        if target_first:
            source, target = target, source
        if is_first and not (is_blank(source) or is_blank(target)):  # a title above the header fills only one cell
            is_first = False
            if _is_header(source, target, features, config.pairs_header):
                header = filled[0], filled[-1]
                target_first = not config.columns and _is_target_first(source, target)
                _log_header(where, *((target, source) if target_first else (source, target)), config.pairs_header)
                continue
            if config.pairs_header == "auto":
                first, cure = f"{where} is the first pair", "if it is a header, give --pairs-header yes"
                log_quoting(
                    logger,
                    logging.INFO,
                    f"{first}; {cure}",
                    f"{first}, {shown(source)} and {shown(target)}; {cure}",
                    brief=True,
                )
        row = Row(number, source, target, features)
        tagged.add(row)
        yield row
    unnamed.check(header)
    if "features" in config.columns:
        tagged.check(name, config.columns)
