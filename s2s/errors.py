"""Failures that the user can cure. Each says what is wrong and what to do, and has its own exit status."""

import contextlib
import errno
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

ONEDNN_REFUSAL = "could not create a primitive"


class S2SError(Exception):
    """Base of every error that s2s raises on purpose. Its message is one line: the `problem`, then the `cure`."""

    exit_status = 1

    def __init__(self, problem: str = "", cure: str = "") -> None:
        super().__init__(f"{problem}; {cure}" if cure else problem)
        self.problem = problem
        self.cure = cure

    def __reduce__(self) -> tuple[object, ...]:
        return _rebuild, (type(self), self.problem, self.cure), vars(self)

    def with_cure(self, cure: str) -> "S2SError":
        error = _rebuild(type(self), self.problem, cure)
        error.exit_status = self.exit_status
        return error

    @staticmethod
    def with_status(status: int, problem: str, cure: str) -> "S2SError":
        """An error like one that was raised in another process."""
        if status > 128:
            return Interrupted(problem, cure, status - 128)
        kinds = (InputError, DivergenceError, WriteError, MemoryLimitError, WorkerError)
        kind = next((kind for kind in kinds if kind.exit_status == status), S2SError)
        return _rebuild(kind, problem, cure)


def _rebuild(kind: type[S2SError], problem: str, cure: str) -> S2SError:
    """Without the subclass's constructor, which may take other arguments."""
    error = kind.__new__(kind)
    S2SError.__init__(error, problem, cure)
    return error


class InputError(S2SError):
    """A flag, file or model folder that cannot be used as given."""

    exit_status = 2


class DivergenceError(S2SError):
    """Training kept producing non-finite or absurd values."""

    exit_status = 3


class WriteError(S2SError):
    """A file could not be written. What was saved before is intact."""

    exit_status = 4

    def __init__(self, path: object, cause: OSError) -> None:
        super().__init__(
            f"cannot write {path}: {cause.strerror or cause}",
            "free some space or choose a writable path, then run the same command again",
        )


class MemoryLimitError(S2SError):
    """The smallest possible piece of work does not fit in memory."""

    exit_status = 5


class WorkerError(S2SError):
    """One of the processes that train together has died, or does not answer."""

    exit_status = 6


class Reported(S2SError):
    """The run has failed, and its error is shown elsewhere."""

    def __init__(self, status: int) -> None:
        super().__init__()
        self.exit_status = status


class Interrupted(S2SError):
    """A signal stopped the command. The status follows the shell's rule, 128 + signal."""

    def __init__(self, problem: str, cure: str, signal_number: int) -> None:
        super().__init__(problem, cure)
        self.exit_status = 128 + signal_number


_SIGNS_OF_NO_MEMORY = (
    "out of memory",
    "allocate memory",
    "not enough memory",
    "bad_alloc",
    ONEDNN_REFUSAL,
    "could not execute a primitive",
    "can't start new thread",  # there is no room for its stack
    "failed to map segment",  # nor for a library
)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed. On a CPU torch raises a plain RuntimeError for that."""
    if isinstance(error, MemoryError):
        return True
    if isinstance(error, OSError) and error.errno:
        return error.errno == errno.ENOMEM
    if f"{ONEDNN_REFUSAL} descriptor" in str(error):  # an unsupported shape
        return False
    is_foreign = isinstance(error, RuntimeError | ImportError | OSError)
    return is_foreign and any(sign in str(error) for sign in _SIGNS_OF_NO_MEMORY)


def curable(error: BaseException) -> S2SError | None:
    """What to tell the user; None for a bug."""
    if isinstance(error, S2SError):
        return error
    if is_out_of_memory(error):
        return MemoryLimitError(
            "out of memory", "lower --batch-size, --beam-size or --threads, or train a smaller --rnn-num-hidden"
        )
    if isinstance(error, OSError) and error.filename:  # even asking whether a path exists can fail
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
            return WriteError(error.filename, error)
        return InputError(f"cannot use {error.filename}: {error.strerror}", "check the path and its permissions")
    return None


@contextlib.contextmanager
def user_errors() -> Iterator[None]:
    """Raise what the user can cure as an `S2SError`."""
    try:
        yield
    except Exception as error:
        known = curable(error)
        if known is None or known is error:
            raise
        raise known from error


def in_halves(work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], cure: str) -> list[Result]:
    """`work(items)`, done in ever smaller parts while memory runs out."""
    try:
        return work(items)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
    # Out here the failed attempt's tensors have been freed.
    if len(items) == 1:
        raise MemoryLimitError("a single sentence does not fit in memory", cure)
    middle = len(items) // 2
    return in_halves(work, items[:middle], cure) + in_halves(work, items[middle:], cure)
