"""Train a model on a file of pairs, or on parallel text. The same command, run again, resumes."""

import contextlib
import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from s2s.cli.run import run_command, show_error
from s2s.cli.start import import_torch
from s2s.config.commands import TrainConfig
from s2s.errors import InputError
from s2s.files.logs import log_file
from s2s.training.distributed.rank import RankInfo
from s2s.training.overwriting import protect_inputs


def _train(rank_info: RankInfo, given: dict[str, Any]) -> None:
    started = time.perf_counter()
    device = TrainConfig.check_early(given)
    protect_inputs(given)
    import_torch()

    from s2s.backends.device import claim_process
    from s2s.run.driver import train
    from s2s.training.distributed.team import Team

    claim_process(device, rank_info.local_size)
    with contextlib.ExitStack() as stack:
        team = Team()
        if rank_info.size > 1:
            from s2s.training.distributed.group import joined

            team = stack.enter_context(joined(rank_info, device.worker_timeout, partial(show_error, "s2s.train")))
        train(given, stack.enter_context(log_file(team.leads and not given.get("no_logfile"))), team, started)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        rank_info = RankInfo.find()
    except InputError as error:
        return show_error("s2s.train", error)
    rank_info.follow_launcher()
    return run_command("train", __doc__, TrainConfig, partial(_train, rank_info), argv, rank_info.rank)


if __name__ == "__main__":
    sys.exit(main())
