"""The host's time for each sentence of a translation on a GPU, apart from the search. It needs no GPU.

    python benchmarks/host_time.py --model MODEL_FOLDER --input SOURCE_FILE

`Translator` runs as it does on a GPU, but the device's part is made up: every hypothesis is random words, and as
long as its source. The figure is the processor time of this thread, over the fastest of the rounds.
"""

import argparse
import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import s2s
from s2s.config.common import DeviceConfig
from s2s.data.vocab import EOS, PAD
from s2s.search.cuda import CudaSearch, SearchCache


def made_up(lengths: Sequence[int], beam: int, words: int) -> tuple[Any, ...]:
    """As `CudaSearch._search` returns it."""
    rng, shape = np.random.default_rng(0), (max(lengths) + 2, len(lengths), beam)
    past_end = (np.arange(shape[0])[:, None] - lengths)[..., None]
    tokens = np.select([past_end < 0, past_end == 0], [rng.integers(EOS + 1, words, shape), EOS], PAD)
    costs = np.sort(rng.random(shape[1:], np.float32))
    return costs, costs, np.stack([tokens, rng.integers(beam, size=shape)], 1), None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", type=Path, required=True, help="a model folder; its weights do not matter")
    parser.add_argument("--input", type=Path, required=True, help="lines to translate")
    parser.add_argument("--rounds", type=int, default=20, help="default: 20")
    options = parser.parse_args()
    lines = options.input.read_text(encoding="utf-8").splitlines()
    logging.disable(logging.WARNING)
    translator = s2s.Translator(options.model, use_cpu=True, threads=1)
    ensemble = translator._ensemble
    ensemble.search_cache = SearchCache(ensemble, DeviceConfig())
    results: dict[tuple[int, ...], tuple[Any, ...]] = {}

    def search(self: CudaSearch, *_: object) -> tuple[Any, ...]:
        self._pinned_batch(True)
        lengths = tuple(len(task.source.tokens) for task in self.tasks)
        if lengths not in results:
            results[lengths] = made_up(lengths, self.config.beam_size, len(ensemble.codec.target_vocab))
        return results[lengths]

    seconds = []
    with mock.patch.object(CudaSearch, "_search", search):
        for _ in range(options.rounds):
            started = time.thread_time()
            translator.translate(lines)
            seconds.append(time.thread_time() - started)
    print(f"{1e6 * min(seconds) / len(lines):.1f} microseconds a sentence")


if __name__ == "__main__":
    main()
