"""Runs a command, and watches its clock and its memory from outside."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

Command = Sequence[str | int | float | Path]


class BenchmarkError(Exception):
    """A failure that the user can cure, in one line."""


class Line(NamedTuple):
    text: str
    seconds: float  # since the launch
    resident: int  # bytes, when the line arrived


class Run(NamedTuple):
    lines: list[Line]
    seconds: float
    peak: int  # bytes

    @property
    def text(self) -> str:
        return "\n".join(line.text for line in self.lines)


def _resident(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text(encoding="ascii").split()[1]) * os.sysconf("SC_PAGE_SIZE")


@dataclass(frozen=True)
class Runner:
    """Every child gets the same threads, and inherits this process's cores."""

    threads: int
    logs: Path
    gpus: str = ""  # that they see

    def run(
        self, name: str, command: Command, environment: Mapping[str, str] | None = None, stdin: Path | None = None
    ) -> Run:
        """Both output streams are collected, and kept in NAME.log."""
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(self.threads))
        variables = {**os.environ, **threads, "CUDA_VISIBLE_DEVICES": self.gpus, **(environment or {})}
        path, lines = self.logs / f"{name}.log", []
        with open(path, "w", encoding="utf-8", buffering=1) as log, open(stdin or os.devnull, "rb") as given:
            words, started = [str(word) for word in command], time.perf_counter()
            print(*words, file=log)
            with subprocess.Popen(
                words, env=variables, stdin=given, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            ) as child:
                try:
                    for raw in child.stdout or ():
                        text = raw.decode("utf-8", "replace").rstrip("\n")
                        lines.append(Line(text, time.perf_counter() - started, _resident(child.pid)))
                        print(text, file=log)
                    _, status, usage = os.wait4(child.pid, 0)
                except BaseException:
                    child.kill()
                    raise
                child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            last = lines[-1].text[:200] if lines else "no output"
            raise BenchmarkError(f"{name} ended with status {child.returncode} ({last}); see {path}")
        return Run(lines, time.perf_counter() - started, usage.ru_maxrss * 1024)


@contextlib.contextmanager
def busy_core() -> Iterator[None]:
    """Another process spins on the last of our cores. It ends with this one, whatever happens."""
    spin = f"import os\nwhile os.getppid() == {os.getpid()}:\n    sum(range(1_000_000))"
    with subprocess.Popen([sys.executable, "-c", spin]) as child:
        try:
            os.sched_setaffinity(child.pid, {max(os.sched_getaffinity(0))})
            yield
        finally:
            child.kill()
