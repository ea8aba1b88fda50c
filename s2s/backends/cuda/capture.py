"""Captures the kernels that a function launches, so that one call can launch them all again."""

import contextlib
import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Protocol, TypeVar

import torch

Result = TypeVar("Result")

_CAPTURING = threading.Lock()  # no capture may run while another thread synchronises or empties the cache


class GraphPool(Protocol):
    """Graphs that share their memory. A replay may overwrite whatever was allocated by a later capture."""

    def warm_up(self, work: Callable[[], Result]) -> Result:
        """Runs `work` on the capture stream, so that whatever is compiled or allocated on first use exists."""
        ...

    def capture(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """Returns a replay function and `work`'s result. Nothing runs yet: each replay fills the result's tensors."""
        ...


@contextlib.contextmanager
def _gc_disabled() -> Iterator[None]:
    """Disables the garbage collector. It could destroy some other graph, which CUDA forbids during a capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


_IDLE_STREAMS: dict[torch.device, list[torch.cuda.Stream]] = {}


def _lend_stream(device: torch.device, pool: object) -> torch.cuda.Stream:
    """Gives a pool a stream of its own, since dropping a graph can free cuBLAS's workspace for its stream.

    torch hands out a few streams round-robin. The streams of dropped pools are reused, so that it does not wrap around.
    """
    idle = _IDLE_STREAMS.setdefault(device, [])
    try:
        stream = idle.pop()
    except IndexError:
        stream = torch.cuda.Stream(device)
    weakref.finalize(pool, idle.append, stream)
    return stream


class CudaGraphPool:
    """A `GraphPool` on a GPU. Drop all its graphs at once, and the pool with them: they share cuBLAS's workspace."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream, self.handle = device, _lend_stream(device, self), torch.cuda.graph_pool_handle()
        self.needs_cleanup = True  # eager runs leave garbage and cached memory behind

    @contextlib.contextmanager
    def _on_side_stream(self) -> Iterator[None]:
        """Switches to the pool's stream, as the default one cannot be captured. Each stream waits for the other."""
        with _CAPTURING, torch.cuda.device(self.device):
            previous = torch.cuda.current_stream()
            self.stream.wait_stream(previous)
            try:
                with torch.cuda.stream(self.stream):
                    yield
            finally:
                previous.wait_stream(self.stream)

    def warm_up(self, work: Callable[[], Result]) -> Result:
        self.needs_cleanup = True
        with self._on_side_stream():
            return work()

    def capture(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """Captures `work` without `torch.cuda.graph`, which leaves the side stream current if a capture fails."""
        cleans_up, self.needs_cleanup = self.needs_cleanup, False
        if cleans_up and torch.is_grad_enabled():
            gc.collect()  # a weight's autograd node keeps the stream it was made on, while any old pass holds it
        graph = torch.cuda.CUDAGraph()
        with self._on_side_stream(), _gc_disabled():
            if cleans_up:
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
        """Ends a capture. If CUDA aborted it, resets torch's allocator and generator, which may still be capturing."""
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
