"""The word matrices: embeddings and the output layer. A tied matrix exists once, as the target embedding."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from s2s.backends.reference import Backend
from s2s.config.model import ModelConfig
from s2s.layers import Linear, parameter


class Embeddings(nn.Module):
    def __init__(self, config: ModelConfig, source_sizes: Sequence[int], target_size: int) -> None:
        super().__init__()
        widths = config.factor_sizes(len(source_sizes) - 1)
        self.summed = config.source_factors_combine == "sum"
        self.source_width = config.num_embed[0] + (0 if self.summed else sum(widths))
        self.source = None if config.ties("src") else parameter(source_sizes[0], config.num_embed[0])
        self.target = parameter(target_size, config.num_embed[1])
        self.factors = nn.ParameterList(parameter(*shape) for shape in zip(source_sizes[1:], widths, strict=True))

    def embed_source(self, ids: Tensor) -> Tensor:
        """Ids (S, B, 1 + factors) to (S, B, source_width)."""
        tables = [self.target if self.source is None else self.source, *self.factors]
        first, *others = (F.embedding(ids[..., k], table) for k, table in enumerate(tables))
        return sum(others, first) if self.summed or not others else torch.cat([first, *others], -1)

    def embed_target(self, ids: Tensor) -> Tensor:
        return F.embedding(ids, self.target)


class OutputLayer(nn.Module):
    def __init__(self, config: ModelConfig, size: int) -> None:
        super().__init__()
        self.weight = None if config.ties("softmax") else parameter(size, config.output_size)
        self.bias = parameter(size)
        self.scale = parameter(size, 1) if config.weight_normalization else None
        projected = config.output_projection
        self.projection = Linear(config.rnn_num_hidden, config.output_size, bias=False) if projected else None

    def project(self, backend: Backend, outputs: Tensor) -> Tensor:
        return self.projection.through(backend, outputs) if self.projection else outputs

    def matrix(self, embeddings: Embeddings) -> Tensor:
        """(V, size of the projection's output)."""
        weight = embeddings.target if self.weight is None else self.weight
        if self.scale is None:
            return weight
        return weight * (self.scale * (weight.square().sum(1, keepdim=True) + 1e-10).rsqrt())
