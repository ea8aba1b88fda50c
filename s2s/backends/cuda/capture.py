"""Captures the kernels that a function launches, so that one call can launch them all again."""

import contextlib
import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

import torch

Result = TypeVar("Result")

_CAPTURING = threading.Lock()  # one capture must not meet another's synchronising, or its emptying of the cache


class GraphPool(Protocol):
    """Graphs that share their memory. A replay may overwrite whatever was allocated by a later capture."""

    def warm_up(self, work: Callable[[], Result]) -> Result:
        """Run `work` where it will be captured, so that what is compiled or allocated on first use exists."""
        ...

    def capture(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """The replay, and what `work` returned. Nothing is computed: each replay fills the tensors in that."""
        ...


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """The collector could destroy some other graph, which CUDA forbids during a capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


_IDLE_STREAMS: dict[torch.device, list[torch.cuda.Stream]] = {}


def _lend_stream(device: torch.device, pool: object) -> torch.cuda.Stream:
    """No two pools may share one, since dropping a graph can free cuBLAS's workspace for its stream.

    torch hands out a few streams in turn. So those of dropped pools are used again, and its turn does not come round.
    """
    idle = _IDLE_STREAMS.setdefault(device, [])
    try:
        stream = idle.pop()
    except IndexError:
        stream = torch.cuda.Stream(device)
    weakref.finalize(pool, idle.append, stream)
    return stream


class CudaGraphPool:
    """Its graphs should be dropped all at once, and the pool with them: they share cuBLAS's workspace too."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream, self.handle = device, _lend_stream(device, self), torch.cuda.graph_pool_handle()
        self.has_leftovers = True  # of ordinary runs: garbage, and cached memory

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        """The default stream cannot be captured. Each stream waits for the other, so they never overlap."""
        with _CAPTURING, torch.cuda.device(self.device):
            usual = torch.cuda.current_stream()
            self.stream.wait_stream(usual)
            try:
                with torch.cuda.stream(self.stream):
                    yield
            finally:
                usual.wait_stream(self.stream)

    def warm_up(self, work: Callable[[], Result]) -> Result:
        self.has_leftovers = True
        with self._aside():
            return work()

    def capture(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """Not with `torch.cuda.graph`, which leaves the side stream current after a capture that fails."""
        tidies, self.has_leftovers = self.has_leftovers, False
        if tidies and torch.is_grad_enabled():
            gc.collect()  # a weight's autograd node keeps the stream it was made on, while any old pass holds it
        graph = torch.cuda.CUDAGraph()
        with self._aside(), _no_collection():
            if tidies:
                torch.cuda.synchronize()
                torch.cuda.empty_cache()  # the allocator cannot give memory back while it captures
            # In this mode other threads, such as a server's or NCCL's, may go on using the device.
            graph.capture_begin(self.handle, capture_error_mode="thread_local")
            try:
                result = work()
            except BaseException:
                with contextlib.suppress(RuntimeError):
                    self._end(graph)
                raise
            self._end(graph)
        return graph.replay, result

    def _end(self, graph: torch.cuda.CUDAGraph) -> None:
        """If CUDA has called the capture off, torch may leave its allocator and its generator capturing."""
        try:
            graph.capture_end()
        except RuntimeError:
            with contextlib.suppress(RuntimeError, AttributeError):
                torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), self.handle)
            with contextlib.suppress(RuntimeError):  # a capture that succeeds resets the generator
                scratch, trivial = torch.zeros(1, device=self.device), torch.cuda.CUDAGraph()
                trivial.capture_begin(capture_error_mode="thread_local")
                try:
                    scratch.add_(1)
                finally:
                    trivial.capture_end()
            raise
