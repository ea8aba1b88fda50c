"""One training step: forward, backward and the update. It reads nothing back from the device."""

import logging

import numpy as np
import torch
from torch import Tensor

from s2s.backends.reference import Backend
from s2s.config.commands import TrainConfig
from s2s.data.batches import make_batch
from s2s.data.corpus import Corpus
from s2s.errors import MemoryLimitError, is_out_of_memory
from s2s.model.description import Model
from s2s.training.optimizer import Optimizer
from s2s.training.progress import Tally
from s2s.training.schedule import learning_rate

logger = logging.getLogger("s2s.training")


def seed_torch(*keys: int) -> None:
    """Each step has a seed of its own, so no generator's state has to be stored."""
    torch.manual_seed(int(np.random.SeedSequence(keys).generate_state(1, np.uint64)[0]))


class Updater:
    def __init__(
        self, model: Model, backend: Backend, corpus: Corpus, config: TrainConfig, checkpoint_updates: float
    ) -> None:
        self.network, self.with_eos = model.network, model.description.lengths.source_with_eos
        self.backend, self.corpus, self.config, self.checkpoint_updates = backend, corpus, config, checkpoint_updates
        trained = {name: weight for name, weight in self.network.named_parameters() if weight.requires_grad}
        self.optimizer = Optimizer(trained, config.optim, fused=backend.name == "fused")
        self.write_tally(Tally())
        self.warned = False

    def read_tally(self) -> Tally:
        return Tally(*self.tally.tolist())

    def write_tally(self, tally: Tally) -> None:
        self.tally = torch.tensor(tally, dtype=torch.float64, device=self.network.device)

    def rate(self, update: Tensor | int, scale: float) -> Tensor:
        t = torch.as_tensor(update, dtype=torch.float64)
        return learning_rate(self.config.schedule, t, self.checkpoint_updates) * scale

    def step(self, batches: list[np.ndarray], seed: tuple[int, ...], rate_scale: float) -> int:
        """Returns the number of target tokens."""
        offsets, config = self.corpus.target.offsets, self.config.batch
        tokens = sum(int((offsets[batch + 1] - offsets[batch] + 1).sum()) for batch in batches)
        divisor = tokens if config.loss_normalization_type == "valid" else config.batch_size * len(batches)
        sums = self._gradients(batches, divisor, seed)
        updates, skipped, smoothed, nll, correct, seen, streak, last_norm = self.tally.unbind()  # as in Tally
        finite, norm = self.optimizer.step(self.rate(updates + 1, rate_scale), sums[:2].sum())
        smoothed_now, nll_now, correct_now = (self.tally[2:5] + sums).unbind()
        applied = [updates + 1, skipped, smoothed_now, nll_now, correct_now, seen + tokens, streak * 0, norm.double()]
        dropped = [updates, skipped + 1, smoothed, nll, correct, seen, streak + 1, last_norm]
        self.tally = torch.where(finite, torch.stack(applied), torch.stack(dropped))
        return tokens

    def _gradients(self, batches: list[np.ndarray], divisor: int, seed: tuple[int, ...]) -> Tensor:
        """Accumulate the gradients, in smaller batches if memory runs out. Returns the sums of `Loss`."""
        while True:
            seed_torch(*seed)
            sums: list[Tensor] = []
            try:
                for batch in batches:
                    sums.append(self._backward(batch, divisor))
                return torch.stack(sums).sum(0)
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
            # A backward pass that failed midway has left part of its gradients behind, so all start again.
            self.optimizer.clear_gradients()
            size = len(batches[len(sums)])
            if size == 1:
                raise MemoryLimitError("a single sentence does not fit in memory; lower --max-seq-len")
            logger.log(
                logging.DEBUG if self.warned else logging.WARNING,
                "Out of memory on a batch of %d sentences: splitting it, for the same update. "
                "A lower --batch-size with a higher --update-interval would be faster",
                size,
            )
            self.warned = True
            batches = [part for batch in batches for part in np.array_split(batch, 2 if len(batch) >= size else 1)]

    def _backward(self, indices: np.ndarray, divisor: int) -> Tensor:
        batch = make_batch(self.corpus, indices, self.with_eos).to(self.network.device)
        loss = self.network.loss(self.backend, batch, self.config.batch.label_smoothing, self.config.dropout)
        if loss.smoothed.requires_grad:
            (loss.smoothed / divisor).backward()
        return torch.stack([part.detach().double() for part in loss])
