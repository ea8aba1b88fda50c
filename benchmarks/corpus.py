"""Preparing generated corpora, and starting to train from them: time, memory and disk. Linux only.

    python benchmarks/corpus.py --folder SCRATCH_FOLDER

A sentence has about 20 words, drawn by Zipf's law from 500,000. The folder needs 700 bytes a pair of the
largest corpus, and is left as it was. Run it on an otherwise idle machine. The files have just been
written, so they are read from the system's cache.

  peak        the most resident memory of any one process of `s2s.prepare_data`
  first       from the end of `import torch` to the end of the first update of SMALL
  waiting     the share of training spent choosing and padding batches, each epoch's planning included
  data path   the peak growth of private memory while loading the corpus and planning two epochs
  trainer     the peak private memory of the whole trainer; its growth between sizes is given below
"""

import argparse
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

WORDS, LONGEST_WORD, BLOCK = 500_000, 12, 20_000
SMALL = (
    "--encoder rnn --num-layers 2:2 --rnn-cell-type lstm --rnn-num-hidden 256 --num-embed 256 --batch-size 2000 "
    "--rnn-residual-connections --rnn-dropout-inputs 0.1 --rnn-decoder-hidden-dropout 0.2 --decode-and-evaluate 0"
)


class Run(NamedTuple):
    seconds: float
    resident: int  # peak bytes, of the process or any that it started
    private: int  # peak bytes that no file backs
    printed: str


def _spellings(rng: np.random.Generator, letters: str) -> np.ndarray:
    """(WORDS, LONGEST_WORD + 1) Latin-1 codes, padded with zeros. Commoner words are shorter."""
    codes = rng.choice(np.frombuffer(letters.encode("latin-1"), np.uint8), (WORDS, LONGEST_WORD + 1))
    lengths = np.minimum(2 + np.log(np.arange(1, WORDS + 1)) / 3 + rng.integers(0, 4, WORDS), LONGEST_WORD)
    return codes * (np.arange(LONGEST_WORD + 1) < lengths.astype(int)[:, None])


def generate(stem: Path, pairs: int, seed: int) -> None:
    rng, common = np.random.default_rng(0), "eeeetttaaaooiinnsshhrrdlcumwfgypbvk"
    spellings = _spellings(rng, common), _spellings(rng, common + "ü")
    rng = np.random.default_rng(seed)
    with open(f"{stem}.src", "wb") as source, open(f"{stem}.trg", "wb") as target:
        for start in range(0, pairs, BLOCK):
            usual = rng.lognormal(2.9, 0.5, min(BLOCK, pairs - start))
            for file, table in zip((source, target), spellings, strict=True):
                lengths = (usual * rng.lognormal(0, 0.12, len(usual))).astype(int).clip(1, 120)
                words = table.take((WORDS ** rng.random(lengths.sum())).astype(int) - 1, 0)
                words[:, -1] = ord(" ")
                words[np.cumsum(lengths) - 1, -1] = ord("\n")
                file.write(words.tobytes().translate(None, b"\0").decode("latin-1").encode())


def private_bytes(process: int) -> int:
    status = Path(f"/proc/{process}/status").read_text()
    return 1024 * sum(map(int, re.findall(r"^Rss(?:Anon|Shmem):\s*(\d+)", status, re.MULTILINE)))


def run(*arguments: object, interval: float = 0.01) -> Run:
    started, private = time.perf_counter(), 0
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True) as process:
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            private = max(private, private_bytes(process.pid))
            time.sleep(interval)
        if ended[1]:
            sys.exit(f"failed: python {' '.join(map(str, arguments))}")
        assert process.stdout
        return Run(time.perf_counter() - started, ended[2].ru_maxrss * 1024, private, process.stdout.read())


def _timed(owner: Any, name: str) -> list[tuple[float, float]]:
    """From now on the list gets the start and the duration of each call."""
    function: Callable[..., Any] = getattr(owner, name)
    calls: list[tuple[float, float]] = []

    def timed(*arguments: Any, **options: Any) -> Any:
        started = time.perf_counter()
        result = function(*arguments, **options)
        calls.append((started, time.perf_counter() - started))
        return result

    setattr(owner, name, timed)
    return calls


def probe_training(epoch_updates: str, *flags: str) -> None:
    """The real command, with a clock on what feeds it. An update ends where the next one takes its data."""
    import torch  # noqa: F401

    imported = time.perf_counter()
    from s2s.data import batches

    padded = _timed(batches, "make_batch")  # before the trainer imports it
    from s2s import train
    from s2s.training.order import DataOrder

    taken, planned = _timed(DataOrder, "take"), _timed(DataOrder, "_plan")
    if train.main(flags):
        sys.exit(1)
    start, end, updates = taken[1][0], taken[-1][0], len(taken) - 2
    waited = sum(seconds for at, seconds in taken + padded if start <= at < end)
    waited += planned[0][1] * updates / int(epoch_updates)
    print(json.dumps({"first": start - imported, "waiting": waited / (end - start)}))


def probe_data_path(folder: str) -> None:
    """What a trainer does with a corpus, without a model whose memory would hide it."""
    from s2s.config.training import BatchConfig
    from s2s.data.batches import make_batch
    from s2s.data.prepare.build import log_corpus
    from s2s.data.prepare.folder import load_prepared
    from s2s.training.order import DataOrder, Position

    before = private_bytes(os.getpid())
    data = load_prepared(Path(folder))
    log_corpus(data)
    data.corpus.length_ratio(True)
    order = DataOrder(data.corpus, BatchConfig(batch_size=2000), 1, Position())
    for _ in range(100):
        make_batch(data.corpus, order.take()[0], True)
    while not order.position.epoch:
        order.take()
    print(json.dumps({"before": before, "epoch_updates": order.epoch_updates}))


def measure(options: argparse.Namespace, pairs: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder, prepared = Path(name), Path(name, "prepared")
        with multiprocessing.Pool(1) as pool:  # a child's peak memory counts from its parent's, which must stay low
            pool.starmap(generate, [(folder / "train", pairs, 1), (folder / "dev", 20, 2)])
        flags = ["-q", "-s", folder / "train.src", "-t", folder / "train.trg", "-o", prepared, "--num-words", 8000]
        flags += ["--tokenizer", options.tokenizer, *(["--workers", options.workers] if options.workers else [])]
        preparing = run("-m", "s2s.prepare_data", *flags, interval=0.05)
        data_path = run(__file__, "--probe", "data", prepared, interval=0.002)
        found = json.loads(data_path.printed)
        flags = ["-q", "--use-cpu", "-d", prepared, "-vs", folder / "dev.src", "-vt", folder / "dev.trg"]
        flags += ["-o", folder / "model", "--max-updates", options.updates + 2, *SMALL.split()]
        training = run(__file__, "--probe", "training", found["epoch_updates"], *flags)
        tokens = sum(len(np.load(path, mmap_mode="r")) for path in prepared.glob("*.ids.npy"))
        return json.loads(training.printed) | {
            "seconds": preparing.seconds,
            "peak": preparing.resident / 1e9,
            "disk": sum(path.stat().st_size for path in prepared.iterdir()) / tokens,
            "data path": (data_path.private - found["before"]) / pairs,
            "trainer": training.private,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", help="where the corpora are written (default: TMPDIR)")
    parser.add_argument("--small", type=int, default=1_000_000, help="pairs")
    parser.add_argument("--large", type=int, default=10_000_000, help="pairs")
    parser.add_argument("--tokenizer", choices=["word", "bpe", "unigram"], default="word")
    parser.add_argument("--workers", type=int, help="of s2s.prepare_data (default: all cores)")
    parser.add_argument("--updates", type=int, default=10, help="updates over which waiting is measured")
    options = parser.parse_args()
    if not 0 < options.small < options.large or options.updates < 1:
        parser.error("give a --large above --small, and positive numbers")
    if options.folder:
        try:
            Path(options.folder).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            parser.error(f"{error}; give a --folder that can be written")
    print("     pairs   preparing    pairs/s     peak  bytes/token    first  waiting     data path   trainer")
    print("    target                          1.50 GB                15.0 s    2.00%   40.0 B/pair")
    rows = []
    for pairs in (options.small, options.large):
        rows.append(row := measure(options, pairs))
        print(
            f"{pairs:10,} {row['seconds']:9.1f} s {pairs / row['seconds']:10,.0f} {row['peak']:5.2f} GB "
            f"{row['disk']:12.2f} {row['first']:6.1f} s {row['waiting']:8.2%} {row['data path']:6.1f} B/pair "
            f"{row['trainer'] / 1e6:6,.0f} MB",
            flush=True,
        )
    (small, large), times = rows, options.large / options.small
    ratio, growth = large["seconds"] / small["seconds"], large["trainer"] - small["trainer"]
    print(f"{times:g} times the pairs take {ratio:.1f} times as long to prepare (target: {1.2 * times:g})")
    print(f"the trainer grows by {growth / (options.large - options.small):.1f} bytes a pair (target: 40)")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--probe"]:
        probe: Callable[..., None] = probe_training if sys.argv[2] == "training" else probe_data_path
        probe(*sys.argv[3:])
    else:
        main()
