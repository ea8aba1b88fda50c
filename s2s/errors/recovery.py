"""Recognises the failures of libraries and of the system that s2s or the user can recover from."""

import contextlib
import errno
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from s2s.errors import InputError, MemoryLimitError, S2SError, WriteError

Item = TypeVar("Item")
Result = TypeVar("Result")

ONEDNN_REFUSAL = "could not create a primitive"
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
    """Returns whether an allocation failed. On a CPU torch raises a plain RuntimeError for that."""
    if isinstance(error, MemoryError):
        return True
    if isinstance(error, OSError) and error.errno:
        return error.errno == errno.ENOMEM
    if f"{ONEDNN_REFUSAL} descriptor" in str(error):  # an unsupported shape
        return False
    is_foreign = isinstance(error, RuntimeError | ImportError | OSError)
    return is_foreign and any(sign in str(error) for sign in _SIGNS_OF_NO_MEMORY)


def is_gpu_fault(error: BaseException) -> bool:
    """Returns whether a kernel has crashed. The process cannot use the GPU again, so there is no falling back."""
    signs = "illegal memory access", "illegal instruction", "misaligned address", "launch failure", "device-side assert"
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)


def as_user_error(error: BaseException) -> S2SError | None:
    """Returns the `S2SError` to show the user for this exception, or None if it is a bug."""
    if isinstance(error, S2SError):
        return error
    if is_out_of_memory(error):
        return MemoryLimitError(
            "out of memory", "lower --batch-size, --beam-size or --threads, or train a smaller --rnn-num-hidden"
        )
    if is_gpu_fault(error):
        cure = "run again with --no-whole-loops if this was training, or else with --backend reference"
        return S2SError(f"a kernel has crashed on the GPU ({str(error).splitlines()[0]})", cure)
    if isinstance(error, OSError) and error.filename:  # even asking whether a path exists can fail
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
            return WriteError(error.filename, error)
        return InputError(f"cannot use {error.filename}: {error.strerror}", "check the path and its permissions")
    return None


@contextlib.contextmanager
def user_errors() -> Iterator[None]:
    """Re-raises the exceptions that the user can fix as `S2SError`."""
    try:
        yield
    except Exception as error:
        known = as_user_error(error)
        if known is None or known is error:
            raise
        raise known from error


def in_halves(work: Callable[[Sequence[Item]], list[Result]], items: Sequence[Item], cure: str) -> list[Result]:
    """Returns `work(items)`. Whenever memory runs out, it splits the items in half and tries each half."""
    try:
        return work(items)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
    # Outside the `except` block, the failed attempt's tensors have been freed.
    if len(items) == 1:
        raise MemoryLimitError("a single sentence does not fit in memory", cure)
    middle = len(items) // 2
    return in_halves(work, items[:middle], cure) + in_halves(work, items[middle:], cure)
