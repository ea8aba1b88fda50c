"""Takes one training step: the forward pass, the backward pass and the update. It never waits for the device."""

import copy
import logging
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from torch import Tensor

from s2s.backends.protocols import Loss
from s2s.backends.reference import Backend
from s2s.config.commands import TrainConfig
from s2s.data.batches import Batch, make_batch, split_by_length
from s2s.data.corpus import Corpus
from s2s.data.softmax_sample import SoftmaxSampler
from s2s.errors.recovery import is_out_of_memory
from s2s.model.description import Model
from s2s.training.cpu_update import CpuUpdate
from s2s.training.distributed.data_parallel import GradientAllReduce, split
from s2s.training.distributed.team import Team
from s2s.training.graphed_update import GraphedUpdate
from s2s.training.memory import MemoryEstimate, count_memory, holding
from s2s.training.optim.flat import FlatOptimizer, flatten
from s2s.training.optim.optimizer import Optimizer
from s2s.training.optim.schedule import Schedule
from s2s.training.passes import Passes
from s2s.training.progress import Tally
from s2s.training.read_ahead import ReadAhead
from s2s.training.update import Update

logger = logging.getLogger("s2s.device")

# On a CPU, a batch is split by length if that saves as much padding as an extra pass costs.
_PASS_COST = 300_000  # in source positions x hidden units
_RECORDED_PASS_COST = 250  # in source positions, since both costs grow with the model alike
_LARGEST_PASS, _MIN_ROWS = 3_000_000, 72  # positions x hidden units; and the sentences that keep matrix products fast


def mixed_seed(*keys: int) -> int:
    return int(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0])


def seed_torch(*keys: int) -> None:
    """Seeds torch from the keys. Each step has its own seed, so no generator state has to be stored."""
    if torch.cuda.is_available():
        torch.manual_seed(mixed_seed(*keys))
    else:  # `torch.manual_seed` would record a stack trace for each kind of device that is not initialised
        torch.default_generator.manual_seed(mixed_seed(*keys))


class Updater:
    def __init__(
        self, model: Model, backend: Backend, corpus: Corpus, config: TrainConfig, schedule: Schedule, team: Team
    ) -> None:
        self.network = model.network
        self.with_eos = model.description.lengths.source_with_eos
        self.backend = backend
        self.corpus = corpus
        self.config = config
        self.schedule = schedule
        trained = {name: weight for name, weight in self.network.named_parameters() if weight.requires_grad}
        self.passes = Passes(self.network, backend, config)
        self.team = team
        self.all_reduce = GradientAllReduce(trained.values(), self.team) if self.team.size > 1 else None
        self.saved_model = model  # the one that is validated and saved; with weight averaging, the average
        if config.optim.weight_average_decay:
            self.saved_model = Model(model.description, copy.deepcopy(model.network).requires_grad_(False))
        strict = config.device.backend == "fused"
        self.update = self._new_update(trained)
        self.graphed_update = GraphedUpdate(self.update, schedule, strict) if self.passes.graphed else None
        self.optimizer = self.update.optimizer
        self.read_ahead = None
        if model.description.codec.vector_size:
            self.read_ahead = ReadAhead(partial(make_batch, corpus, source_with_eos=self.with_eos))
        self.sampler = None
        if self.passes.objective.is_sampled:
            self.sampler = SoftmaxSampler(corpus, self.network.sizes.target, config.batch.softmax_samples)
        self.warned = False

    def _new_update(self, trained: Mapping[str, Tensor]) -> Update:
        average = {}
        if self.saved_model.network is not self.network:
            average = {name: mean for name, mean in self.saved_model.network.named_parameters() if name in trained}
        if graphed := self.passes.graphed:
            flat = FlatOptimizer(trained, graphed.gradients, self.config.optim)
            return Update(flat, flatten(average).buffers, self.backend.dtype)
        if average:
            self.backend.arrange(self.saved_model.network)
        optimizer = Optimizer(trained, self.config.optim, fused=self.backend.name == "fused")
        if (runtime := self.backend.runtime()) and optimizer.fused and self.passes.recorded:
            return CpuUpdate(optimizer, average, runtime.library)
        return Update(optimizer, average, self.backend.dtype)

    def tensors(self) -> dict[str, dict[str, Tensor]]:
        """Returns the tensors of a training state by section. They are the live tensors, not copies."""
        sections = {"weights": dict[str, Tensor](self.network.named_parameters()), "optimizer": self.optimizer.state()}
        if self.saved_model.network is not self.network:
            sections["average"] = dict(self.saved_model.network.named_parameters())
        if self.update.loss_scale:
            sections["loss_scale"] = self.update.loss_scale.state()
        return sections

    @torch.no_grad()
    def restore(self, stored: Mapping[str, Mapping[str, Tensor]], *sections: str) -> None:
        """Loads these sections. A missing optimiser state or loss scale is reset; a missing average is the weights."""
        for section, live in self.tensors().items():
            source = stored.get(section) or (stored.get("weights") if section == "average" else None)
            for name, tensor in live.items() if section in sections else ():
                tensor.zero_() if source is None else tensor.copy_(source[name])

    def follow_leader(self) -> None:
        """Overwrites this worker's weights and optimiser state with the first worker's."""
        self.team.broadcast_tensors(tensor for section in self.tensors().values() for tensor in section.values())

    def read_tally(self) -> Tally:
        return Tally(*self.team.broadcast(self.update.tally.tolist()))

    def write_tally(self, tally: Tally) -> None:
        self.update.tally.copy_(torch.tensor(tally, dtype=torch.float64))

    def prefetch(self, batches: list[np.ndarray], upcoming: Callable[[], list[np.ndarray]]) -> None:
        """Tells the read-ahead thread, if there is one, the batches of this step and of the next."""
        if self.read_ahead:
            self.read_ahead.expected = [*self._own_batches(batches), *self._own_batches(upcoming())][1:]

    def step(self, batches: list[np.ndarray], seed: tuple[int, ...], rate_scale: float) -> int:
        """Takes one step, and returns its number of target tokens. Every worker passes in the whole batches."""
        offsets, config = self.corpus.target.offsets, self.config.batch
        tokens = sum(int((offsets[batch + 1] - offsets[batch] + 1).sum()) for batch in batches)
        divisor = tokens if config.loss_normalization_type == "valid" else config.batch_size * len(batches)
        sums = self._gradients(self._own_batches(batches), divisor, seed)
        if self.all_reduce:
            sums = self.all_reduce(sums)
        with holding(self.network):
            if self.graphed_update:
                self.graphed_update(sums, tokens, rate_scale)
            else:
                self.update(sums, tokens, self.update.next_rate(self.schedule) * rate_scale)
        return tokens

    def _own_batches(self, batches: list[np.ndarray]) -> list[np.ndarray]:
        """Returns this worker's share of the batches, split into the parts that go through the model together."""
        if self.team.size > 1:
            shares = (split(self.corpus, batch, self.team.size)[self.team.rank] for batch in batches)
            batches = [share for share in shares if len(share)]
        if self.network.device.type != "cpu":  # a GPU pays more for a second pass than for padding
            return batches
        least = _RECORDED_PASS_COST if self.passes.recorded else _PASS_COST / self.network.config.width
        parts = [part for batch in batches for part in split_by_length(self.corpus, batch, least)]
        return [piece for part in parts for piece in self._split_huge(part)] if self.passes.recorded else parts

    def _padded_size(self, part: np.ndarray) -> int:
        """Returns the number of source and target positions, including padding."""
        sides = self.corpus.source, self.corpus.target
        return len(part) * sum(int((side.offsets[part + 1] - side.offsets[part]).max()) + 1 for side in sides)

    def _split_huge(self, part: np.ndarray) -> list[np.ndarray]:
        """Splits a huge batch, since a few smaller passes are almost as fast and take less memory."""
        if len(part) < 2 * _MIN_ROWS:
            return [part]
        wanted = -(-self._padded_size(part) * self.network.config.width // _LARGEST_PASS)
        return np.array_split(part, min(wanted, len(part) // _MIN_ROWS))

    def _largest_pass(self, batches: list[np.ndarray]) -> list[np.ndarray]:
        """Returns a list of this worker's largest part of the batches, or an empty list if it has none."""
        return sorted(self._own_batches(batches), key=self._padded_size, reverse=True)[:1]

    def memory(self, batches: list[np.ndarray]) -> MemoryEstimate:
        state = [tensor for name, section in self.tensors().items() if name != "weights" for tensor in section.values()]
        batch = make_batch(self.corpus, (self._largest_pass(batches) or batches)[0], self.with_eos)
        estimate = count_memory(self.network, state, self.config.dropout, batch)
        if recorded := self.passes.recorded:
            return estimate._replace(activations=recorded.bytes_for(self._with_sample(batch, ())))
        return estimate

    def try_largest_batch(self, batches: list[np.ndarray]) -> None:
        """Runs the largest batch without an update, so that a lack of memory shows now and not hours into the run."""
        self._gradients(self._largest_pass(batches), 1, (0, 2**32))
        self.optimizer.clear_gradients()

    def _gradients(self, batches: list[np.ndarray], divisor: int, seed: tuple[int, ...]) -> Tensor:
        """Accumulates the gradients, in smaller batches if memory runs out, and returns the sums of `Loss`."""
        if not batches:
            return torch.zeros(len(Loss._fields), dtype=torch.float64, device=self.network.device)
        while True:
            seed_torch(*seed, *([] if self.team.leads else [self.team.rank]))  # workers' dropout masks differ
            sums: list[Tensor] = []
            try:
                for batch in batches:
                    sums.append(self._backward(batch, divisor, seed))
                return sums[0] if len(sums) == 1 else torch.stack(sums).sum(0)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
            # A backward pass that failed midway has left part of its gradients behind, so all start again.
            self.optimizer.clear_gradients()
            self.backend.release()
            size = len(batches[len(sums)])
            if size == 1:
                if not (self.passes.graphed and self.passes.graphed.graphs.enabled):
                    raise self.memory([batches[len(sums)]]).refusal()
                self.passes.graphed.give_up_graphs()
                continue
            logger.log(
                logging.DEBUG if self.warned else logging.WARNING,
                "Out of memory on a batch of %d sentences: splitting it, for the same update. "
                "A lower --batch-size with a higher --update-interval would be faster",
                size,
            )
            self.warned = True
            batches = [part for batch in batches for part in np.array_split(batch, 2 if len(batch) >= size else 1)]

    def _with_sample(self, batch: Batch, seed: tuple[int, ...]) -> Batch:
        return self.sampler(batch, mixed_seed(*seed)) if self.sampler else batch

    def _backward(self, indices: np.ndarray, divisor: int, seed: tuple[int, ...]) -> Tensor:
        unk_options = (self.config.dropout.copy_unknown_rate, mixed_seed(*seed) >> 2) if self.corpus.copying else ()
        if self.read_ahead:
            batch = self.read_ahead.take(indices)
        else:
            batch = make_batch(self.corpus, indices, self.with_eos, *unk_options)
        batch = self._with_sample(batch, (*seed, int(indices[0])))
        if recorded := self.passes.recorded:
            return recorded.add_gradients(batch, 1 / divisor)
        on_device = torch.full((), float(divisor), device=self.network.device)
        return self.passes(batch, on_device / self.update.loss_scale.value if self.update.loss_scale else on_device)
