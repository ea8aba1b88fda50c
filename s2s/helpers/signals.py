"""Lets a trainer choose its moment to stop."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

from s2s.errors import Interrupted

RESUMES = "the same command resumes"


@contextlib.contextmanager
def caught_signals(at_once: bool = False) -> Iterator[list[int]]:
    """Lists a first SIGINT or SIGTERM for the caller to act on, or raises `Interrupted` for it `at_once`.

    A second signal always raises it.
    """
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    first = 0.0

    def note(number: int, frame: object) -> None:
        nonlocal first
        # Wrappers often pass on a signal that the whole process group got anyway.
        if received and time.monotonic() > first + 1:
            raise Interrupted("stopped at once", f"{RESUMES} from the last saved state", number)
        first = first or time.monotonic()
        received.append(number)
        if at_once and len(received) == 1:
            raise Interrupted("stopped", RESUMES, number)

    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
