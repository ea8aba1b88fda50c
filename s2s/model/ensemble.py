"""One model or several, as search and scoring see them."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from s2s.backends.reference import Backend
from s2s.config.options import require
from s2s.config.search import CostConfig
from s2s.data.batches import SourceBatch, source_batch
from s2s.data.codec import Codec
from s2s.data.copying import ExtendedVocabulary, copy_ids
from s2s.data.corpus import Side
from s2s.data.text import SOURCE
from s2s.data.vectors import Vectors, VectorSide
from s2s.data.vocab import UNK, Vocabulary
from s2s.model.description import Description, Model
from s2s.model.interface import JointState, Prediction, Predictor, SearchState
from s2s.text.segments import Segment
from s2s.text.tokenizers import Piece


class Source(NamedTuple):
    """A source that is short enough to encode."""

    tokens: list[str]  # as the first model tokenizes it
    ids: list[list[list[int]]]  # for each model: the words, and each factor
    copy_ids: dict[int, list[int]]  # for each model that copies
    tags: list[list[int]]  # for each model
    target_vocab: Vocabulary  # of labels, or of target tokens and those that can be copied from this source
    vectors: Vectors | None = None  # in place of the ids


def _tokenization(description: Description) -> object:
    codec = description.codec
    return (
        codec.config.tokenizer[0],
        codec.config.lowercases(SOURCE),
        codec.config.unicode_normalization[0],
        codec.source_tokenizer.model,
    )


class Ensemble:
    """One or more models with frozen weights. The first decides how text is split, written out and aligned."""

    def __init__(
        self, models: Sequence[Model], backend: Backend, folder: Path | None = None, approximate: bool = False
    ) -> None:
        self.models = models
        self.backend = backend.frozen(approximate)
        self.folder = folder
        self.lexicons: dict[object, np.ndarray] = {}
        self.search_cache: Any = None  # on a GPU, a `SearchCache`
        self.last_allowed: tuple[object, Any] = None, None  # the last list of allowed outputs, after its key
        first = models[0].description
        self.codec = first.codec
        self.codecs = [model.description.codec for model in models]
        self.device = models[0].network.device
        self.copying = [index for index, model in enumerate(models) if model.description.model.has_pointer]
        self.text_models = [model.description.text_model() for model in models]
        self.lengths = [model.description.lengths for model in models]
        self.reads_alike = [
            bool(self.codec.vector_size) or _tokenization(model.description) == _tokenization(first) for model in models
        ]
        for number, (model, alike) in enumerate(zip(models, self.reads_alike, strict=True), 1):
            codec, cure = model.description.codec, "--models can only join models that agree in that"
            require(
                codec.target_vocab == self.codec.target_vocab
                and codec.target_tokenizer.model == self.codec.target_tokenizer.model,
                f"models 1 and {number} differ in their target vocabulary",
                cure,
            )
            same = (codec.labels and codec.labels.to_json()) == (self.codec.labels and self.codec.labels.to_json())
            require(same and (alike or not codec.labels), f"models 1 and {number} differ in their labels", cure)
            require(codec.factor_count == self.codec.factor_count, f"models 1 and {number} differ in factors", cure)
            require(codec.vector_size == self.codec.vector_size, f"models 1 and {number} read unlike sources", cure)
            same = bool(codec.feature_vocab) == bool(self.codec.feature_vocab)
            require(same, f"only one of models 1 and {number} takes features", cure)
            require(
                alike or model.description.longest_source is None,
                f"model {number} has location attention and cuts text unlike model 1",
                "put it first in --models",
            )
        limits = [model.description.longest_source for model in models]
        self.longest_source = min((limit for limit in limits if limit is not None), default=None)
        self.usual_length_penalty = max(model.description.model.usual_length_penalty for model in models)
        self.usual_margin = first.beam_margin if len(models) == 1 else 0.0
        self.weight_count = sum(weight.numel() for model in models for weight in model.network.parameters())
        self.usual_input = min(lengths.max_input_tokens for lengths in self.lengths)
        with torch.no_grad():
            self.predictors = [model.network.predictor(self.backend) for model in models]
        tokenizer, tokens = self.codec.target_tokenizer, [] if self.codec.labels else self.codec.target_vocab.tokens
        self.blank_tokens = [k for k, token in enumerate(tokens) if len(token) < 3 and not tokenizer.join([token])]

    @functools.cached_property
    def approximate(self) -> "Ensemble":
        """Returns the ensemble for `--fast`, with int8 products. Only a CPU has those, so a GPU's is unchanged."""
        return Ensemble(self.models, self.backend, self.folder, approximate=True) if self.device.type == "cpu" else self

    def _retokenize(self, codec: Codec, streams: Sequence[Sequence[str]]) -> list[list[str]]:
        """Converts a piece's token and factor streams from the first model's tokenization to that of `codec`."""
        tokenizer = self.codec.source_tokenizer
        firsts = [k for k, token in enumerate(streams[0]) if k == 0 or tokenizer.starts_word(token)]
        factors = [" ".join(stream[k] for k in firsts) for stream in streams[1:]]
        return codec.source_tokens(tokenizer.join(streams[0]), factors)

    def source(self, segment: Segment, tag_names: Sequence[str], piece: Piece) -> Source:
        """Encodes a piece of a segment for every model. `piece` is a range of the first model's tokens."""
        streams = self.codec.source_tokens(segment.text, segment.factors) if segment.factors else [segment.tokens]
        is_whole = piece.end - piece.start == len(segment.tokens)
        if not is_whole:
            streams = [stream[piece.start : piece.end] for stream in streams]
        ids, copies, tags, vocab = [], {}, [], self.codec.output_vocab
        for member, codec in enumerate(self.codecs):
            inputs = streams
            if not self.reads_alike[member]:
                inputs = (
                    codec.source_tokens(segment.text, segment.factors) if is_whole else self._retokenize(codec, inputs)
                )
            ids.append(codec.source_ids(inputs))
            tags.append(codec.feature_vocab.encode(tag_names) if codec.feature_vocab else [])
            if member in self.copying:
                if member == self.copying[0]:
                    vocab = ExtendedVocabulary(codec, inputs[0])
                copies[member] = copy_ids(codec, inputs[0], vocab)
        return Source(streams[0], ids, copies, tags, vocab)

    def source_of(self, vectors: Vectors) -> Source:
        return Source(vectors.labels(), [], {}, [], self.codec.target_vocab, vectors)

    def copied_positions(self, source: Source) -> int:
        """Returns how many copy ids past the target vocabulary the source may have."""
        return len(source.copy_ids[self.copying[0]]) if self.copying else 0

    def _batch(self, sources: Sequence[Source], member: int, lists: np.ndarray | None) -> SourceBatch:
        all_rows, with_eos = np.arange(len(sources)), self.lengths[member].source_with_eos
        if self.codec.vector_size:
            vectors = VectorSide.of([source.vectors for source in sources if source.vectors], self.codec.vector_size)
            return source_batch(vectors, None, all_rows, with_eos)
        tags = Side.from_lists([[source.tags[member]] for source in sources]) if self.codec.feature_vocab else None
        batch = source_batch(Side.from_lists([source.ids[member] for source in sources]), tags, all_rows, with_eos)
        if member not in self.copying:
            return batch
        copies = Side.from_lists([[source.copy_ids[member]] for source in sources]).pad(all_rows, with_eos)[0][..., 0]
        if lists is not None:
            size = len(self.codec.target_vocab)
            copies = np.where(copies < size, (copies[..., None] == lists).argmax(-1), copies - size + lists.shape[1])
        batch = batch._replace(copy_ids=torch.from_numpy(copies))
        positions = max(map(self.copied_positions, sources))  # the first copying model may make more tokens
        return batch if positions <= len(copies) else batch.padded(positions, len(sources))

    def batches(self, sources: Sequence[Source], lists: np.ndarray | None = None) -> list[SourceBatch]:
        """Returns a batch for each model, on the host. With shortlists (B, L), copy ids become shortlist columns."""
        return [self._batch(sources, member, lists) for member in range(len(self.models))]

    def predictor(self, config: CostConfig) -> "EnsemblePredictor":
        return EnsemblePredictor(self, config)


class EnsemblePredictor(Predictor[Sequence[SourceBatch]]):
    """A predictor that takes a batch per model. It averages the attention of those that tokenize like the first."""

    def __init__(self, ensemble: Ensemble, config: CostConfig) -> None:
        self.ensemble, self.members, self.config = ensemble, ensemble.predictors, config
        with_eos = [lengths.source_with_eos for lengths in ensemble.lengths]
        self.aligned = [k for k, alike in enumerate(ensemble.reads_alike) if alike and with_eos[k] == with_eos[0]]

    def start(self, source: Sequence[SourceBatch], shortlists: Tensor | None = None) -> SearchState:
        batches = (batch.to(self.ensemble.device) for batch in source)
        return JointState([member.start(part, shortlists) for member, part in zip(self.members, batches, strict=True)])

    def step(self, state: SearchState, tokens: Tensor, rows: Tensor | None = None) -> Prediction:
        assert isinstance(state, JointState)
        if 0 < len(self.ensemble.copying) < len(self.members):  # the others have no id for a copied token
            tokens = tokens.masked_fill(tokens >= len(self.ensemble.codec.target_vocab), UNK)
        steps = [member.step(part, tokens, rows) for member, part in zip(self.members, state.members, strict=True)]
        attention = steps[0].attention
        if len(self.aligned) > 1:
            attention = torch.stack([steps[k].attention for k in self.aligned]).mean(0)
        logprobs = self._combined([step.logprobs for step in steps])
        return Prediction(logprobs, attention, JointState([step.state for step in steps]))

    def token_logprobs(
        self, source: Sequence[SourceBatch], target: Tensor, with_attention: bool
    ) -> tuple[Tensor, list[Tensor]]:
        if len(self.members) > 1 or self.config.softmax_temperature:
            return super().token_logprobs(source, target, with_attention)
        return self.members[0].token_logprobs(source[0].to(self.ensemble.device), target, with_attention)

    def _combined(self, members: list[Tensor]) -> Tensor:
        if temperature := self.config.softmax_temperature:
            members = [(logprobs / temperature).log_softmax(-1) for logprobs in members]
        if len(members) == 1:
            return members[0]
        width = max(logprobs.shape[1] for logprobs in members)
        stacked = torch.stack([F.pad(part, (0, width - part.shape[1]), value=-math.inf) for part in members])
        if self.config.ensemble_mode == "linear":
            return stacked.logsumexp(0) - math.log(len(members))
        return stacked.mean(0).log_softmax(-1)
