"""Runs in Yoyodyne's environment: its command line, with a clock on the training of each epoch.

The first argument is a JSON file for each epoch's seconds, without its validation. The rest are Yoyodyne's.
"""

import importlib
import json
import sys
import time
from pathlib import Path
from typing import Any


def main() -> None:
    report, *sys.argv[1:] = sys.argv[1:]
    model = importlib.import_module("yoyodyne.models").PointerGeneratorLSTMModel
    starts: list[float] = []
    seconds: dict[int, float] = {}

    def on_train_epoch_start(self: Any) -> None:
        starts.append(time.perf_counter())
        untimed_start(self)

    def on_train_batch_end(self: Any, *arguments: Any) -> None:
        untimed_end(self, *arguments)
        seconds[len(starts)] = time.perf_counter() - starts[-1]

    untimed_start, model.on_train_epoch_start = model.on_train_epoch_start, on_train_epoch_start
    untimed_end, model.on_train_batch_end = model.on_train_batch_end, on_train_batch_end
    importlib.import_module("yoyodyne.cli.main").main()
    Path(report).write_text(json.dumps(list(seconds.values())))


if __name__ == "__main__":
    main()
