"""Runs a command: parses its flags, logs to the console, and turns an error into one line and a status."""

import contextlib
import io
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from s2s.cli.parser import parse_flags
from s2s.config.commands import Command
from s2s.errors import InputError, Reported, S2SError
from s2s.errors.recovery import as_user_error
from s2s.files.logs import console_text
from s2s.files.overwrites import Inputs

_RANK_0_LOGGERS = ("s2s.config", "s2s.data", "s2s.inference", "s2s.training")  # every worker would say the same
_WORKER_ERROR_DELAY = 20  # seconds


def _print_stderr(line: str) -> None:
    with contextlib.suppress(UnicodeError):  # in an ASCII locale, file names arrive as escaped bytes
        line = line.encode("utf-8", "surrogateescape").decode()
    with contextlib.suppress(OSError):  # a closed terminal must not end a training run
        if sys.stderr.isatty():
            from tqdm import tqdm

            tqdm.write(line, file=sys.stderr)  # keeps a progress bar below the log
        else:
            print(line, file=sys.stderr, flush=True)


class _Console(logging.Handler):
    def __init__(self, rank: int) -> None:
        super().__init__()
        self.rank = rank
        self.is_brief = False  # for a long command on a terminal
        self.held: list[logging.LogRecord] | None = []  # buffered until stderr is known to be safe to write to

    def open(self, level: int) -> None:
        self.setLevel(level)
        held, self.held = self.held or [], None
        for record in held:
            if record.levelno >= level:
                self.emit(record)

    def emit(self, record: logging.LogRecord) -> None:
        if self.held is not None:
            self.held.append(record)
        elif not self.rank and self.is_brief:
            if record.levelno >= logging.WARNING:
                _print_stderr(f"{record.levelname.lower()}: {console_text(record)}")
            elif brief := getattr(record, "brief", None):
                _print_stderr(console_text(record) if brief is True else brief)
        elif not self.rank:
            _print_stderr(f"[{record.levelname}:{record.name}] {console_text(record)}")
        elif record.levelno >= logging.WARNING and not record.name.startswith(_RANK_0_LOGGERS):
            _print_stderr(f"[{record.levelname}:{record.name}] Worker {self.rank}: {console_text(record)}")


@contextlib.contextmanager
def _console(rank: int) -> Iterator[_Console]:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    logger, handler = logging.getLogger("s2s"), _Console(rank)
    level = logger.level
    logger.addHandler(handler)
    try:
        yield handler
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _check_streams(program: str, inputs: Inputs) -> None:
    cure = "redirect it to another file"
    if read := inputs.written_by(sys.stderr):
        if not inputs.written_by(sys.stdout):  # else there is nowhere left to say it
            print(f"{program}: error: standard error goes to {read}, which is also an input; {cure}")
        raise Reported(InputError.exit_status)
    if read := inputs.written_by(sys.stdout):
        raise InputError(f"standard output goes to {read}, which is also an input", cure)
    inputs.require_one_stdin()


def run_command(
    name: str,
    description: str | None,
    command: type[Command],
    work: Callable[[dict[str, Any]], None],
    argv: Sequence[str] | None,
    rank: int = 0,
) -> int:
    """Calls `work` with the options that the user gave, and returns the exit status.

    Workers with a `rank` above 0 print only the warnings and errors that concern them alone.
    """
    program = f"s2s.{name}"
    with _console(rank) as console:
        try:
            flags = parse_flags(command, f"python -m {program}", description or "", argv)
            given = command.gather(flags)
            _check_streams(program, Inputs(command, given))
            console.is_brief = name == "train" and sys.stderr.isatty() and not {"loglevel", "dry_run"} & given.keys()
            console.open(logging.ERROR if given.get("quiet") else logging.DEBUG)
            logging.getLogger("s2s").setLevel(given.get("loglevel", "INFO"))
            work(given)
        except Reported as error:
            return error.exit_status
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
        except BrokenPipeError:
            # The pipe's reader has quit. Python would raise again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except Exception as error:
            if (known := as_user_error(error)) is None:
                raise
            if rank:  # if the first worker shows the same error, torchrun ends this one meanwhile
                time.sleep(_WORKER_ERROR_DELAY)
            return show_error(program, known)
    return 0


def show_error(program: str, error: S2SError) -> int:
    """Prints the error on one line, and returns its exit status."""
    label = "error: " if error.exit_status < 128 else ""
    _print_stderr(f"{program}: {label}{' '.join(str(error).splitlines())}")
    return error.exit_status
