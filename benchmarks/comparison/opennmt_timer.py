"""Runs in OpenNMT-py's environment: its translate command, with a finer clock than its log has.

The first argument is a JSON file for the seconds that the input took, and each batch's search. The rest are its flags.
"""

import importlib
import json
import sys
import time
from pathlib import Path
from typing import Any


def main() -> None:
    command = importlib.import_module("onmt.bin.translate")
    report, *sys.argv[1:] = sys.argv[1:]
    batches: list[float] = []

    def infer_file(engine: Any) -> Any:
        search = engine.translator.translate_batch

        def timed_search(*arguments: Any) -> Any:
            started = time.perf_counter()
            found = search(*arguments)
            batches.append(time.perf_counter() - started)
            return found

        engine.translator.translate_batch = timed_search
        started = time.perf_counter()
        result = untimed(engine)
        Path(report).write_text(json.dumps({"file": time.perf_counter() - started, "batches": batches}))
        return result

    untimed, command.InferenceEnginePY.infer_file = command.InferenceEnginePY.infer_file, infer_file
    command.main()


if __name__ == "__main__":
    main()
