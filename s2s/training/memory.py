"""The memory that training needs, counted from the sizes of the model and of a batch, for the fused backend."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from s2s.backends.fused.loss import chunk_rows
from s2s.config.model import DropoutConfig
from s2s.data.batches import Batch
from s2s.errors import MemoryLimitError
from s2s.errors.recovery import is_out_of_memory
from s2s.model.recurrent.network import RecurrentNetwork
from s2s.rnn import Cell

FLOAT = 4  # bytes


class MemoryEstimate(NamedTuple):
    """In bytes."""

    weights: int
    gradients: int
    optimizer: int
    activations: int

    def __str__(self) -> str:
        sizes = self._asdict() | {"total": sum(self)}
        return "Memory in MB: " + ", ".join(f"{name} {size / 1e6:.1f}" for name, size in sizes.items())

    def refusal(self) -> MemoryLimitError:
        """For the estimate of one sentence that does not fit. The advice is about whatever takes the most."""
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
def holding(network: RecurrentNetwork) -> Iterator[None]:
    """For work whose memory depends on the model alone, so that no advice about batches would be true."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        size = sum(weight.nbytes for weight in network.parameters())
        raise _too_large(f"its weights take {size / 1e6:,.1f} MB, and training takes several times that") from error


def _per_step(cell: Cell, summed: bool) -> int:
    """What backward needs of one position: the input, the gates before their activation, and the states."""
    gates, inputs = cell.input.weight.shape
    if cell.kind.family == "rnn":
        return inputs + cell.size
    states = cell.size * cell.kind.states + 2 * cell.output_size * bool(cell.projection)
    return inputs + gates * (1 if summed and cell.kind.sums_products else 2) + states


def _activations(network: RecurrentNetwork, dropout: DropoutConfig, batch: Batch) -> int:
    config, hidden = network.config, network.config.layer_size
    (source_steps, sentences, _), target_steps = batch.source.shape, len(batch.inputs)
    encoder, decoder = (
        [m for m in side.modules() if isinstance(m, Cell)] for side in (network.encoder, network.decoder)
    )

    source = sum(_per_step(cell, True) for cell in encoder) + network.embeddings.source_width
    source += 2 * (config.source_size + config.attention_size)  # values and keys, and their gradients
    if network.embeddings.reads_vectors:
        source += network.embeddings.source_width  # the next batch, which is read ahead
        source += 0 if encoder else config.source_size  # the image encoder's output, beside the values
    target = sum(_per_step(cell, network.device.type == "cpu") for cell in decoder) + 2 * config.num_embed[1]
    target += len(decoder[0].input.weight)  # the word's share of the first gates
    target += hidden + config.attention_size + source_steps  # the query and the attention weights
    target += 2 * hidden * (2 if dropout.rnn_decoder_hidden_dropout else 1) + 3 * hidden  # the top layer, the loss
    if config.rnn_attention_type == "coverage":
        target += source_steps * config.attention_size

    matrix = network.output_weights()[0]
    logits = min(chunk_rows(matrix), len(batch.labels)) * len(matrix)
    packed = sum(weight.numel() for weight in network.decoder.parameters()) + 2 * matrix.numel()
    return sentences * (source_steps * source + target_steps * target) + logits + packed


def count_memory(
    network: RecurrentNetwork, state: list[Tensor], dropout: DropoutConfig, batch: Batch
) -> MemoryEstimate:
    """`state` is all that training keeps beside the weights. Packed copies of weights count as activations."""
    weights = list(network.parameters())
    return MemoryEstimate(
        sum(weight.nbytes for weight in weights),
        sum(weight.nbytes for weight in weights if weight.requires_grad),
        sum(tensor.nbytes for tensor in state),
        FLOAT * _activations(network, dropout, batch),
    )
