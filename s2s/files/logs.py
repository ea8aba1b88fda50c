"""Log files, in Sockeye's line format."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

_FORMAT = logging.Formatter("[%(asctime)s:%(levelname)s:%(name)s:%(funcName)s] %(message)s", "%Y-%m-%d:%H:%M:%S")
BRIEF = {"brief": True}  # `extra` for records that a terminal shows during training; a string is shown instead


def log_quoting(logger: logging.Logger, level: int, message: str, quoting: str, brief: bool = False) -> None:
    """Logs `message`. Only a command's console shows `quoting` instead, a version that quotes the user's text."""
    logger.log(level, "%s", message, extra={"quoting": quoting, "brief": brief}, stacklevel=2)


def console_text(record: logging.LogRecord) -> str:
    return getattr(record, "quoting", None) or record.getMessage()


@contextlib.contextmanager
def only_above(level: int, *names: str) -> Iterator[None]:
    """Makes the named loggers drop records at or below `level` inside the block."""

    def is_kept(record: logging.LogRecord) -> bool:
        return record.levelno > level

    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, names):
            logger.addFilter(is_kept)
            stack.callback(logger.removeFilter, is_kept)
        yield


class LogFile(logging.Handler):
    """Buffers records until `open` names a file, so that a command that is refused writes nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(_FORMAT)
        self.path: Path | None = None
        self.waiting: list[str] = []

    def open(self, path: Path) -> None:
        self.path = path
        self.flush()

    def open_beside(self, output: str | None) -> None:
        """Logs to `output` + ".log" if `output` is a regular file, and otherwise stops collecting records."""
        if output and Path(output).is_file() and not output.startswith(("/dev/", "/proc/")):
            self.open(Path(output + ".log"))
        else:
            logging.getLogger("s2s").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self.waiting.append(self.format(record) + "\n")
        self.flush()

    def flush(self) -> None:
        if self.path is None or not self.waiting:
            return
        lines, self.waiting = self.waiting, []
        # A lost log line is no reason to stop; the next real write reports a full disk.
        with contextlib.suppress(OSError), open(self.path, "a", encoding="utf-8", errors="backslashreplace") as stream:
            stream.writelines(lines)


@contextlib.contextmanager
def log_file(enabled: bool) -> Iterator[LogFile]:
    logger, handler = logging.getLogger("s2s"), LogFile()
    if enabled:
        logger.addHandler(handler)
    try:
        yield handler
    finally:
        logger.removeHandler(handler)
