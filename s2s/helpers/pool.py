"""Helper processes, which tokenize text, train the members of an ensemble and run a GPU's self-check.

They are fresh interpreters that import only what a job needs. Those of `multiprocessing` would either
fork a process that has threads, or run the caller's main module again, and torch with it. Those of
`loky` do neither, but a killed command leaves their semaphores behind in /dev/shm.
"""

import contextlib
import itertools
import logging
import logging.handlers
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from multiprocessing.connection import Connection, Pipe, wait
from types import SimpleNamespace
from typing import Any, TypeVar

from s2s.errors import MemoryLimitError, S2SError
from s2s.errors.recovery import user_errors
from s2s.system import child_options, inherited_connection

Task = TypeVar("Task")
Result = TypeVar("Result")
Listener = Callable[[Any], object]

_RESULTS_HELD = 4  # for each helper, while an earlier task is still running


def _send(connection: Connection, *message: object) -> None:
    connection.send_bytes(pickle.dumps(message))  # Connection.send would move tensors to shared memory


def _exit_on_signal(number: int, frame: object) -> None:
    os._exit(128 + number)


def _obey_parent(descriptor: int) -> None:
    """A byte on this pipe asks the helper to stop. The pipe closes when the parent ends, even if it is killed."""
    while os.read(descriptor, 1):
        if signal.getsignal(signal.SIGTERM) is _exit_on_signal:
            _exit_on_signal(signal.SIGTERM, None)  # a signal would wait for the main thread, which may be blocked
        signal.raise_signal(signal.SIGTERM)  # the job has its own handler, and saves its state
    os._exit(1)


def serve(handle: int, set_up: str) -> None:
    """Runs in a helper, and does the tasks that its parent sends."""
    signal.signal(signal.SIGTERM, _exit_on_signal)  # so that no two threads exit at once
    from_parent = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # on Windows, loading a library hangs while standard input is read
    threading.Thread(target=_obey_parent, args=(from_parent,), daemon=True).start()
    if set_up:
        pkgutil.resolve_name(set_up)()
    with inherited_connection(handle) as connection, contextlib.suppress(EOFError, ConnectionError):
        send = partial(_send, connection)
        to_parent: Any = SimpleNamespace(put_nowait=partial(send, "log"))
        logging.getLogger("s2s").addHandler(logging.handlers.QueueHandler(to_parent))
        while message := connection.recv_bytes():
            try:
                with user_errors():
                    new_job, task, reports = pickle.loads(message)
                    if new_job is not None:
                        job = new_job
                    send("result", job(task, partial(send, "progress")) if reports else job(task))
            except S2SError as error:
                send("error", error)
    os._exit(0)  # there is nothing to save, and torch takes long to shut down


class Helper:
    """One helper process, which runs on one thread. It first calls `set_up`, a function named as module:name."""

    def __init__(self, set_up: str = "") -> None:
        self.job: object = None
        self.connection, theirs = Pipe()
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        try:
            with theirs:
                self.process = subprocess.Popen(
                    [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()}, {set_up!r})"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    env=os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                    bufsize=0,
                    **child_options(theirs.fileno()),  # Ctrl-C is for the parent to act on
                )
        except OSError as error:
            raise MemoryLimitError(f"cannot start a process ({error.strerror})", "give fewer --threads") from None

    def send(self, job: object, task: object, reports: bool = False) -> None:
        """Starts a task. The helper keeps its copy of `job`, with any state, until it is sent another job."""
        with contextlib.suppress(OSError):  # `receive` reports it
            _send(self.connection, None if job is self.job else job, task, reports)
        self.job = job

    def receive(self) -> tuple[str, Any]:
        """Waits for a message, and returns its kind and its value. A task ends with a "result" or an "error"."""
        try:
            kind, value = self.connection.recv()
        except (EOFError, OSError):
            return "error", self._failure()
        if kind == "log":
            logging.getLogger(value.name).handle(value)
        return kind, value

    def call(self, job: Callable[[Task], Result], task: Task) -> Result:
        self.send(job, task)
        while (message := self.receive())[0] == "log":
            pass
        if message[0] == "error":
            raise message[1]
        return message[1]

    def _failure(self) -> S2SError:
        status, cure = self.process.wait(), "run the command again with fewer --threads"
        if status == -9:  # SIGKILL
            return MemoryLimitError("a helper process was killed, probably for lack of memory", cure)
        return S2SError(f"a helper process ended with status {status}", f"{cure}, or with 1 to start none")

    def stop(self) -> None:
        """Asks the helper to end. One that is training saves its state first."""
        assert self.process.stdin
        with contextlib.suppress(OSError):
            self.process.stdin.write(b"\n")
            self.connection.send_bytes(b"")

    def close(self) -> None:
        self.process.kill()
        with self.process, self.connection:
            pass


def _until_error(tasks: Iterable[Task], errors: list[S2SError]) -> Iterator[Task]:
    try:
        yield from tasks
    except S2SError as error:
        errors.append(error)


class HelperPool:
    """Up to `size` helpers, which start when there is work for them.

    The caller does the work itself if the size is 1, or if there are fewer than `fewest_tasks`.
    """

    def __init__(self, size: int, set_up: str = "", fewest_tasks: int = 0) -> None:
        self.size, self.set_up, self.fewest_tasks = size, set_up, fewest_tasks
        self.helpers: list[Helper] = []

    def start(self) -> None:
        """Starts the helpers. An early call lets them set up while the caller works."""
        while self.size > 1 and len(self.helpers) < self.size:
            self.helpers.append(Helper(self.set_up))

    def map(
        self, job: Callable[..., Result], tasks: Iterable[Task], listener: Listener | None = None
    ) -> Iterator[Result]:
        """Yields the results in the order of the tasks. An error, of a job or of `tasks`, is raised in its turn.

        A task is taken from `tasks` only when a helper is free for it.
        With a `listener`, the job gets a second argument: a function that passes a value on to that listener.
        """
        errors: list[S2SError] = []
        rest = _until_error(tasks, errors)
        first = list(itertools.islice(rest, self.fewest_tasks))
        if self.size == 1 or len(first) < self.fewest_tasks:
            yield from (job(task, listener) if listener else job(task) for task in itertools.chain(first, rest))
        else:
            yield from self._in_helpers(job, enumerate(itertools.chain(first, rest)), listener)
        if errors:
            raise errors[0]

    def _in_helpers(self, job: object, tasks: Iterator[tuple[int, Task]], listener: Listener | None) -> Iterator[Any]:
        """A helper holds one task at a time, so neither end of its connection can block the other."""
        busy: dict[Helper, int] = {}  # with the number of its task
        ended: dict[int, tuple[str, Any]] = {}  # the last message of each task whose turn has not come
        turn = 0
        while True:
            has_room = len(busy) < self.size and len(ended) < _RESULTS_HELD * self.size
            has_failed = any(kind == "error" for kind, _ in ended.values())
            if has_room and not has_failed and (numbered := next(tasks, None)):
                self.start()
                helper = next(helper for helper in self.helpers if helper not in busy)
                busy[helper], task = numbered
                helper.send(job, task, reports=bool(listener))
            elif turn in ended:
                kind, value = ended.pop(turn)
                if kind == "error":
                    raise value
                yield value
                turn += 1
            elif busy:
                ready = wait([helper.connection for helper in busy])
                helper = next(helper for helper in busy if helper.connection in ready)
                kind, value = helper.receive()
                if kind in ("result", "error"):
                    ended[busy.pop(helper)] = kind, value
                elif kind == "progress" and listener:
                    listener(value)
            else:
                return

    def close(self) -> None:
        helpers, self.helpers = self.helpers, []
        with contextlib.ExitStack() as stack:
            for helper in helpers:
                stack.callback(helper.close)
                helper.stop()
            for helper in helpers:
                helper.process.wait()
