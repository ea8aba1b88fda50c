"""What a training pass keeps in memory on the fused backend, counted from the sizes of the network and the batch."""

from collections.abc import Sequence

from torch import nn

from s2s.backends.fused.loss import chunk_rows
from s2s.config.model import DropoutConfig
from s2s.config.recurrent import RecurrentConfig
from s2s.data.batches import Batch
from s2s.model.recurrent.embeddings import Embeddings
from s2s.rnn import Cell


def _per_step(cell: Cell, summed: bool) -> int:
    """Counts the floats that backward needs per position: the input, the gates' pre-activations and the states."""
    gates, inputs = cell.input.weight.shape
    if cell.kind.family == "rnn":
        return inputs + cell.size
    states = cell.size * cell.kind.states + 2 * cell.output_size * bool(cell.projection)
    return inputs + gates * (1 if summed and cell.kind.sums_products else 2) + states


def activation_floats(
    config: RecurrentConfig, embeddings: Embeddings, sides: Sequence[nn.Module], dropout: DropoutConfig, batch: Batch
) -> int:
    """Estimates the floats that a training pass keeps, with packed weights. `sides` are the encoder and decoder."""
    hidden = config.layer_size
    source_steps, (target_steps, sentences) = len(batch.source.tokens), batch.inputs.shape
    encoder, decoder = ([m for m in side.modules() if isinstance(m, Cell)] for side in sides)

    source = sum(_per_step(cell, True) for cell in encoder) + embeddings.source_width
    source += 2 * (config.source_size + config.attention_size)  # values and keys, and their gradients
    if embeddings.reads_vectors:
        source += embeddings.source_width  # the next batch, which is read ahead
        source += 0 if encoder else config.source_size  # the image encoder's output, beside the values
    target = sum(_per_step(cell, embeddings.target.is_cpu) for cell in decoder) + 2 * config.num_embed[1]
    target += len(decoder[0].input.weight)  # the word's projection onto the first layer's gates
    target += hidden + config.attention_size + source_steps  # the query and the attention weights
    target += 2 * hidden * (2 if dropout.rnn_decoder_hidden_dropout else 1) + 3 * hidden  # the top layer, the loss
    if config.rnn_attention_type == "coverage":
        target += source_steps * config.attention_size

    matrix = embeddings.target
    logits = min(chunk_rows(len(matrix), matrix.is_cpu), len(batch.labels)) * len(matrix)
    packed = sum(weight.numel() for weight in sides[1].parameters()) + 2 * len(matrix) * config.output_size
    return sentences * (source_steps * source + target_steps * target) + logits + packed
