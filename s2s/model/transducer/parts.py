"""The transducer's weights, and what follows from the source or from the output alone.

A move's logits are W relu(h + g). The encoder gives h for each source position. The decoder gives g for each step,
and reads only the output so far. Both see the tags.
"""

import torch
from torch import Tensor, nn

from s2s.backends.embedding import embedding
from s2s.backends.lattice import INSERT, NEVER
from s2s.backends.reference import Backend
from s2s.config.transducer import TransducerConfig
from s2s.data.vocab import BOS, EOS, PAD, UNK
from s2s.model.bidirectional import BidirectionalStack, both_ways, with_tags
from s2s.model.flipping import flipper
from s2s.model.interface import Sizes
from s2s.model.layers import Linear, Rates, drop_embeddings, dropout, parameter
from s2s.rnn import Cell

TAG_SCALE = 3.0  # so that the few tags of a row are learnt as fast as its letters


class TransducerEmbeddings(nn.Module):
    def __init__(self, config: TransducerConfig, sizes: Sizes) -> None:
        super().__init__()
        size = config.transducer_num_embed
        self.source = parameter(sizes.sources[0], size)
        self.target = parameter(sizes.target, size)
        self.tags = parameter(sizes.tags, size) if sizes.tags else None
        self.width = size * (2 if sizes.tags else 1)  # with the tags

    def embed_tags(self, tags: Tensor | None) -> Tensor | None:
        """Returns the scaled sum of the embeddings of each row's known tags, for ids (B, n), or None without tags."""
        if self.tags is None or tags is None:
            return None
        return (embedding(tags, self.tags) * (tags > EOS)[..., None]).sum(1) * TAG_SCALE

    def embed_target(self, ids: Tensor) -> Tensor:
        """Embeds target ids. A copied token that the vocabulary lacks is fed back as `<unk>`."""
        return embedding(ids.masked_fill(ids >= len(self.target), UNK), self.target)


class TransducerEncoder(BidirectionalStack):
    def __init__(self, config: TransducerConfig, embeddings: TransducerEmbeddings) -> None:
        size = config.transducer_num_hidden
        super().__init__(embeddings.width, size, config.transducer_num_layers)
        self.projection = Linear(2 * size + embeddings.width - config.transducer_num_embed, config.transducer_num_joint)

    def forward(self, backend: Backend, embedded: Tensor, tags: Tensor | None, lengths: Tensor, rates: Rates) -> Tensor:
        """Encodes source embeddings (S, B, E) as h (B, S, J)."""
        x, flip = with_tags(drop_embeddings(embedded, rates), tags), flipper(len(embedded), lengths)
        for cells in self.layers():
            x = both_ways(backend, cells, x, flip, rates)
        return self.projection.through(backend, with_tags(x, tags)).transpose(0, 1).contiguous()


class TransducerDecoder(nn.Module):
    def __init__(self, config: TransducerConfig, embeddings: TransducerEmbeddings) -> None:
        super().__init__()
        self.cell = Cell("lstm", embeddings.width, config.transducer_num_hidden)
        self.projection = Linear(config.transducer_num_hidden, config.transducer_num_joint, bias=False)

    def forward(self, backend: Backend, embedded: Tensor, tags: Tensor | None, rates: Rates) -> Tensor:
        """Encodes target embeddings (T, B, E) as g (B, T, J)."""
        x = with_tags(drop_embeddings(embedded, rates), tags)
        x = dropout(backend.stacked([self.cell.as_layer(x, rates)], x), rates.output)
        return self.projection.through(backend, x).transpose(0, 1).contiguous()


class Moves(nn.Module):
    """The output layer. It is stored in parts, so that a vocabulary can grow."""

    def __init__(self, config: TransducerConfig, size: int) -> None:
        super().__init__()
        width = config.transducer_num_joint
        self.copies = config.copy
        self.plain = Linear(width, 2)  # DELETE and COPY
        self.insert, self.insert_bias = parameter(size, width), parameter(size)
        self.substitute, self.substitute_bias = parameter(size, width), parameter(size)

    def matrices(self) -> list[Tensor]:
        return [self.plain.weight, self.insert, self.substitute]

    def biases(self) -> list[Tensor]:
        return [self.plain.get_parameter("bias"), self.insert_bias, self.substitute_bias]

    def barred(self) -> Tensor:
        """Returns a mask to add to the logits, which forbids the moves that write padding or a marker."""
        ids = torch.arange(len(self.insert), device=self.insert.device)
        barred = NEVER * ((ids == PAD) | (ids == BOS) | (ids == EOS))
        return torch.cat([barred.new_zeros(INSERT), barred, barred])

    def bias(self) -> Tensor:
        return torch.cat(self.biases()) + self.barred()
