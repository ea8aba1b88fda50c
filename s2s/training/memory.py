"""Estimates the memory that training needs on the fused backend, from the sizes of the model and of a batch."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from s2s.backends.cpu.memory import FLOAT
from s2s.config.model import DropoutConfig
from s2s.data.batches import Batch
from s2s.errors import MemoryLimitError
from s2s.errors.recovery import is_out_of_memory
from s2s.model.interface import Network


class MemoryEstimate(NamedTuple):
    """The memory that each part of training takes, in bytes."""

    weights: int
    gradients: int
    optimizer: int
    activations: int

    def __str__(self) -> str:
        sizes = self._asdict() | {"total": sum(self)}
        return "Memory in MB: " + ", ".join(f"{name} {size / 1e6:.1f}" for name, size in sizes.items())

    def refusal(self) -> MemoryLimitError:
        """Returns the error for a single sentence that does not fit, with advice on what takes the most memory."""
        fixed = self.weights + self.gradients + self.optimizer
        if self.activations > fixed:
            return MemoryLimitError(
                "a single sentence does not fit in memory", "lower --max-seq-len, or free some memory"
            )
        return _too_large(f"its weights, gradients and optimiser state alone take {fixed / 1e6:,.1f} MB")


def _too_large(evidence: str) -> MemoryLimitError:
    return MemoryLimitError(
        f"the model does not fit in memory: {evidence}",
        "free some memory, or lower --rnn-num-hidden, --num-layers or the size of the vocabulary",
    )


@contextlib.contextmanager
def holding(network: Network) -> Iterator[None]:
    """Reports a lack of memory as a model that is too large. It wraps work that a smaller batch would not help."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        size = sum(weight.nbytes for weight in network.parameters())
        raise _too_large(f"its weights take {size / 1e6:,.1f} MB, and training takes several times that") from error


def count_memory(network: Network, state: list[Tensor], dropout: DropoutConfig, batch: Batch) -> MemoryEstimate:
    """Estimates the memory for one batch. `state` is every tensor that training keeps besides the weights."""
    weights = list(network.parameters())
    return MemoryEstimate(
        sum(weight.nbytes for weight in weights),
        sum(weight.nbytes for weight in weights if weight.requires_grad),
        sum(tensor.nbytes for tensor in state),
        FLOAT * network.activation_floats(batch, dropout),
    )
