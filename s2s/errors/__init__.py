"""Errors that the user can fix. Each says what is wrong and what to do, and has its own exit status."""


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
        """Recreates an error that was raised in another process, from its exit status and its texts."""
        if status > 128:
            return Interrupted(problem, cure, status - 128)
        kinds = (InputError, DivergenceError, WriteError, MemoryLimitError, WorkerError)
        kind = next((kind for kind in kinds if kind.exit_status == status), S2SError)
        return _rebuild(kind, problem, cure)


def _rebuild(kind: type[S2SError], problem: str, cure: str) -> S2SError:
    """Creates an error without calling the subclass's constructor, which may take other arguments."""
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
