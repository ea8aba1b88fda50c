"""What the benchmark asks of each toolkit."""

import importlib.metadata
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .data import Data
from .processes import BenchmarkError, Runner
from .workloads import Workload


class Trained(NamedTuple):
    speed: float  # real target tokens a second, after warm-up
    peak: int  # bytes


class Translated(NamedTuple):
    speed: float  # sentences a second, without start-up
    outputs: list[str]


def note(message: str) -> None:
    print(f"... {message}", file=sys.stderr, flush=True)


def steady_speed(name: str, steps: Sequence[tuple[float, int]], warm_up: int) -> float:
    """From the time at which each update ended, and its target tokens."""
    if len(steps) != 2 * warm_up:
        raise BenchmarkError(f"{name} logged {len(steps)} updates, not {2 * warm_up}; see its log in --work")
    return sum(tokens for _, tokens in steps[warm_up:]) / (steps[-1][0] - steps[warm_up - 1][0])


def same_torch() -> str:
    """The requirement for the release that s2s runs on."""
    return "torch==" + importlib.metadata.version("torch").partition("+")[0]


def install(name: str, environment: Path, requirements: list[list[str]], runner: Runner) -> None:
    """Make a peer's virtual environment, unless it is there. `requirements` has the arguments of each `pip install`."""
    stamp = environment / "installed"
    if stamp.exists() and stamp.read_text(encoding="utf-8") == repr(requirements):
        return
    note(f"installing {name} in {environment}")
    log = f"{environment.name}-install"
    runner.run(log, [sys.executable, "-m", "venv", environment])
    for arguments in requirements:
        runner.run(log, [environment / "bin" / "python", "-m", "pip", "install", *arguments])
    stamp.write_text(repr(requirements), encoding="utf-8")


class Toolkit(ABC):
    name: str
    key: str  # names its files

    def __init__(self, work: Path, data: Data, runner: Runner) -> None:
        self.data, self.runner, self.folder = data, runner, work / self.key
        self.folder.mkdir(parents=True, exist_ok=True)

    @abstractmethod
    def train(self, workload: Workload, seed: int) -> Trained:
        """A short run from nothing."""

    @abstractmethod
    def learn(self) -> None:
        """Train the model that translates, unless the work folder has it."""

    @abstractmethod
    def translate(self, part: str, beam: int, batch: int) -> Translated: ...

    @abstractmethod
    def latencies(self, part: str, beam: int) -> list[float]:
        """Seconds for each sentence, translated alone in a running process."""


class Peer(Toolkit):
    """A toolkit in a virtual environment of its own."""

    @property
    def environment(self) -> Path:
        return self.folder.with_name(f"{self.key}-env")

    @property
    def python(self) -> Path:
        return self.environment / "bin" / "python"

    @abstractmethod
    def requirements(self) -> list[list[str]]:
        """The arguments of each `pip install`."""

    def install(self) -> None:
        install(self.name, self.environment, self.requirements(), self.runner)
