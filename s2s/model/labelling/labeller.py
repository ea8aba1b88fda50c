"""The labeller: stacked residual bidirectional LSTMs, and a softmax over labels at each source position.

It has no decoder, so one pass gives all of a source's probabilities, and a step of the search only looks them up.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from s2s.backends.cpu.backward import Value
from s2s.backends.cpu.beams import Scores, TapedBeam
from s2s.backends.cpu.losses import LabelRows, Scored, output_loss
from s2s.backends.cpu.tape import Picks, Tape
from s2s.backends.embedding import embedding
from s2s.backends.protocols import Loss
from s2s.backends.reference import Backend
from s2s.config.labelling import LabellerConfig
from s2s.config.model import InitConfig
from s2s.data.batches import Batch, SourceBatch
from s2s.data.vocab import EOS, UNK
from s2s.model.bidirectional import BidirectionalStack, both_ways, with_tags
from s2s.model.flipping import flipper
from s2s.model.interface import Network, Sizes
from s2s.model.labelling.positions import PositionPredictor, PositionState, label_mask
from s2s.model.layers import Linear, Rates, drop_embeddings, parameter, rates_of
from s2s.model.recordings import Objective
from s2s.model.taping import TapedSource, TapedTarget, bidirectional

if TYPE_CHECKING:
    from s2s.model.onnx_decoder import GraphInputs, OnnxDecoder


class _Embeddings(nn.Module):
    def __init__(self, sizes: Sizes, width: int) -> None:
        super().__init__()
        self.source = parameter(sizes.sources[0], width)
        self.tags = parameter(sizes.tags, width) if sizes.tags else None


class Labeller(Network):
    def __init__(self, config: LabellerConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        width, size = config.labeller_num_embed, config.labeller_num_hidden
        self.embeddings = _Embeddings(sizes, width)
        self.encoder = BidirectionalStack(width * (2 if sizes.tags else 1), size, config.labeller_num_layers)
        self.output = Linear(2 * size, sizes.target)

    @torch.no_grad()
    def initialize(self, config: InitConfig) -> None:
        """Initialises the weights much as torch's own layers do, and ignores `config`."""
        bound = self.config.width**-0.5
        for weight in self.parameters():
            weight.uniform_(-bound, bound)
        self.embeddings.source.normal_()[UNK] = 0  # so that an unknown token looks as a dropped one does in training

    def encode(self, backend: Backend, source: SourceBatch, rates: Rates) -> Tensor:
        """Returns the top layer's outputs (S, B, 2H)."""
        tags = None
        if self.embeddings.tags is not None and source.tags is not None:
            tags = (embedding(source.tags, self.embeddings.tags) * (source.tags > EOS)[..., None]).sum(1)
        x = with_tags(drop_embeddings(embedding(source.tokens, self.embeddings.source), rates), tags)
        flip = flipper(len(x), source.lengths)
        for number, cells in enumerate(self.encoder.layers()):
            outputs = both_ways(backend, cells, x, flip, rates)
            x = x + outputs if number else outputs
        return x

    def plain_loss(self, backend: Backend, batch: Batch, objective: Objective) -> Loss:
        hidden = self.encode(backend, batch.source, rates_of(objective.dropout, 0)).flatten(0, 1)[batch.positions]
        assert self.output.bias is not None
        return backend.loss(hidden, self.output.weight, self.output.bias, batch.labels, objective.smoothing)

    def predictor(self, backend: Backend) -> "LabellerPredictor":
        return LabellerPredictor(self, backend)

    def recorder(self, backend: Backend) -> "LabellerRecorder":
        return LabellerRecorder(self)

    def onnx_decoder(self, inputs: "GraphInputs", beam_size: int, int8: bool) -> "OnnxDecoder":
        from s2s.model.labelling.onnx import GraphLabeller
        from s2s.model.onnx_layers import GraphLayers

        layers = GraphLayers(inputs.graph, self, int8)
        x = layers.embed(self.embeddings.source, inputs.ended(inputs.source))
        x = layers.with_tags(x, layers.embed_tags(self.embeddings.tags, inputs))
        for number, cells in enumerate(self.encoder.layers()):
            outputs = layers.bidirectional(cells, x, inputs.lengths + 1)
            x = x + outputs if number else outputs
        return GraphLabeller(layers.linear(self.output, x.op("Flatten", axis=2)), self.sizes, inputs, beam_size)


def _places_in_the_sources(job: Any) -> np.ndarray:
    """Returns the index of each label's source token, for a job in which several targets share a source."""
    steps, targets = np.divmod(job.positions.numpy(), len(job.owners))
    return steps * len(job.source.lengths) + job.owners.numpy()[targets]


class LabellerRecorder:
    def __init__(self, network: Labeller) -> None:
        self.network = network

    def _encode(self, tape: Tape, source: TapedSource, rates: Rates) -> Value:
        embeddings = self.network.embeddings
        tags = source.tags(embeddings.tags)
        x = source.drop_embeddings(tape.gathered(tape.weight(embeddings.source), source.tokens), rates)
        for number, cells in enumerate(self.network.encoder.layers()):
            directions = bidirectional(source, cells, x, None if number else tags, rates)
            outputs = tape.join(directions, tape.mask(rates.output, source.rows, 2 * cells[0].size, source.steps))
            x = tape.add(x, outputs) if number else outputs
        return x

    def _output_layer(self, tape: Tape) -> list[Value]:
        return list(map(tape.weight, self.network.output.parameters()))

    def loss(self, tape: Tape, source: TapedSource, target: TapedTarget, objective: Objective) -> Scored:
        places = Picks(tape.ids(lambda job: job.positions.numpy()), tape.size(lambda job: len(job.positions)))
        in_sources = places._replace(block=tape.ids(_places_in_the_sources)) if target.owners else places
        hidden = tape.gathered(self._encode(tape, source, rates_of(objective.dropout, 0)), in_sources)
        ids, (weight, bias) = tape.ids(lambda job: job.labels.numpy()), self._output_layer(tape)
        labels = LabelRows(ids, places, target.steps, target.rows, objective.smoothing, 0)
        return output_loss(tape, hidden, weight, bias, labels, None)

    def search(self, tape: Tape, source: TapedSource, beam: TapedBeam, listed: bool) -> Callable[[], Scores]:
        weight, bias = self._output_layer(tape)
        table = tape.product(self._encode(tape, source, Rates()), weight, bias)
        tape.program.add("log_softmax", rows=table.data.all_rows, size=table.width, logits=table.data)
        mask = tape.gathered(tape.weight(label_mask(self.network.sizes, self.network.device)), source.tokens)
        tape.program.combine(mask.data, table.data, addend=table.data)
        return lambda: Scores(tape.gathered(table, beam.places), normalised=True)


class LabellerPredictor(PositionPredictor):
    def __init__(self, network: Labeller, backend: Backend) -> None:
        super().__init__(label_mask(network.sizes, network.device))
        self.network, self.backend = network, backend
        self.with_recordings(backend, LabellerRecorder(network), network.sizes)

    def start(self, source: SourceBatch, shortlists: Tensor | None = None) -> PositionState:
        logits = self.network.output.through(self.backend, self.network.encode(self.backend, source, Rates()))
        owners = torch.arange(len(source.lengths), device=logits.device)
        return PositionState(source.tokens, logits.float().log_softmax(-1), owners)

    def predict(self, state: PositionState, position: int, labels: Tensor) -> tuple[Tensor, None]:
        assert state.encoded is not None
        return state.encoded[position, state.owners], None

    def label_logprobs(self, source: SourceBatch, labels: Tensor, owners: Tensor) -> Tensor:
        if self.recordings and (recorded := self.recordings.token_logprobs(source, labels, owners)) is not None:
            return recorded
        table = self.start(source).encoded
        assert table is not None
        return table[torch.arange(len(labels), device=labels.device)[:, None], owners, labels]
