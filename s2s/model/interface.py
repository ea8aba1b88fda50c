"""The interface of a model family. Training, scoring, search, ensembles and export use a model only through it.

A family must implement `Network.initialize`, `Network.predictor` and a `Predictor`. The rest is optional.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, NamedTuple, Self, TypeVar

import torch
from torch import Tensor, nn

from s2s.backends.cpu.losses import RecordedLoss
from s2s.backends.protocols import Loss
from s2s.backends.reference import Backend, smoothed_loss
from s2s.config.model import Architecture, DropoutConfig, InitConfig
from s2s.data.batches import Batch, SourceBatch
from s2s.data.corpus import Corpus
from s2s.data.vocab import BOS
from s2s.errors import InputError
from s2s.model.recordings import PLAIN_LIKELIHOOD, Objective, Recorder, Recordings, is_held_whole, recorded_loss

if TYPE_CHECKING:
    from s2s.model.onnx_decoder import GraphInputs, OnnxDecoder

Input = TypeVar("Input")


class Sizes(NamedTuple):
    """The sizes of a network that depend on its data."""

    sources: Sequence[int]  # the vocabulary sizes of the source words and of each factor
    target: int
    positions: int  # the length of the longest source, with its end marker
    tags: int = 0
    vector: int = 0  # the width of a source's vectors, or 0 for text
    source_with_eos: bool = True
    allowed_labels: Sequence[tuple[int, int]] = ()  # the ids of each source token and a label that it may have


class SearchState(ABC):
    """The state that a search carries between steps. It has a row for each of N hypotheses, K per sentence."""

    @abstractmethod
    def reorder(self, rows: Tensor, sentences: Tensor | None = None) -> Self:
        """Returns the state of these rows, keeping only `sentences` if given. The old state must not be used again."""

    def tensors(self) -> tuple[list[Tensor], list[Tensor]]:
        """Returns the tensors that a step changes, and those that it only reads. Only CUDA graphs need this."""
        raise NotImplementedError


@dataclass(frozen=True)
class JointState(SearchState):
    """The states of several models that search together."""

    members: Sequence[SearchState]

    def reorder(self, rows: Tensor, sentences: Tensor | None = None) -> Self:
        return type(self)([state.reorder(rows, sentences) for state in self.members])

    def tensors(self) -> tuple[list[Tensor], list[Tensor]]:
        changing, others = zip(*(state.tensors() for state in self.members), strict=True)
        return sum(changing, []), sum(others, [])


class Prediction(NamedTuple):
    logprobs: Tensor  # (N, V). A model that copies has S more columns, for the copy ids past the vocabulary
    attention: Tensor  # (N, S), in reading order
    state: SearchState


class Predictor(ABC, Generic[Input]):
    """Predicts the next token's probabilities from frozen weights. Several threads may use it at once."""

    takes_shortlists = False
    rescores = False  # whether its steps only find candidates, which `rescore` then ranks
    recordings: Recordings | None = None  # set if the C kernels can search or score with no Python between steps

    @abstractmethod
    def start(self, source: Input, shortlists: Tensor | None = None) -> SearchState:
        """Returns a state with one row per sentence. `shortlists` (B, L), padded with -1, replace the vocabulary."""

    @abstractmethod
    def step(self, state: SearchState, tokens: Tensor, rows: Tensor | None = None) -> Prediction:
        """Advances each row by its last token (N,). If `rows` is given, only those rows get log-probabilities."""

    def force_decode(self, source: Input, target: Tensor, rows: Tensor | None = None) -> Iterator[Prediction]:
        """Teacher-forces padded targets (T, B), and yields each step's prediction."""
        state, tokens = self.start(source), torch.full_like(target[0], BOS)
        for following in target:
            yield (prediction := self.step(state, tokens, rows))
            state, tokens = prediction.state, following

    def token_logprobs(self, source: Input, target: Tensor, with_attention: bool) -> tuple[Tensor, list[Tensor]]:
        """Returns each token's log-probability for padded targets (T, B) and, if asked, each step's attention."""
        if not with_attention and (recorded := self.recorded_logprobs(source, target)) is not None:
            return recorded, []
        logprobs, attention = [], []
        for prediction, tokens in zip(self.force_decode(source, target), target, strict=True):
            logprobs.append(prediction.logprobs.gather(1, tokens[:, None])[:, 0])
            attention += [prediction.attention] * with_attention
        return torch.stack(logprobs), attention

    def recorded_logprobs(self, source: Input, target: Tensor, owners: Tensor | None = None) -> Tensor | None:
        """Scores target tokens with the C kernels, or returns None if they cannot. `owners` maps targets to sources."""
        if not (self.recordings and isinstance(source, SourceBatch) and is_held_whole(source, target)):
            return None
        return None if torch.is_grad_enabled() else self.recordings.token_logprobs(source, target, owners)

    def rescore(self, source: Input, owners: Tensor, target: Tensor, searched: Tensor) -> Tensor:
        """Returns each target's total of `token_logprobs`. `searched` is the total that the search's steps gave it."""
        return searched

    def with_recordings(self, backend: Backend, recorder: Recorder | None, sizes: Sizes) -> Self:
        if recorder and (runtime := backend.runtime()):
            self.recordings = Recordings(runtime, recorder.search, recorder.loss, sizes.target)
        return self


class Network(nn.Module, ABC):
    """A model's weights. The backend and any dropout are passed to each call, so calls cannot disturb each other.

    Every parameter's name must contain a dot.
    Fine-tuning selects parameters by the prefixes `embeddings.`, `encoder.`, `decoder.` and `output.`.
    A family that is fitted by counting keeps its counts in buffers of bytes.
    Parameters directly under `embeddings` and `output` have a row for each token.
    """

    suits_graphs = False  # CUDA graphs need padding to change no result, and no reads back from the device

    def __init__(self, config: Architecture, sizes: Sizes) -> None:
        super().__init__()
        self.config = config
        self.sizes = sizes

    @property
    def device(self) -> torch.device:
        return next(itertools.chain(self.parameters(), self.buffers())).device

    def load_weights(self, weights: Mapping[str, Tensor], strict: bool = True, assign: bool = False) -> None:
        """Does `load_state_dict`, except that a buffer of counts takes whatever length the stored one has."""
        for name, buffer in self.named_buffers():
            if name in weights:
                buffer.resize_(weights[name].shape)
        self.load_state_dict(weights, strict, assign)

    @abstractmethod
    def initialize(self, config: InitConfig) -> None:
        """Initialises every parameter from torch's global generator."""

    def count(self, corpus: Corpus) -> None:
        """Fits the model to the corpus by counting. Only a family whose config `is_counted` needs it."""
        raise NotImplementedError

    @abstractmethod
    def predictor(self, backend: Backend) -> Predictor[SourceBatch]: ...

    def loss(self, backend: Backend, batch: Batch, objective: Objective = PLAIN_LIKELIHOOD) -> Loss:
        """Returns the loss summed over the batch, from a recorded program if the backend can run one."""
        recorded = self.recorded_loss(backend, objective)
        return recorded(batch) if recorded else self.plain_loss(backend, batch, objective)

    def plain_loss(self, backend: Backend, batch: Batch, objective: Objective) -> Loss:
        """Computes the loss with autograd. By default, it runs the predictor's steps, without dropout."""
        steps = self.predictor(backend).force_decode(batch.source, batch.inputs.roll(-1, 0))
        logprobs = torch.cat([prediction.logprobs for prediction in steps])
        return smoothed_loss(logprobs.index_select(0, batch.positions), batch.labels, objective.smoothing)

    def recorder(self, backend: Backend) -> Recorder | None:
        """Returns a recorder if the network's passes can be recorded as calls of the C kernels."""
        return None

    def recorded_loss(self, backend: Backend, objective: Objective) -> RecordedLoss | None:
        """Returns `loss` as one C program, recorded at the first call. It computes gradients if autograd is on."""
        recorder = self.recorder(backend)
        return recorded_loss(backend, recorder, list(self.parameters()), objective) if recorder else None

    def activation_floats(self, batch: Batch, dropout: DropoutConfig) -> int:
        """Estimates how many floats a training pass over the batch keeps in memory. Returns 0 if that is unknown."""
        return 0

    def onnx_decoder(self, inputs: "GraphInputs", beam_size: int, int8: bool) -> "OnnxDecoder":
        """Adds the encoder to the inputs' ONNX graph, and returns the decoder that builds the search's steps."""
        raise InputError(f"a model of the family {self.config.family} cannot be exported to ONNX")
