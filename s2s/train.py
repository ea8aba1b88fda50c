"""Train a recurrent sequence-to-sequence model. The same command, run again, resumes."""

import sys
from collections.abc import Sequence
from typing import Any

from s2s.cli.run import run_command
from s2s.config.commands import TrainConfig
from s2s.logs import log_file


def _train(given: dict[str, Any]) -> None:
    device = TrainConfig.check_early(given)

    from s2s.backends.device import claim_process
    from s2s.training.setup import train

    claim_process(device)
    with log_file(not given.get("no_logfile")) as log:
        train(given, log)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("train", __doc__, TrainConfig, _train, argv)


if __name__ == "__main__":
    sys.exit(main())
