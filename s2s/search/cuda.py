"""Beam search on a GPU: one CUDA graph encodes, another takes a step, and the host polls only every few steps."""

import threading
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from s2s.backends import uses_graphs
from s2s.backends.cuda.graphs import Graphs
from s2s.backends.cuda.transfer import PinnedBatch
from s2s.config.common import DeviceConfig
from s2s.config.search import SearchConfig
from s2s.data.batches import SourceBatch
from s2s.model.ensemble import Ensemble
from s2s.model.padding import round_up, source_positions
from s2s.search.cuda_beam import MARKERS, CudaBeam, Settings
from s2s.search.final_beams import FinalBeams
from s2s.search.task import (
    Poll,
    SearchResult,
    Task,
    never_cancel,
    traced_back,
)

LOOK_EVERY = 4  # steps
MAX_GRAPHS = 128  # two for each shape and choice of options
WIDEST_BEAM = 64  # in a wider beam, finished hypotheses and empty slots would be much of the work
_BITS = 2  # significant bits of a padded size: 8, 12, 16, 24, ...


class SearchCache:
    """One ensemble's CUDA graphs. They share their memory, so only one search runs at a time."""

    def __init__(self, ensemble: Ensemble, config: DeviceConfig) -> None:
        self.lock = threading.Lock()
        self.graphs = Graphs("search", ensemble.device, ensemble.backend.dtype, config.backend == "fused", MAX_GRAPHS)
        self.graphs.enabled = uses_graphs(config, ensemble.device, ensemble.backend)


def supports(ensemble: Ensemble, tasks: Sequence[Task], config: SearchConfig) -> bool:
    """Returns whether the GPU search applies. Rules and allowed outputs need the host; shortlists vary in size."""
    are_plain = all(task.rules is None and task.words is None and task.allowed is None for task in tasks)
    return are_plain and config.beam_size <= WIDEST_BEAM and all(m.network.suits_graphs for m in ensemble.models)


class CudaSearch:
    """A search of one batch on the GPU, with the same results as `PlainSearch`."""

    def __init__(
        self, ensemble: Ensemble, tasks: Sequence[Task], config: SearchConfig, with_attention: bool, cache: SearchCache
    ) -> None:
        self.ensemble, self.tasks, self.config, self.cache = ensemble, tasks, config, cache
        first = config.beam_search_stop == "first"
        margin = config.beam_margin or 0.0
        self.settings = Settings(config.beam_size, config.beam_prune, margin, first, config.cost, with_attention)

    def run(self, poll: Poll = never_cancel) -> list[list[SearchResult]]:
        with self.cache.lock, torch.inference_mode():
            costs, nll, choices, attention = self._search(poll)
        if attention is None and self.config.nbest_size == 1:
            real, limits = slice(len(self.tasks)), np.array([task.limit for task in self.tasks])  # the rest is padding
            return FinalBeams.traced(costs[real], nll[real], choices[:, :, real], limits).results()
        found, with_eos = [], self.ensemble.lengths[0].source_with_eos
        for k, task in enumerate(self.tasks):
            weights = None if attention is None else list(attention[:, k, :, : len(task.source.tokens) + with_eos])
            found.append(
                traced_back(costs[k], nll[k], choices[:, :, k].tolist(), task.limit, self.config.nbest_size, weights)
            )
        return found

    def _pinned_batch(self, padded: bool) -> tuple[PinnedBatch, list[SourceBatch]]:
        """Returns `CudaBeam`'s tensor arguments in pinned memory, and the source batches that they include."""
        ensemble, count = self.ensemble, len(self.tasks)
        rows, networks = round_up(count, _BITS) if padded else count, [model.network for model in ensemble.models]
        spare = [0] * (rows - count)
        tensors = [
            torch.from_numpy(np.array([task.limit for task in self.tasks] + spare, np.int64)),
            torch.from_numpy(np.array([task.expected_length for task in self.tasks] + spare, np.float32)),
            torch.tensor([*MARKERS, *ensemble.blank_tokens]),
        ]
        sources = ensemble.batches([task.source for task in self.tasks])
        if padded:
            sources = [src.padded(source_positions(len(src.tokens), _BITS, networks), rows) for src in sources]
        return PinnedBatch(tensors + [part for src in sources for part in src.tensors()], ensemble.device), sources

    def _search(self, poll: Poll) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
        """Returns the last costs and nll (B, K), and all choices (T, 2, B, K) and attention weights (T, B, K, S)."""
        graphs, settings = self.cache.graphs, self.settings
        if len(graphs.graphs) + 2 > graphs.most:  # a server's requests change over time
            graphs.release()
        pinned, sources = self._pinned_batch(graphs.enabled)
        # The beam is safe in the graphs' memory pool: until the search ends, only its step runs, captured after it.
        start = partial(CudaBeam, self.ensemble, settings, sources)
        beam = graphs.run(settings, start, pinned, shown=CudaBeam.contents, kind=("start", settings))
        changing, choices = beam.changing(), []
        attention: list[Tensor] = []
        for step in range(1, max(task.limit for task in self.tasks) + 1):
            poll()
            graphs.run(beam, beam.step, changed=changing, kind=("step", settings))
            choices.append(beam.choice.clone())
            if settings.with_attention:
                attention.append(beam.attention.unflatten(0, beam.costs.shape).clone())
            if step % LOOK_EVERY == 0 and beam.ended.cpu().all():
                break
        costs, nll = torch.stack([beam.costs, beam.nll]).cpu().numpy()
        return (
            costs,
            nll,
            torch.stack(choices).cpu().numpy(),
            torch.stack(attention).cpu().numpy() if attention else None,
        )
