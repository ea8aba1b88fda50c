"""Average the weights of several checkpoints."""

import logging
import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from s2s.cli.run import run_command
from s2s.config.commands import AverageConfig
from s2s.config.options import require
from s2s.files.names import owning_folder
from s2s.files.overwrites import Inputs

logger = logging.getLogger("s2s.average")


def preference(values: Mapping[int, float], metric: str, strategy: str) -> list[int]:
    """Returns the checkpoints that a strategy would use, in order of preference."""
    from s2s.checkpoint import ranked

    order, history = ranked(values, metric), sorted(values)
    if strategy == "best":
        return order
    if strategy == "last":
        return [number for number in reversed(history) if number <= order[0]]
    rank, lifespans = {number: k for k, number in enumerate(order)}, Counter[int]()
    best = history[0]
    for number in history:
        best = min(best, number, key=rank.__getitem__)
        lifespans[best] += 1
    return sorted(lifespans, key=lambda number: (-lifespans[number], rank[number]))


def _chosen_files(config: AverageConfig) -> list[Path]:
    from s2s.checkpoint import params_path, read_metric

    folder = Path(config.inputs[0])
    if len(config.inputs) > 1 or not folder.is_dir():
        return [Path(name) for name in config.inputs]
    cure = "name parameter files instead (a word ensemble keeps no checkpoints to average)"
    require((folder / "metrics").exists(), f"{folder} has no metrics file", cure)
    values = read_metric(folder, config.metric)
    require(values, f"{folder / 'metrics'} has no {config.metric}-val", "choose another --metric")
    wanted = preference(values, config.metric, config.strategy)
    present = [number for number in wanted if params_path(folder, number).exists()]
    require(
        present,
        f"the files of checkpoints {wanted[: config.n]} are gone from {folder}",
        "name parameter files instead",
    )
    if gone := [number for number in wanted[: config.n] if number not in present]:
        logger.warning("The files of checkpoints %s are gone; a higher --keep-last-params keeps more", gone)
    if len(present) < config.n:
        logger.warning("Only %d checkpoints qualify, not %d", len(present), config.n)
    return [params_path(folder, number) for number in present[: config.n]]


def _protect(output: Path, inputs: Inputs) -> None:
    """Refuses an unsafe output path. A model's params.best may be replaced, and a new checkpoint's name is safe."""
    is_best = output.name == "params.best" and owning_folder(output)
    is_new_checkpoint = output.name.startswith("params.") and not os.path.lexists(output)
    if not (is_best or is_new_checkpoint):
        inputs.protect_output(output)


def _average(given: dict[str, Any]) -> None:
    config = AverageConfig.build(given)
    _protect(Path(config.output), Inputs(AverageConfig, given))

    from s2s.checkpoint import read_weights
    from s2s.files.storage import write_tensors

    first, *others = paths = _chosen_files(config)
    logger.info("Averaging %s", ", ".join(map(str, paths)))
    weights = read_weights(first)
    are_numbers = all(weight.is_floating_point() for weight in weights.values())
    require(are_numbers, f"{first} holds an n-gram's counts, which cannot be averaged", "use the model as it is")
    totals = {name: weight.double().clone() for name, weight in weights.items()}
    for path in others:
        weights = read_weights(path)
        require(
            {name: w.shape for name, w in weights.items()} == {name: t.shape for name, t in totals.items()},
            f"{path} and {first} hold different parameters",
            "average checkpoints of one model",
        )
        for name, weight in weights.items():
            totals[name] += weight
    write_tensors(Path(config.output), {name: (total / len(paths)).float() for name, total in totals.items()})
    logger.info('Averaged parameters written to "%s"', config.output)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("average", __doc__, AverageConfig, _average, argv)


if __name__ == "__main__":
    sys.exit(main())
