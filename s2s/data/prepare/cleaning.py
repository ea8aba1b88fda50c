"""The first pass over training text, which checks, cleans and hashes the pairs, and stores them in chunks."""

import hashlib
import io
import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, NamedTuple

import numpy as np

from s2s.config.data import Columns, ParallelFiles, TextConfig
from s2s.config.options import require
from s2s.data.formats.table import Table
from s2s.data.parallel import Pair, check_factors, open_table, read_together
from s2s.data.prepare.misalignment import MisalignmentWatch
from s2s.data.prepare.progress import ProgressLog
from s2s.data.text import SOURCE, TARGET, require_few_tags, split_tags
from s2s.errors import InputError
from s2s.helpers.pool import HelperPool
from s2s.text.characters import is_blank, normalize

logger = logging.getLogger("s2s.data")

CHUNK_CHARS = 1 << 20
_STEP = 64  # rows between checks of a chunk's size

Chunk = list[bytes]  # source, target, and each factor or else the tags: cleaned lines in UTF-8, each ending in LF


class _RawChunk(NamedTuple):
    lines: np.ndarray  # the rows' line numbers
    columns: list[str]  # as in a `Chunk`, with LF between the rows


class _CleanChunk(NamedTuple):
    chunk: Chunk
    factors: bytes  # in the form that is hashed for the digest
    lines: np.ndarray
    lengths: np.ndarray  # (2, pairs), in characters
    blank: int  # pairs left out, with nothing on either side


def _in_columns(rows: Iterator[tuple[str, ...]]) -> Iterator[tuple[int, list[str]]]:
    """Yields each chunk's row count and columns. The rows before an `InputError` are yielded before it is raised."""
    failure, more = None, True
    while more:
        parts, count, size = [], 0, 0
        while more and size < CHUNK_CHARS:
            some: list[tuple[str, ...]] = []
            try:
                some.extend(itertools.islice(rows, _STEP))
            except InputError as error:
                failure = error
            if some:
                parts.append(["\n".join(column) for column in zip(*some, strict=True)])
                count, size = count + len(some), size + sum(map(len, parts[-1]))
            more = len(some) == _STEP
        if count:
            yield count, ["\n".join(column) for column in zip(*parts, strict=True)]
    if failure:
        raise failure


def _read_sides(files: ParallelFiles) -> Iterator[_RawChunk]:
    line = 1
    for count, columns in _in_columns(read_together(files)):
        yield _RawChunk(np.arange(line, line + count), columns)
        line += count


def _read_table(table: Table) -> Iterator[_RawChunk]:
    """Yields the table's chunks, with one pair for each target of a row."""
    width = 4 if table.has_features else 3
    cells = (
        (str(line), source.replace("\n", " "), target.replace("\n", " "), features.replace("\n", " "))[:width]
        for line, source, targets, features in table
        for target in targets
    )
    for _, (lines, *columns) in _in_columns(cells):
        yield _RawChunk(np.array(lines.split(), np.int64), columns)


def _joined(lines: Sequence[str]) -> bytes:
    return "\n".join([*lines, ""]).encode()


@dataclass(frozen=True)
class _Cleaner:
    text: TextConfig
    files: ParallelFiles
    has_features: bool

    def __call__(self, raw: _RawChunk) -> _CleanChunk:
        forms = self.text.unicode_normalization
        columns = []
        for index, column in enumerate(raw.columns):
            if index == SOURCE and self.files.names_arrays:
                columns.append(["" if is_blank(name) else name.strip() for name in column.split("\n")])
                continue
            form = forms[TARGET if index == TARGET else SOURCE]
            cased = column.lower() if index <= TARGET and self.text.lowercases(index) else column
            keep_no_break = self.text.keeps_no_break(index)
            columns.append([normalize(line, form, keep_no_break) for line in cased.split("\n")])
        if self.has_features:
            columns[2] = list(map(self._tags, raw.lines, columns[2]))
        if self.files.factors:
            self._check_factors(raw.lines, columns[SOURCE], columns[2:])
        lengths = np.array([list(map(len, column)) for column in columns[:2]], np.int32)
        filled = lengths.max(0) > 0
        if not filled.all():
            columns = [list(itertools.compress(column, filled)) for column in columns]
        count = len(columns[SOURCE])
        factors = _joined(list(map("\t".join, zip(*columns[2:], strict=True)))) or b"\n" * count
        return _CleanChunk(
            list(map(_joined, columns)), factors, raw.lines[filled], lengths[:, filled], len(filled) - count
        )

    def _tags(self, line: int, features: str) -> str:
        tags = split_tags(features, self.text)
        require_few_tags(len(tags), f"{self.files.name}, line {line}")
        return " ".join(tags)

    def _check_factors(self, lines: np.ndarray, sources: list[str], factors: list[list[str]]) -> None:
        words = np.array([[line.count(" ") + bool(line) for line in column] for column in (sources, *factors)])
        for row in np.flatnonzero((words != words[0]).any(0)):
            places = [f"{path}, line {lines[row]}" for path in self.files.factors]
            check_factors(sources[row], [column[row] for column in factors], places)


class CleanText:
    """The cleaned pairs that have text on at least one side, stored in `file`. Iterating yields their chunks.

    Later tables follow the first table's columns. The first follows `usual`, the columns of an existing model.
    """

    def __init__(
        self, file: IO[bytes], texts: Sequence[ParallelFiles], text: TextConfig, pool: HelperPool, usual: Columns | None
    ) -> None:
        self.file, self.pool = file, pool
        self.usual = usual
        self.columns = Columns()  # of the first table
        self.pairs = self.blank = self.usable = 0
        self.counts: list[int] = []  # each chunk's number of pairs
        self.sizes: list[list[int]] = []  # each chunk's column sizes, in bytes
        self.owners: list[int] = []  # each chunk's index in `texts`
        self.hashes = {name: hashlib.sha256() for name in ("source", "target", "factors")}
        self.progress_log = ProgressLog("Read")
        for number, files in enumerate(texts):
            before = self.usable
            self._add(files, text, pool)
            self.owners += [number] * (len(self.counts) - len(self.owners))
            require(self.usable > before, f"no pair of {files.name} has text on both sides", "check the files")
            if len(texts) > 1:
                logger.info("%s: %d pairs", files.name, self.usable - before)
        self.digests = {name: digest.hexdigest() for name, digest in self.hashes.items()}

    @property
    def has_features(self) -> bool:
        return "features" in self.columns.roles

    def _open(self, files: ParallelFiles) -> Iterator[_RawChunk]:
        if not files.pairs:
            return _read_sides(files)
        table = open_table(files, self.columns if self.columns.roles else self.usual)
        self.columns = self.columns if self.columns.roles else table.columns
        require(
            table.has_features == self.has_features,
            f"{files.name} and the first training file differ: only one has a column of tags",
            "give both the same columns",
        )
        return _read_table(table)

    def _add(self, files: ParallelFiles, text: TextConfig, pool: HelperPool) -> None:
        misalignment, parts = MisalignmentWatch(files.name), self._open(files)
        for part in pool.map(_Cleaner(text, files, self.has_features), parts):
            for digest, content in zip(self.hashes.values(), (*part.chunk[:2], part.factors), strict=True):
                digest.update(content)
            for column in part.chunk:
                self.file.write(column)
            self.counts.append(len(part.lines))
            self.sizes.append(list(map(len, part.chunk)))
            self.pairs += len(part.lines)
            self.blank += part.blank
            self.usable += int(np.count_nonzero(part.lengths.all(0)))
            if not (files.pairs or files.names_arrays):  # table rows stay aligned; file names' lengths mean nothing
                misalignment.add(part.lines, part.lengths)
            self.progress_log.add(len(part.lines))
        misalignment.check()

    def __iter__(self) -> Iterator[Chunk]:
        self.file.seek(0)
        return (list(map(self.file.read, sizes)) for sizes in self.sizes)

    def rows(self, most: int | None = None) -> list[Pair]:
        """Lists the pairs that have text on both sides. They must have no factors."""
        cells = (zip(*(column.decode().split("\n")[:-1] for column in chunk), strict=True) for chunk in self)
        pairs = (Pair(0, row[0], row[1], features="".join(row[2:])) for row in itertools.chain.from_iterable(cells))
        return list(itertools.islice((pair for pair in pairs if pair.source and pair.target), most))

    @classmethod
    def of_rows(cls, rows: Sequence[tuple[str, str, str]], text: TextConfig, columns: Columns) -> "CleanText":
        """Builds a `CleanText` from (source, target, tags) rows that are already clean."""
        cleaned = cls(io.BytesIO(), [], text, HelperPool(1), columns)
        cleaned.columns = columns
        chunk = [_joined(column) for column in list(zip(*rows, strict=True))[: 2 + cleaned.has_features]]
        cleaned.file.writelines(chunk)
        cleaned.counts, cleaned.sizes, cleaned.owners = [len(rows)], [list(map(len, chunk))], [0]
        cleaned.pairs = cleaned.usable = len(rows)
        return cleaned

    def remove(self, rows: np.ndarray) -> list[list[str]]:
        """Removes the pairs that the mask `rows` marks, and returns their cells. The digests do not change."""
        return list(self._removed(rows))

    def thin_out(self, most: int) -> None:
        """Keeps `most` pairs, evenly spread. The digests do not change."""
        rows = np.ones(self.pairs, bool)
        rows[np.arange(most) * self.pairs // most] = False
        self.usable -= sum(all(cells[:2]) for cells in self._removed(rows))

    def _removed(self, rows: np.ndarray) -> Iterator[list[str]]:
        read_at = write_at = start = 0
        for number, count in enumerate(self.counts):
            self.file.seek(read_at)
            columns = [self.file.read(size).split(b"\n")[:-1] for size in self.sizes[number]]
            read_at = self.file.tell()
            marked = rows[start : start + count]
            start += count
            yield from ([column[row].decode() for column in columns] for row in np.flatnonzero(marked))
            kept = [b"".join(line + b"\n" for line in itertools.compress(column, ~marked)) for column in columns]
            self.file.seek(write_at)
            write_at += self.file.write(b"".join(kept))
            self.sizes[number] = list(map(len, kept))
            self.counts[number] -= int(marked.sum())
        self.sizes = list(itertools.compress(self.sizes, self.counts))
        self.owners = list(itertools.compress(self.owners, self.counts))
        self.counts = list(filter(None, self.counts))
        self.pairs -= int(rows.sum())

    def sample(self, most_pairs: int, most_bytes: int, seed: int) -> tuple[list[str], list[str]]:
        """Returns the sources and targets of random pairs, in the text's order, or of all if both limits allow."""
        size = sum(sum(sizes[:2]) for sizes in self.sizes)
        count = min(self.pairs, most_pairs, max(1, self.pairs * most_bytes // size))
        chosen = np.sort(np.random.default_rng(seed).choice(self.pairs, count, replace=False))
        sample: tuple[list[str], list[str]] = [], []
        for chunk, (start, end) in zip(self, itertools.pairwise(np.cumsum([0, *self.counts])), strict=True):
            rows = (chosen[slice(*chosen.searchsorted([start, end]))] - start).tolist()
            for side, column in zip(sample, chunk, strict=False):
                lines = column.split(b"\n")
                side.extend(lines[row].decode() for row in rows)
        return sample
