"""What a family of models offers. Training, scoring, search, ensembles and export know a model by nothing else.

A family needs `Network.initialize`, `Network.predictor` and a `Predictor`. All else has a default or is optional.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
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
from s2s.model.recordings import Objective, Recorder, Recordings, is_held_whole, recorded_loss

if TYPE_CHECKING:
    from s2s.model.onnx_decoder import GraphInputs, OnnxDecoder

Input = TypeVar("Input")


class Sizes(NamedTuple):
    """What the data decides about a network."""

    sources: Sequence[int]  # of the vocabularies of the words, and of each factor
    target: int
    positions: int  # of the longest source, with its end marker
    tags: int = 0
    vector: int = 0  # the width of a source's vectors, or 0 for text
    source_with_eos: bool = True


class SearchState(ABC):
    """All that a search carries from step to step. It has a row for each of N hypotheses, K for each sentence."""

    @abstractmethod
    def reorder(self, rows: Tensor, sentences: Tensor | None = None) -> Self:
        """Go on from these rows. They belong to these sentences, or to all. This state is not used again."""

    def tensors(self) -> tuple[list[Tensor], list[Tensor]]:
        """Only for CUDA graphs: those that a step changes, and the others."""
        raise NotImplementedError


@dataclass(frozen=True)
class JointState(SearchState):
    """Of several models that search together."""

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
    """Gives the next token's probabilities, with weights that do not change. Several threads may use it at once."""

    takes_shortlists = False
    rescores = False  # whether its steps only find candidates, which `rescore` then ranks
    recordings: Recordings | None = None  # if C can search or score without Python between the steps

    @abstractmethod
    def start(self, source: Input, shortlists: Tensor | None = None) -> SearchState:
        """With one row for each sentence. Its shortlist (B, L), filled up with -1, takes the vocabulary's place."""

    @abstractmethod
    def step(self, state: SearchState, tokens: Tensor, rows: Tensor | None = None) -> Prediction:
        """From each row's last token (N,). With `rows`, log-probabilities are given only for those."""

    def force_decode(self, source: Input, target: Tensor, rows: Tensor | None = None) -> Iterator[Prediction]:
        """Each step along padded targets (T, B)."""
        state, tokens = self.start(source), torch.full_like(target[0], BOS)
        for following in target:
            yield (prediction := self.step(state, tokens, rows))
            state, tokens = prediction.state, following

    def token_logprobs(self, source: Input, target: Tensor, with_attention: bool) -> tuple[Tensor, list[Tensor]]:
        """Of padded targets (T, B); and maybe each step's attention."""
        if not with_attention and (recorded := self.recorded_logprobs(source, target)) is not None:
            return recorded, []
        logprobs, attention = [], []
        for prediction, tokens in zip(self.force_decode(source, target), target, strict=True):
            logprobs.append(prediction.logprobs.gather(1, tokens[:, None])[:, 0])
            attention += [prediction.attention] * with_attention
        return torch.stack(logprobs), attention

    def recorded_logprobs(self, source: Input, target: Tensor, owners: Tensor | None = None) -> Tensor | None:
        """The same, if C can give them. `owners` names each target's source."""
        if not (self.recordings and isinstance(source, SourceBatch) and is_held_whole(source, target)):
            return None
        return None if torch.is_grad_enabled() else self.recordings.token_logprobs(source, target, owners)

    def rescore(self, source: Input, owners: Tensor, target: Tensor, searched: Tensor) -> Tensor:
        """The sums of `token_logprobs`, for targets whose steps added up to `searched`."""
        return searched

    def with_recordings(self, backend: Backend, recorder: Recorder | None, sizes: Sizes) -> Self:
        if recorder and (runtime := backend.runtime()):
            self.recordings = Recordings(runtime, recorder.search, recorder.loss, sizes.target)
        return self


class Network(nn.Module, ABC):
    """It holds weights only. The backend and any dropout come with each call, so calls cannot disturb each other.

    A parameter's name holds a dot. Fine-tuning goes by its start: `embeddings.`, `encoder.`, `decoder.` or `output.`.
    Parameters directly under `embeddings` and `output` have a row for each token.
    """

    suits_graphs = False  # whether padding changes no result, and nothing is read back from the device

    def __init__(self, config: Architecture, sizes: Sizes) -> None:
        super().__init__()
        self.config = config
        self.sizes = sizes

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def initialize(self, config: InitConfig) -> None:
        """Fill every parameter, from torch's global generator."""

    def count(self, corpus: Corpus) -> None:
        """Fills every parameter from the corpus. Only a family whose config `is_counted` needs it."""
        raise NotImplementedError

    @abstractmethod
    def predictor(self, backend: Backend) -> Predictor[SourceBatch]: ...

    def loss(
        self,
        backend: Backend,
        batch: Batch,
        smoothing: float = 0.0,
        dropout: DropoutConfig | None = None,
        generator_weight: float = 0.0,
    ) -> Loss:
        """Sums over the batch. By default, autograd goes through the predictor's steps, without dropout."""
        steps = self.predictor(backend).force_decode(batch.source, batch.inputs.roll(-1, 0))
        logprobs = torch.cat([prediction.logprobs for prediction in steps])
        return smoothed_loss(logprobs.index_select(0, batch.positions), batch.labels, smoothing)

    def recorder(self, backend: Backend) -> Recorder | None:
        """If its pass can be recorded as calls of the C kernels."""
        return None

    def recorded_loss(self, backend: Backend, objective: Objective) -> RecordedLoss | None:
        """`loss` as one program, which is recorded at the first call. It has gradients if autograd is on."""
        recorder = self.recorder(backend)
        return recorded_loss(backend, recorder, list(self.parameters()), objective) if recorder else None

    def activation_floats(self, batch: Batch, dropout: DropoutConfig) -> int:
        """About how many a training pass over the batch keeps, or 0 if that is not known."""
        return 0

    def onnx_decoder(self, inputs: "GraphInputs", beam_size: int, int8: bool) -> "OnnxDecoder":
        """Adds the encoder to the inputs' graph."""
        raise InputError(f"a model of the family {self.config.family} cannot be exported to ONNX")
