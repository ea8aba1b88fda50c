"""The embeddings. A tied matrix exists once, as the target embedding."""

import torch
from torch import Tensor, nn

from s2s.backends.embedding import embedding
from s2s.config.recurrent import RecurrentConfig
from s2s.data.batches import SourceBatch
from s2s.data.vocab import EOS, UNK
from s2s.model.interface import Sizes
from s2s.model.layers import parameter


class Embeddings(nn.Module):
    def __init__(self, config: RecurrentConfig, sizes: Sizes) -> None:
        super().__init__()
        source_sizes, target_size, _, tag_count, vector_size, *_ = sizes
        widths = config.factor_sizes(len(source_sizes) - 1)
        self.summed = config.source_factors_combine == "sum"
        self.reads_vectors = bool(vector_size)
        self.source_width = vector_size or config.num_embed[0] + (0 if self.summed else sum(widths))
        self.source = None if config.ties("src") or vector_size else parameter(source_sizes[0], config.num_embed[0])
        self.target = parameter(target_size, config.num_embed[1])
        self.factors = nn.ParameterList(parameter(*shape) for shape in zip(source_sizes[1:], widths, strict=True))
        self.tags = parameter(tag_count, config.features_num_embed) if tag_count else None
        self.copies = config.copy

    def embed_source(self, source: SourceBatch) -> Tensor:
        """Returns the embedded source (S, B, source_width). A source of vectors is returned as it is."""
        if self.reads_vectors:
            return source.tokens
        words = embedding(source.tokens, self.target if self.source is None else self.source)
        if source.factors is None:
            return words
        factors = [embedding(source.factors[..., k], table) for k, table in enumerate(self.factors)]
        return sum(factors, words) if self.summed else torch.cat([words, *factors], -1)

    def embed_tags(self, tags: Tensor | None) -> Tensor | None:
        """Sums the embeddings of each row's known tags, from ids (B, n) to (B, F). Returns None without tags."""
        if self.tags is None or tags is None:
            return None
        return (embedding(tags, self.tags) * (tags > EOS)[..., None]).sum(1)

    def embed_target(self, ids: Tensor) -> Tensor:
        """Embeds target ids. A copied token that the vocabulary lacks is fed back as `<unk>`."""
        if self.copies:
            ids = ids.masked_fill(ids >= len(self.target), UNK)
        return embedding(ids, self.target)
