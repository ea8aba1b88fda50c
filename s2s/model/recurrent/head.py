"""From a decoder step to the next token: the softmax layer and, with --copy, the pointer-generator's gate."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from s2s.backends.pointer import Labels, Pointer
from s2s.backends.protocols import Loss, Map, Step
from s2s.backends.reference import Backend, smoothed_loss
from s2s.config.recurrent import RecurrentConfig
from s2s.data.batches import SoftmaxSample
from s2s.data.vocab import PAD
from s2s.model.layers import Linear, parameter
from s2s.model.recurrent.embeddings import Embeddings

OutputWeights = tuple[Tensor, Tensor]  # the softmax layer's matrix and bias


class Readout(NamedTuple):
    """All that the next token's probabilities depend on."""

    output: Tensor  # (N, H)
    pointer: Pointer | None = None

    def select(self, rows: Tensor) -> "Readout":
        return Readout(self.output.index_select(0, rows), self.pointer and self.pointer.select(rows))


class Head(nn.Module):
    def __init__(self, config: RecurrentConfig, size: int, word_size: int) -> None:
        super().__init__()
        self.weight = None if config.ties("softmax") else parameter(size, config.output_size)
        self.bias = parameter(size)
        self.scale = parameter(size, 1) if config.weight_normalization else None
        projected = config.output_projection
        self.projection = Linear(config.layer_size, config.output_size, bias=False) if projected else None
        self.gate = Linear(word_size + config.layer_size + config.source_size, 1) if config.copy else None

    def weights(self, embeddings: Embeddings) -> OutputWeights:
        weight = embeddings.target if self.weight is None else self.weight
        factors = self.row_factors(weight)
        return weight if factors is None else weight * factors, self.bias

    def row_factors(self, weight: Tensor) -> Tensor | None:
        """Returns the factors (V, 1) by which weight normalisation scales the matrix's rows, or None without it."""
        return None if self.scale is None else self.scale * (weight.square().sum(1, keepdim=True) + 1e-10).rsqrt()

    def read(self, step: Step[Tensor], copy_ids: Tensor | None) -> Readout:
        """Applies the copy gate, if any. Attention to uncopyable positions counts as generating, so the sum is 1."""
        if not self.gate:
            return Readout(step.output)
        assert copy_ids is not None
        logit = self.gate(torch.cat([step.word, step.output, step.context], -1))
        copies = (-logit).sigmoid() * step.attention
        copyable = copy_ids != PAD
        gate = logit[:, 0].sigmoid() + (copies * ~copyable).sum(1)
        return Readout(step.output, Pointer(gate, copies * copyable, copy_ids))

    def _project(self, backend: Backend, outputs: Tensor) -> Tensor:
        return self.projection.through(backend, outputs) if self.projection else outputs

    def loss(self, backend: Backend, readout: Readout, weights: OutputWeights, labels: Labels) -> Loss:
        hidden = self._project(backend, readout.output)
        if readout.pointer:
            return backend.pointer_loss(hidden, *weights, readout.pointer, labels)
        return backend.loss(hidden, *weights, labels.ids, labels.smoothing)

    def sampled_loss(
        self, backend: Backend, readout: Readout, weights: OutputWeights, labels: Labels, sample: SoftmaxSample
    ) -> Loss:
        weight, bias = (part[sample.ids] for part in weights)
        logits = backend.linear(self._project(backend, readout.output), weight, bias + sample.offsets)
        return smoothed_loss(logits.log_softmax(-1), labels.ids, labels.smoothing, sample.spread)

    def logprobs(self, backend: Backend, readout: Readout, layer: Map) -> Tensor:
        """Returns log-probabilities (N, `layer`'s columns). A pointer adds S columns for copy-only tokens."""
        logprobs = backend.log_softmax_(layer(self._project(backend, readout.output)))
        return readout.pointer.mix(logprobs) if readout.pointer else logprobs
