"""Builds an ONNX file's graph and metadata, and checks that a model fits in one. docs/export.md has the format."""

import base64
import json
from typing import Any

from onnx import helper

from s2s import __version__
from s2s.backends.onnx_graph import GraphBuilder
from s2s.config.options import require
from s2s.data.text import SOURCE, TARGET
from s2s.errors import InputError
from s2s.export.facts import facts_of
from s2s.export.runtime import VERSION
from s2s.export.search import GraphSearch
from s2s.inference.translation import TranslationPipeline
from s2s.model.description import Model
from s2s.model.onnx_decoder import GraphInputs

_MAX_BYTES = 2**31 - 2**26  # protobuf's limit, less room for the graph and the metadata
_CURE = "use --format s2s, which takes any model"


def require_exportable(model: Model, int8: bool) -> None:
    require(not model.description.codec.vector_size, "a model that reads arrays cannot be exported to ONNX", _CURE)
    size = sum(weight.numel() for weight in model.network.parameters()) * (1 if int8 else 4)
    require(size <= _MAX_BYTES, "the weights are more than the 2 GB that an ONNX file holds", f"try --int8, or {_CURE}")


def _metadata(pipeline: TranslationPipeline) -> dict[str, Any]:
    codec, cost = pipeline.codec, pipeline.config.cost
    sides = {}
    for name, side, tokenizer, vocab in (
        ("source", SOURCE, codec.source_tokenizer, codec.source_vocabs[0]),
        ("target", TARGET, codec.target_tokenizer, codec.target_vocab),
    ):
        sides[name] = {
            "tokenizer": codec.config.tokenizer[side],
            "vocabulary": vocab.tokens,
            "subword_model": base64.b64encode(tokenizer.model).decode() if tokenizer.model else None,
        }
    return sides | {
        "lowercase": codec.config.lowercases(SOURCE),
        "lowercase_target": codec.config.lowercases(TARGET),
        "profile": pipeline.reader.profile.to_plain(),
        "look_alikes": pipeline.reader.first.look_alikes()._asdict(),
        "unicode_normalization": codec.config.unicode_normalization[SOURCE],
        "max_input_tokens": pipeline.runner.longest,
        "factor_vocabularies": [vocab.tokens for vocab in codec.source_vocabs[1:]],
        "tag_vocabulary": codec.feature_vocab.tokens if codec.feature_vocab else None,
        "tag_separator": codec.config.feature_separator,
        "columns": codec.columns.roles,
        "copy": pipeline.reader.first.copies,
        "labels": codec.labels.vocab.tokens if codec.labels else None,
        "beam_size": pipeline.config.beam_size,
        "beam_margin": pipeline.config.beam_margin,
        "length_penalty_alpha": cost.alpha,
        "length_penalty_beta": cost.length_penalty_beta,
    }


def onnx_bytes(pipeline: TranslationPipeline, int8: bool) -> bytes:
    """Returns the content of an ONNX file that searches as the pipeline does."""
    (model,) = pipeline.ensemble.models
    graph = GraphBuilder()
    try:
        decoder = model.network.onnx_decoder(GraphInputs(graph), pipeline.config.beam_size, int8)
    except InputError as error:
        raise error.with_cure(_CURE) from None
    GraphSearch(decoder, pipeline).build()

    proto = graph.model()
    proto.producer_name, proto.producer_version = "s2s", __version__
    known = {"known_words": pipeline.reader.known.packed()} if pipeline.reader.known else {}
    text = json.dumps(
        _metadata(pipeline) | known | {"facts": facts_of(model)}, ensure_ascii=False, separators=(",", ":")
    )
    helper.set_model_props(proto, {"s2s.version": str(VERSION), "s2s.model": text})
    return proto.SerializeToString()
