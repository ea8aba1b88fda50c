"""One model or several, as search and scoring see them."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from s2s.backends.protocols import Map
from s2s.backends.reference import Backend
from s2s.config.options import require
from s2s.config.search import CostConfig
from s2s.data.batches import with_tags
from s2s.data.codec import Codec
from s2s.data.copying import ExtendedVocabulary, copy_ids
from s2s.data.corpus import Sentences, Side
from s2s.data.text import SOURCE
from s2s.data.vectors import Vectors, VectorSide
from s2s.data.vocab import UNK, Vocabulary
from s2s.inference.results import Request
from s2s.model.description import Description, Model
from s2s.model.recurrent.decoder import DecoderState, Decoding
from s2s.model.recurrent.head import Readout
from s2s.text.reading import LineReader
from s2s.text.segments import Reading, Segment
from s2s.text.tokenizers import Piece

SourceIds = list[list[int]]  # the words, each factor, and the copy ids if the model copies


class Source(NamedTuple):
    """A source that is short enough to encode."""

    tokens: list[str]  # as the first model cuts it
    ids: list[SourceIds]  # for each model
    tags: list[list[int]]  # for each model
    target_vocab: Vocabulary  # with what can be copied from this source
    vectors: Vectors | None = None  # in place of the ids


def _reading(description: Description) -> object:
    codec = description.codec
    return (
        codec.config.tokenizer[0],
        codec.config.lowercases(SOURCE),
        codec.config.unicode_normalization[0],
        codec.source_tokenizer.model,
    )


class Ensemble:
    """The first model decides how text is split, written out and aligned. The weights must not change."""

    def __init__(
        self, models: Sequence[Model], backend: Backend, folder: Path | None = None, approximate: bool = False
    ) -> None:
        self.models = models
        self.backend = backend.frozen(approximate)
        self.folder = folder
        self.lexicons: dict[object, np.ndarray] = {}
        self.search_cache: Any = None  # on a GPU, a `SearchCache`
        first = models[0].description
        self.codec = first.codec
        self.codecs = [model.description.codec for model in models]
        self.device = models[0].network.device
        self.copying = [index for index, model in enumerate(models) if model.description.model.copy]
        self.text_models = [model.description.text_model() for model in models]
        self.lengths = [model.description.lengths for model in models]
        self.reads_alike = [
            bool(self.codec.vector_size) or _reading(model.description) == _reading(first) for model in models
        ]
        for number, (model, alike) in enumerate(zip(models, self.reads_alike, strict=True), 1):
            codec, cure = model.description.codec, "--models can only join models that agree in that"
            require(
                codec.target_vocab == self.codec.target_vocab
                and codec.target_tokenizer.model == self.codec.target_tokenizer.model,
                f"models 1 and {number} differ in their target vocabulary",
                cure,
            )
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
        self.usual_input = min(lengths.max_input_tokens for lengths in self.lengths)
        with torch.no_grad():
            self.output_weights = [model.network.output_weights() for model in models]
            self.outputs = [self.backend.loop_linear(*weights) for weights in self.output_weights]
        tokenizer, tokens = self.codec.target_tokenizer, self.codec.target_vocab.tokens
        self.blank_tokens = [k for k, token in enumerate(tokens) if len(token) < 3 and not tokenizer.join([token])]

    @functools.cached_property
    def approximate(self) -> "Ensemble":
        """The same models, for `--fast`. Only a CPU has int8 products."""
        return Ensemble(self.models, self.backend, self.folder, approximate=True) if self.device.type == "cpu" else self

    def read(self, reader: LineReader, request: Request) -> Reading:
        if not self.codec.vector_size:
            return reader.read(request.text, request.factors, request.features, request.constraints, request.avoid)
        if not request.vectors:
            return Reading((), ("",), [])
        return Reading([Segment("", request.vectors.labels())], ("", ""), [], constraints=request.constraints)

    def _cut_otherwise(self, codec: Codec, streams: Sequence[Sequence[str]]) -> list[list[str]]:
        """Another model's streams, for a piece of the first one's."""
        tokenizer = self.codec.source_tokenizer
        firsts = [k for k, token in enumerate(streams[0]) if k == 0 or tokenizer.starts_word(token)]
        factors = [" ".join(stream[k] for k in firsts) for stream in streams[1:]]
        return codec.source_tokens(tokenizer.join(streams[0]), factors)

    def source(self, segment: Segment, tag_names: Sequence[str], piece: Piece) -> Source:
        """`piece` is of the first model's tokens."""
        streams = self.codec.source_tokens(segment.text, segment.factors) if segment.factors else [segment.tokens]
        is_whole = piece.end - piece.start == len(segment.tokens)
        if not is_whole:
            streams = [stream[piece.start : piece.end] for stream in streams]
        ids, tags, vocab = [], [], self.codec.target_vocab
        for member, codec in enumerate(self.codecs):
            own = streams
            if not self.reads_alike[member]:
                own = (
                    codec.source_tokens(segment.text, segment.factors) if is_whole else self._cut_otherwise(codec, own)
                )
            ids.append(codec.source_ids(own))
            tags.append(codec.feature_vocab.encode(tag_names) if codec.feature_vocab else [])
            if member in self.copying:
                if member == self.copying[0]:
                    vocab = ExtendedVocabulary(codec, own[0])
                ids[member].append(copy_ids(codec, own[0], vocab))
        return Source(streams[0], ids, tags, vocab)

    def source_of(self, vectors: Vectors) -> Source:
        return Source(vectors.labels(), [], [], self.codec.target_vocab, vectors)

    def sides(self, sources: Sequence[Source], member: int) -> tuple[Sentences, Side | None]:
        """One model's sources and tags."""
        if self.codec.vector_size:
            return VectorSide.of([source.vectors for source in sources if source.vectors], self.codec.vector_size), None
        side = Side.from_lists([source.ids[member] for source in sources])
        if not self.codec.feature_vocab:
            return side, None
        return side, Side.from_lists([[source.tags[member]] for source in sources])

    def padded(self, sources: Sequence[Source], member: int, lists: np.ndarray | None = None) -> tuple[Tensor, Tensor]:
        """One model's ids (S, B, streams) and lengths, on the host. With shortlists (B, L), copy ids become columns."""
        everyone = np.arange(len(sources))
        side, tags = self.sides(sources, member)
        ids, lengths = side.pad(everyone, self.lengths[member].source_with_eos)
        if lists is not None and member in self.copying:
            copies, size = ids[..., -1], len(self.codec.target_vocab)
            listed = (copies[..., None] == lists).argmax(-1)
            ids[..., -1] = np.where(copies < size, listed, copies - size + lists.shape[1])
        return torch.from_numpy(with_tags(ids, tags, everyone)), torch.from_numpy(lengths)

    def copied_positions(self, source: Source) -> int:
        """How many ids past the vocabulary's the source may have."""
        return len(source.ids[self.copying[0]][0]) if self.copying else 0

    def fed_back(self, tokens: Tensor) -> Tensor:
        """As the models read them: one that does not copy has no id for a token that another has copied."""
        if len(self.copying) in (0, len(self.models)):
            return tokens
        return tokens.masked_fill(tokens >= len(self.codec.target_vocab), UNK)

    def step(
        self, decodings: Sequence[Decoding], states: Sequence[DecoderState], tokens: Tensor
    ) -> tuple[list[DecoderState], list[Readout], list[Tensor]]:
        """Each model's next state, readout and attention weights, after reading the tokens (N,)."""
        following, readouts, weights = [], [], []
        tokens = self.fed_back(tokens)
        for model, decoding, before in zip(self.models, decodings, states, strict=True):
            (word,) = decoding.words(model.network.embeddings.embed_target(tokens[None]))
            state, readout, attention = model.network.step(decoding, before, word)
            following.append(state)
            readouts.append(readout)
            weights.append(attention)
        return following, readouts, weights

    def logprobs(self, readouts: Sequence[Readout], config: CostConfig, layers: Sequence[Map] = ()) -> Tensor:
        """Log-probabilities (N, V), or those of other output `layers`. With copying there are S more columns."""
        extra = next((readout.pointer.ids.shape[1] for readout in readouts if readout.pointer), 0)
        members = [
            model.network.output.logprobs(self.backend, readout, layer, extra, config.softmax_temperature)
            for model, readout, layer in zip(self.models, readouts, layers or self.outputs, strict=True)
        ]
        if len(members) == 1:
            return members[0]
        if config.ensemble_mode == "linear":
            return torch.stack(members).logsumexp(0) - math.log(len(members))
        return torch.stack(members).mean(0).log_softmax(-1)

    def attention(self, weights: Sequence[Tensor], lengths: Tensor) -> Tensor:
        """Each model's weights (N, S), for sources of `lengths` (N,), to their mean in reading order."""
        members = []
        for model, alike, member in zip(self.models, self.reads_alike, weights, strict=True):
            if not alike or model.description.lengths.source_with_eos != self.lengths[0].source_with_eos:
                continue
            if model.description.model.reverses_source:
                positions = torch.arange(member.shape[1], device=member.device)
                member = member.gather(1, (lengths[:, None] - 1 - positions) % member.shape[1])
            members.append(member)
        return torch.stack(members).mean(0)
