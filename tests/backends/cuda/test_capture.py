"""The order of `CudaGraphPool`'s calls to torch, which are only noted. tests/gpu makes them for real."""

import contextlib
import gc
from types import SimpleNamespace

import pytest
import torch

from s2s.backends.cuda.capture import CudaGraphPool

ENTER = ["side waits for usual", "enter side", "synchronize", "empty_cache", "begin in pool"]
LEAVE = ["leave side", "usual waits for side"]


@pytest.fixture
def calls(monkeypatch):
    calls = []

    def stream(name):
        return SimpleNamespace(name=name, wait_stream=lambda other: calls.append(f"{name} waits for {other.name}"))

    @contextlib.contextmanager
    def switch(to):
        calls.append(f"enter {to.name}")
        try:
            yield
        finally:
            calls.append(f"leave {to.name}")

    class Graph:
        def capture_begin(self, pool=None, *, capture_error_mode):
            assert capture_error_mode == "thread_local" and not gc.isenabled()
            calls.append(f"begin in {pool}")

        def capture_end(self):
            calls.append("end")
            if calls[-2] == "sync":
                raise RuntimeError("operation failed due to a previous error during capture")

        def replay(self):
            calls.append("replay")

    parts = {"Stream": lambda _: stream("side"), "current_stream": lambda: stream("usual"), "stream": switch}
    parts |= {"device": contextlib.nullcontext, "current_device": int, "graph_pool_handle": lambda: "pool"}
    parts |= {name: lambda name=name: calls.append(name) for name in ("synchronize", "empty_cache")}
    for name, part in (parts | {"CUDAGraph": Graph}).items():
        monkeypatch.setattr(torch.cuda, name, part)
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", lambda *_: calls.append("leave pool"), raising=False)
    monkeypatch.setattr("s2s.backends.cuda.capture._IDLE_STREAMS", {})
    return calls


@torch.no_grad()
def test_a_capture_runs_on_the_side_stream_and_a_replay_on_the_usual_one(calls):
    replay, result = CudaGraphPool(torch.device("cpu")).capture(lambda: calls.append("work") or 7)
    replay()
    assert result == 7 and calls == [*ENTER, "work", "end", *LEAVE, "replay"] and gc.isenabled()


@pytest.mark.parametrize(("cause", "repair"), [("memory", []), ("sync", ["leave pool", "begin in None", "end"])])
def test_a_failed_capture_is_ended_and_its_first_error_stands(cause, repair, calls):
    def work():
        calls.append(cause)
        raise RuntimeError(cause)

    with pytest.raises(RuntimeError, match=cause):
        CudaGraphPool(torch.device("cpu")).capture(work)
    assert calls == [*ENTER, cause, "end", *repair, *LEAVE] and gc.isenabled()


def test_only_a_capture_after_an_ordinary_run_tidies_up(calls, monkeypatch):
    monkeypatch.setattr(gc, "collect", lambda: calls.append("collect"))
    pool = CudaGraphPool(torch.device("cpu"))
    for _ in range(2):
        pool.warm_up(list)
        for _ in range(3):
            pool.capture(list)
    assert [calls.count(name) for name in ("collect", "synchronize", "empty_cache", "end")] == [2, 2, 2, 6]


def test_pools_that_come_and_go_take_one_stream_and_never_that_of_a_live_pool(calls):
    lasting = CudaGraphPool(torch.device("cpu"))
    streams = [CudaGraphPool(torch.device("cpu")).stream for _ in range(40)]
    assert len(set(map(id, streams))) == 1 and streams[0] is not lasting.stream
