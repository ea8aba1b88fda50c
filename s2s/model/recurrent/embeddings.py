"""The embeddings. A tied matrix exists once, as the target embedding."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from s2s.backends.embedding import embedding
from s2s.config.model import RecurrentConfig
from s2s.data.vocab import EOS, UNK
from s2s.model.layers import parameter


class Embeddings(nn.Module):
    def __init__(
        self,
        config: RecurrentConfig,
        source_sizes: Sequence[int],
        target_size: int,
        tag_count: int = 0,
        vector_size: int = 0,
    ) -> None:
        super().__init__()
        widths = config.factor_sizes(len(source_sizes) - 1)
        self.summed = config.source_factors_combine == "sum"
        self.reads_vectors = bool(vector_size)
        self.source_width = vector_size or config.num_embed[0] + (0 if self.summed else sum(widths))
        self.source = None if config.ties("src") or vector_size else parameter(source_sizes[0], config.num_embed[0])
        self.target = parameter(target_size, config.num_embed[1])
        self.factors = nn.ParameterList(parameter(*shape) for shape in zip(source_sizes[1:], widths, strict=True))
        self.tags = parameter(tag_count, config.features_num_embed) if tag_count else None
        self.copies = config.copy

    def embed_source(self, ids: Tensor) -> Tensor:
        """Source ids (S, B, streams) to (S, B, source_width). A source of vectors needs no embedding."""
        if self.reads_vectors:
            return ids
        tables = [self.target if self.source is None else self.source, *self.factors]
        first, *others = (embedding(ids[..., k], table) for k, table in enumerate(tables))
        return sum(others, first) if self.summed or not others else torch.cat([first, *others], -1)

    def copy_ids(self, ids: Tensor) -> Tensor | None:
        """Source ids to their stream of copy ids (S, B), if the model copies."""
        return ids[..., 1 + len(self.factors)] if self.copies else None

    def embed_features(self, ids: Tensor) -> Tensor | None:
        """Source ids to the sum of each row's known tags (B, F), if the model has features."""
        if self.tags is None:
            return None
        tags = ids[0, :, 1 + len(self.factors) + self.copies :]
        return (embedding(tags, self.tags) * (tags > EOS)[..., None]).sum(1)

    def embed_target(self, ids: Tensor) -> Tensor:
        """A copied token that the vocabulary lacks is fed back as the unknown one."""
        if self.copies:
            ids = ids.masked_fill(ids >= len(self.target), UNK)
        return embedding(ids, self.target)
