"""Parquet files, in which Hugging Face's data sets come."""

import importlib.util
from collections.abc import Iterator

from s2s.config.data import TableConfig
from s2s.config.options import require
from s2s.data.formats.json_file import flattened
from s2s.data.formats.records import Blocks, Record, in_blocks
from s2s.data.reader import InputFile
from s2s.data.spool import spool_file
from s2s.errors import InputError


def _records(file: InputFile) -> Iterator[Record]:
    problem = f"{file.name} is a Parquet file, and reading one needs pyarrow"
    require(importlib.util.find_spec("pyarrow"), problem, "install it, or s2s's `parquet` extra")
    import pyarrow.parquet

    with spool_file() as copy:  # the library reads the end first, which a pipe or a compressed file does not allow
        for chunk in file.chunks():
            copy.write(chunk)
        try:
            batches = pyarrow.parquet.ParquetFile(copy).iter_batches(batch_size=1000, use_threads=False)
            yield from enumerate((flattened(row) for batch in batches for row in batch.to_pylist()), 1)
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            problem = f"{file.name} is not a readable Parquet file ({type(error).__name__})"
            raise InputError(problem, "get a whole copy of the file") from None


def read(file: InputFile, config: TableConfig) -> Blocks:
    return in_blocks(_records(file))
