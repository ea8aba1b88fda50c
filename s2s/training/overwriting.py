"""With --overwrite-output, repeating a command erases its run. So no error may advise that, and no restart do it."""

import contextlib
import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from s2s.config.commands import TrainConfig
from s2s.config.options import require
from s2s.errors import S2SError
from s2s.errors.recovery import user_errors
from s2s.files.names import OF_A_MODEL
from s2s.files.overwrites import Inputs

_SAME = "the same command"
_WITHOUT_THE_FLAG = "the command with --no-overwrite-output"


def protect_inputs(given: Mapping[str, Any]) -> None:
    folder = Path(given["output"])
    inputs = Inputs(TrainConfig, given)
    if given.get("dry_run"):
        return
    inputs.protect(folder / "log", "the log")
    inputs.protect(folder / "trace.json", "the trace")
    if given.get("overwrite_output"):
        inputs.protect_folder(folder, OF_A_MODEL)
        require(
            os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") == "0",
            "torchrun has restarted the run, and --overwrite-output would delete what it has trained",
            f"{_WITHOUT_THE_FLAG} resumes",
        )


@contextlib.contextmanager
def safe_advice(given: Mapping[str, Any], has_begun: bool = False) -> Iterator[None]:
    """Rewrites errors' advice so that following it erases nothing. A run that `has_begun` resumes from args.yaml."""
    try:
        with user_errors():
            yield
    except S2SError as error:
        if not given.get("overwrite_output"):
            raise
        command = _WITHOUT_THE_FLAG
        if has_begun and "TORCHELASTIC_RUN_ID" not in os.environ:
            command = f"`python -m s2s.train --config {shlex.quote(os.path.join(given['output'], 'args.yaml'))}`"
        if _SAME in error.cure:
            raise error.with_cure(error.cure.replace(_SAME, command)) from None
        if has_begun:
            raise error.with_cure(f"{error.cure}, and drop --overwrite-output to keep the checkpoints") from None
        raise
