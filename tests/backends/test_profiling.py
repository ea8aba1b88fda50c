import json
import logging
from types import SimpleNamespace

import pytest
import torch
from torch.autograd import DeviceType
from torch.autograd.profiler_util import Interval

from s2s.backends.profiling import Profiler, report
from s2s.errors import WriteError

X = torch.ones(3, 3)


def work(profiler, steps):
    with profiler:
        for _ in range(steps):
            (X @ X @ X).sum().item()
            profiler.step()
        X.neg()


@pytest.mark.parametrize(("wanted", "counted"), [(2, 2), (9, 3)])
def test_it_counts_the_steps_asked_for_or_those_there_are(wanted, counted, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "s2s"):
        work(Profiler(wanted, X.device, tmp_path / "trace.json"), 3)
    assert f"Profile of {counted} steps" in caplog.text and "aten::neg" not in caplog.text
    assert {"operator calls a step: mean 4.0, median 4", "values read a step: mean 1.0, median 1"} < {*caplog.messages}
    assert [line.split()[-1] for line in caplog.messages if line.startswith("aten::mm ")] == ["2.0"]
    events = json.loads((tmp_path / "trace.json").read_bytes())["traceEvents"]
    assert sum(event.get("name") == "aten::mm" for event in events) == 2 * counted


@pytest.mark.parametrize(("wanted", "steps"), [(None, 2), (2, 0)])
def test_without_the_flag_or_without_steps_it_writes_nothing(wanted, steps, tmp_path, caplog):
    work(Profiler(wanted, X.device, tmp_path / "trace.json"), steps)
    assert not list(tmp_path.iterdir()) and ("no step" in caplog.text) == bool(wanted)


def test_a_trace_that_cannot_be_written_is_one_line(tmp_path):
    with pytest.raises(WriteError, match="trace.json"):
        work(Profiler(1, X.device, tmp_path / "missing" / "trace.json"), 1)


def test_a_gpus_launches_copies_and_syncs():
    def event(name, start, length=1, device=DeviceType.CPU):
        span = Interval(start, start + length)
        return SimpleNamespace(name=name, time_range=span, device_type=device, cpu_parent=None, self_cpu_time_total=1)

    events = [event("s2s step", 0, 10), event("s2s step", 10, 10), event("cudaDeviceSynchronize", 25)]
    events += [event("cudaLaunchKernel", 1), event("cuLaunchKernelEx", 2), event("cudaGraphLaunch", 11)]
    events += [event("cudaStreamSynchronize", 12), event("Memcpy HtoD (Pinned -> Device)", 22, 2000, DeviceType.CUDA)]
    lines = report(events, 2, on_gpu=True)
    assert [line.split("mean ")[1][:3] for line in lines[-5:]] == ["1.0", "0.5", "0.5", "0.0", "0.5"]
    assert [line.split()[-3] for line in lines if line.startswith("Memcpy")] == ["1.000"]
