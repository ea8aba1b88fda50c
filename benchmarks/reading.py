"""Times each format's reader on N rows and on ten times as many, and gives the most memory that it holds."""

import argparse
import json
import tempfile
import time
import tracemalloc
from collections import deque
from collections.abc import Callable
from pathlib import Path

from s2s.cli.tables import workbook_of
from s2s.config.data import TableConfig
from s2s.data.formats.table import Table
from s2s.data.reader import InputFile

UNIT = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>'
LINES: dict[str, Callable[[str, str], str]] = {
    "tsv": "{}\t{}".format,
    "csv": "{},{}".format,
    "jsonl": lambda source, target: json.dumps({"source": source, "target": target}),
    "tmx": UNIT.format,
    "conllu": "1\t{}\t{}\tNOUN\t_\tNumber=Sing\t0\troot\t_\t_".format,
    "dict": lambda source, target: f"{source.split()[0]} {' '.join(target[:8])}",
}


def write(path: Path, count: int) -> None:
    pairs = ((f"word{k} of a short sentence", f"Wort{k} eines kurzen Satzes") for k in range(count))
    if path.suffix == ".xlsx":
        path.write_bytes(workbook_of(pairs))
        return
    text = "".join(LINES[path.suffix[1:]](*pair) + "\n" for pair in pairs)
    path.write_text(f"<tmx><body>\n{text}</body></tmx>" if path.suffix == ".tmx" else text, encoding="utf-8")


def read(path: Path) -> float:
    started = time.perf_counter()
    deque(Table(InputFile(str(path)), TableConfig()), maxlen=0)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        for ending in (*LINES, "xlsx"):
            path, cells = Path(folder, f"pairs.{ending}"), []
            for count in (rows, 10 * rows) if ending != "xlsx" else (rows // 10, rows):
                write(path, count)
                seconds = min(read(path), read(path))
                tracemalloc.start()
                read(path)
                cells.append(f"{count:,} rows: {seconds:.2f} s, {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB")
                tracemalloc.stop()
            print(f"{ending:7}", "; ".join(cells))


if __name__ == "__main__":
    main()
