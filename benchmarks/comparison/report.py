"""Alternates contenders, and prints medians with their range and ratios with their targets."""

import statistics
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

Result = TypeVar("Result")


class Target(NamedTuple):
    low: float | None = None
    high: float | None = None

    def is_met(self, value: float) -> bool:
        return (self.low is None or value >= self.low) and (self.high is None or value <= self.high)

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return f"at least {self.low:g}" if self.high is None else f"at most {self.high:g}"
        return f"{self.low:g} to {self.high:g}"


def alternate(contenders: Mapping[str, Callable[[int], Result]], rounds: int) -> dict[str, list[Result]]:
    """Each is called with the round's number. The order turns each round, so that a drift favours none."""
    results: dict[str, list[Result]] = {name: [] for name in contenders}
    for number in range(1, rounds + 1):
        for name in contenders if number % 2 else reversed(list(contenders)):
            results[name].append(contenders[name](number))
    return results


def heading(title: str) -> None:
    print(f"\n{title}", flush=True)


def row(label: str, text: str) -> None:
    print(f"  {label:42} {text}", flush=True)


def figure(label: str, samples: Iterable[float], unit: str, digits: int = 0, remark: str = "") -> float:
    """Print the median and the range, and return the median."""
    values = list(samples)
    median = statistics.median(values)
    spread = f" ({min(values):,.{digits}f} to {max(values):,.{digits}f})" if len(values) > 1 else ""
    row(label, f"{median:,.{digits}f} {unit}{spread}{remark and ', '}{remark}")
    return median


def verdict(label: str, value: float, target: Target | None) -> None:
    judged = f"  [target {target}: {'met' if target.is_met(value) else 'MISSED'}]" if target else ""
    row(label, f"{value:.3f}{judged}")
