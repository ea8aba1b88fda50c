"""The report of --profile: where steps spend their time, and how often the host launches, copies and waits."""

import bisect
import logging
import statistics
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile, record_function

from s2s.files.storage import write_file

if TYPE_CHECKING:
    from torch.autograd.profiler_util import FunctionEvent

logger = logging.getLogger("s2s.profile")

_STEP = "s2s step"
_TABLE_ROWS = 25
# For each thing that is counted, the prefixes of its events' names.
_GPU_EVENTS = {
    "kernel launches": ("cudaLaunchKernel", "cuLaunchKernel", "cudaLaunchCooperativeKernel"),
    "graph launches": ("cudaGraphLaunch",),
    "copies to the device": ("Memcpy HtoD",),
    "copies to the host": ("Memcpy DtoH",),
    "syncs": ("cudaStreamSynchronize", "cudaDeviceSynchronize", "cudaEventSynchronize"),
}


def _is_outermost_operator(event: "FunctionEvent") -> bool:
    parent = event.cpu_parent
    while parent and not parent.name.startswith("aten::"):
        parent = parent.cpu_parent
    return event.name.startswith("aten::") and not parent


def _kinds(event: "FunctionEvent") -> Iterator[str]:
    if _is_outermost_operator(event):
        yield "operator calls"
    if event.name == "aten::_local_scalar_dense":
        yield "values read"
    yield from (kind for kind, names in _GPU_EVENTS.items() if event.name.startswith(names))


def _time_table(
    title: str, events: Sequence["FunctionEvent"], time: Callable[["FunctionEvent"], float], steps: int
) -> list[str]:
    calls, totals = Counter(event.name for event in events), defaultdict[str, float](float)
    for event in events:
        totals[event.name] += time(event)
    whole, lines = sum(totals.values()) or 1, [f"{title:<60} {'ms/step':>9} {'share':>6} {'calls/step':>11}"]
    for name in sorted(totals, key=totals.__getitem__, reverse=True)[:_TABLE_ROWS]:
        total = totals[name]
        lines.append(f"{name[:60]:<60} {total / 1000 / steps:9.3f} {total / whole:6.1%} {calls[name] / steps:11.1f}")
    return lines


def report(events: Sequence["FunctionEvent"], steps: int, on_gpu: bool) -> list[str]:
    """Returns a report on the first `steps` steps. Medians discount the steps that capture a graph or validate."""
    marks = [event.time_range for event in events if event.name == _STEP and event.device_type == DeviceType.CPU]
    marks = sorted(marks, key=lambda mark: mark.start)[:steps]
    starts, end = [mark.start for mark in marks], marks[-1].end
    events = [event for event in events if event.name != _STEP]
    host = [event for event in events if event.device_type == DeviceType.CPU and event.time_range.start < end]
    device = [event for event in events if event.device_type != DeviceType.CPU]  # it runs behind the host
    counts = {kind: [0] * steps for kind in ("operator calls", "values read", *_GPU_EVENTS)}
    for event in host + device:
        for kind in _kinds(event):
            counts[kind][max(0, bisect.bisect(starts, event.time_range.start) - 1)] += 1
    lines = [f"Profile of {steps} step{'s' * (steps > 1)}, {(end - starts[0]) / 1000 / steps:.1f} ms each:"]
    lines += _time_table("operator, on the host", host, lambda event: event.self_cpu_time_total, steps)
    if on_gpu:
        lines += _time_table("kernel, on the device", device, lambda event: event.time_range.elapsed_us(), steps)
    for kind, numbers in counts.items():
        if on_gpu or kind not in _GPU_EVENTS:
            lines.append(f"{kind} a step: mean {statistics.mean(numbers):.1f}, median {statistics.median(numbers):g}")
    return lines


class Profiler:
    """A context manager whose `step` is called after each step. It reports after `steps` of them, or on exit.

    If `steps` is None, it does nothing.
    """

    def __init__(self, steps: int | None, device: torch.device, trace: Path) -> None:
        self.steps, self.on_gpu, self.trace, self.done = steps, device.type == "cuda", trace, 0
        self.profile: profile | None = None

    def __enter__(self) -> "Profiler":
        if self.steps:
            activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * self.on_gpu]
            self.profile = profile(activities=activities, acc_events=True)
            self.profile.start()
            self.mark = record_function(_STEP).__enter__()
        return self

    def step(self) -> None:
        if self.profile:
            self.done += 1
            if self.done == self.steps:
                self._finish(reporting=True)
            else:
                self.mark.__exit__(None, None, None)
                self.mark = record_function(_STEP).__enter__()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._finish(reporting=kind is None)

    def _finish(self, reporting: bool) -> None:
        finished, self.profile = self.profile, None
        if not finished:
            return
        self.mark.__exit__(None, None, None)
        finished.stop()
        if reporting and not self.done:
            logger.warning("--profile: there was no step to profile")
        elif reporting:
            for line in report(finished.events() or [], self.done, self.on_gpu):
                logger.info("%s", line)
            with tempfile.TemporaryDirectory() as folder:  # torch does not report a failed write
                finished.export_chrome_trace(str(draft := Path(folder, "trace.json")))
                write_file(self.trace, draft.read_bytes())
            logger.info('Wrote the trace to "%s"; Perfetto and chrome://tracing open it', self.trace)
