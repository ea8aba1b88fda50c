"""Checks that all workers describe one run, and can read its text."""

from collections.abc import Iterable
from typing import Any

from s2s.config.commands import TrainConfig
from s2s.config.options import require
from s2s.data.reader import is_stream
from s2s.training.distributed.team import Team
from s2s.training.identity import require_same


def require_rereadable(paths: Iterable[str]) -> None:
    """Every worker reads the text for itself, and a pipe would give each a part of it."""
    for name in paths:
        require(
            not is_stream(name), f"{name} can be read only once, but every worker reads the text", "save it to a file"
        )


def require_agreement(team: Team, config: TrainConfig, identity: dict[str, Any]) -> None:
    """Each machine has a command line and files of its own, and they must describe one run."""
    own = {"seed": config.seed, "dry_run": config.dry_run}
    for group in (config.batch, config.dropout, config.optim, config.schedule, config.checkpoint, config.limits):
        own |= group.values()
    own |= identity
    require_same(own, team.broadcast(own), "worker 0", "give every machine the same command and files")
    team.barrier()
