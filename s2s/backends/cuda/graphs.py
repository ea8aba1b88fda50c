"""Runs work from a CUDA graph for each shape, and checks the first graphs' first replays against eager runs."""

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from s2s.backends.comparison import TOLERANCES, differences, fall_back, summarize
from s2s.backends.cuda.capture import CudaGraphPool, GraphPool, Result
from s2s.backends.cuda.transfer import PinnedBatch
from s2s.backends.foreach import copy_all
from s2s.errors.recovery import is_gpu_fault, is_out_of_memory

logger = logging.getLogger("s2s.backends")

CHECKED_GRAPHS = 2  # for each kind of work. Later graphs differ from them only in their shapes
CHECKED_REPLAYS = 2  # the second has other inputs, so it exposes any value that the capture has frozen


def _save_rng_state(device: torch.device) -> Callable[[], object]:
    """Returns a function that restores the device's random generator to its present state."""
    if device.type == "cuda":
        return partial(torch.cuda.set_rng_state, torch.cuda.get_rng_state(device), device)
    return partial(torch.set_rng_state, torch.get_rng_state())


class _NeedsWarmUp(Exception):
    """A capture without an eager run has failed. Its shape may be the first to use some library."""


@dataclass
class _Graph:
    buffer: Tensor | None  # where it reads its batch
    checks: int  # replays that are still to be compared
    replay: Callable[[], None] | None = None
    result: Any = None


class Graphs:
    """A cache of up to `most` graphs in one pool; other shapes run eagerly. It serves one thread at a time.

    `name` is for messages. `random` says that the work draws random numbers.
    """

    def __init__(
        self, name: str, device: torch.device, dtype: torch.dtype, strict: bool, most: int, random: bool = False
    ) -> None:
        self.name, self.device, self.tolerance = name, device, TOLERANCES[dtype]
        self.strict, self.most, self.random = strict, most, random
        self.enabled = True
        self.pool: GraphPool | None = None
        self.graphs: dict[Hashable, _Graph] = {}
        self.counts = Counter[Hashable]()  # the number of graphs of each kind

    def release(self) -> None:
        """Drops every graph. Work that comes again is captured again."""
        if self.graphs and self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()  # replays may still be queued
        self.graphs, self.pool = {}, None
        self.counts.clear()

    def run(
        self,
        key: Hashable,
        work: Callable[..., Result],
        pinned: PinnedBatch | None = None,
        changed: Sequence[Tensor] = (),
        shown: Callable[[Result], Sequence[Tensor]] = lambda result: (),
        kind: Hashable = None,
    ) -> Result:
        """Calls `work` on the tensors of `pinned`. The effect is that of one call, even if a check runs it again.

        With one key and one layout of the batch, the work must launch the same kernels on the same tensors.
        `changed` are the tensors that it writes to, and `shown` lists those in its result. A graph's result is the
        same object each time, and is valid only until an older graph runs. Work of one `kind` runs the same code.
        """
        key = key, pinned and pinned.layout
        graph = self.graphs.get(key)
        try:
            buffer = pinned.send(graph.buffer if graph else None) if pinned else None
            if graph and graph.replay and not graph.checks:
                graph.replay()
                return graph.result
            inputs = pinned.unpack(buffer) if pinned and buffer is not None else []
            if not graph and (not self.enabled or len(self.graphs) >= self.most):
                return work(*inputs)
            graph = self.graphs[key] = graph or self._new_graph(buffer, kind)
            with contextlib.suppress(_NeedsWarmUp):
                return self._capture_and_check(graph, lambda: work(*inputs), changed, shown)
            self.release()
            graph = self.graphs[key] = _Graph(buffer, CHECKED_REPLAYS)
            return self._capture_and_check(graph, lambda: work(*inputs), changed, shown)
        except BaseException:
            self.release()  # a pool may not outlive its graphs, and this frees memory if that ran out
            raise

    def _new_graph(self, buffer: Tensor | None, kind: Hashable) -> _Graph:
        self.counts[kind] += 1
        return _Graph(buffer, CHECKED_REPLAYS if self.counts[kind] <= CHECKED_GRAPHS else 0)

    def _capture_and_check(
        self,
        graph: _Graph,
        work: Callable[[], Result],
        changed: Sequence[Tensor],
        shown: Callable[[Result], Sequence[Tensor]],
    ) -> Result:
        """Captures the graph if needed, and replays it. While checks remain, it first runs eagerly and undoes that.

        If the capture then fails or the two differ, graphs are disabled. Running out of memory leaves `changed` intact.
        """
        pool = self.pool = self.pool or CudaGraphPool(self.device)
        before = [tensor.clone() for tensor in changed] if graph.checks else []
        rewind = _save_rng_state(self.device) if self.random else None

        def undo() -> None:
            if before:
                copy_all(changed, before)
            if rewind:
                rewind()

        try:
            expected = [*shown(pool.warm_up(work)), *(tensor.clone() for tensor in changed)] if graph.checks else None
        except BaseException:
            undo()
            raise
        try:
            if not graph.replay:
                graph.replay, graph.result = pool.capture(work)
                logger.debug("Captured graph %d of %s", len(self.graphs), self.name)
            undo()
            graph.replay()
            if expected is None:
                return graph.result
            error = max(differences([*shown(graph.result), *changed], expected))
            if error <= self.tolerance:
                graph.checks -= 1
                return graph.result
            reason = f"a replay differs from an eager run by {error:.2g}"
        except Exception as failure:
            undo()
            if is_out_of_memory(failure) or is_gpu_fault(failure):
                raise
            if expected is None:
                raise _NeedsWarmUp from failure
            reason = f"the capture failed with {summarize(failure)}"
        self.enabled = False
        self.release()
        fall_back(f"CUDA graphs for {self.name}", reason, "one launch a kernel, as with --no-cuda-graphs", self.strict)
        undo()
        return work()
