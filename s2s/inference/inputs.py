"""Parses the forms that a request takes: a plain line, `word|factor`, a line with tags, JSON fields or an array."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from s2s.config.options import require
from s2s.data.codec import Codec
from s2s.data.parallel import check_factors
from s2s.data.text import require_few_tags
from s2s.data.vectors import Vectors
from s2s.errors import InputError
from s2s.inference.results import Request
from s2s.text.characters import is_blank
from s2s.text.factors import split_factors
from s2s.text.notes import Refusal
from s2s.text.reading import LineReader
from s2s.text.segments import Reading, Segment

MAX_CONSTRAINTS = 100
MAX_CONSTRAINT_CHARS = 2000  # of all a line's constraints together


def require_factors(count: int, wanted: int, place: str, cure: str) -> None:
    require(count == wanted, f"{place}: {count} source factors, but the model has {wanted}", cure)


def read_request(reader: LineReader, request: Request, codec: Codec) -> Reading:
    if not codec.vector_size:
        return reader.read(request.text, request.factors, request.features, request.constraints, request.avoid)
    if not request.vectors:
        return Reading((), ("",), [])
    return Reading([Segment("", request.vectors.labels())], ("", ""), [], constraints=request.constraints)


def from_text(line: str, codec: Codec, place: str, other_way: str = "") -> Request:
    """Parses a line, which has `word|f1|f2` tokens for a model with factors, and columns for one with features."""
    require_one_line(line, place)
    try:
        if not codec.feature_vocab:
            return Request(*split_factors(line, codec.factor_count))
        text, features = codec.tag_reader.source_and_features(line, codec.columns.roles)
    except Refusal as refusal:
        problem, cure = refusal.args
        raise InputError(f"{place}: {problem}", cure + (other_way if codec.factor_count else "")) from None
    require_few_tags(len(codec.tag_ids(features)), place)
    return Request(text, features=features)


def strings(value: Any, what: str) -> tuple[str, ...]:
    """Checks that a value which did not come through the file reader is a list of valid strings, and returns them."""
    require(
        isinstance(value, list | tuple) and all(isinstance(item, str) for item in value),
        f"{what} has the wrong type",
        "it must be a list of strings",
    )
    require_encodable("".join(value), what)
    return tuple(value)


def require_encodable(text: str, what: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{what} contains an unpaired surrogate", "remove it") from None


def require_one_line(text: str, place: str) -> None:
    """Refuses a line break inside the text. One at its end is allowed, as on a line that was read from a file."""
    if "\n" in text.strip():
        raise InputError(f"{place} holds a line break", "give each line as an item of its own")


def _features(fields: dict[str, Any], codec: Codec, place: str) -> str:
    """Returns `features`, given as a string or a list of tags. It is not checked for a model that takes no tags."""
    value = fields.get("features")
    if not codec.feature_vocab:
        return str(value or "")
    if value is None:
        cure = 'give them as in {"text": "walk", "features": "V;PST"}'
        require(is_blank(fields["text"]), f"{place}: no features, and the model needs them", cure)
        return ""
    features = " ".join(strings([value] if isinstance(value, str) else value, f'{place}: "features"'))
    require_few_tags(len(codec.tag_ids(features)), place)
    return features


def from_fields(fields: Any, codec: Codec, place: str) -> Request:
    """Builds a request from an object with `text`, and optionally `factors`, `features`, `constraints` and `avoid`."""
    require(
        isinstance(fields, dict) and isinstance(fields.get("text"), str),
        f'{place}: expected an object with a string under "text"',
        'write it as in {"text": "a sentence"}',
    )
    (text,) = strings([fields["text"]], f"{place}: the text")
    factors, constraints, avoid = (
        () if fields.get(key) is None else strings(fields[key], f'{place}: "{key}"')
        for key in ("factors", "constraints", "avoid")
    )
    if factors or not is_blank(text):
        require_factors(len(factors), codec.factor_count, place, 'give "factors" a string for each')
    check_factors(text, factors, [place] * len(factors))
    require(
        len(constraints) <= MAX_CONSTRAINTS and sum(map(len, constraints)) <= MAX_CONSTRAINT_CHARS,
        f"{place}: the limit is {MAX_CONSTRAINTS} constraints of {MAX_CONSTRAINT_CHARS} characters in all",
        "use fewer",
    )
    return Request(text, factors, constraints, avoid, fields, _features(fields, codec, place))


def with_vectors(request: Request, codec: Codec, root: str | None, place: str) -> Request:
    """Attaches the vectors of the file in `root` that the request's text names, if the model reads arrays."""
    if not codec.vector_size or is_blank(request.text):
        return request
    return dataclasses.replace(request, vectors=Vectors.from_file(root, request.text, place, codec.vector_size))


def from_array(line: Any, codec: Codec, place: str) -> Request:
    """Builds a request from an array, the path of one, or a mapping with either as its `text`."""
    fields = dict(line) if isinstance(line, Mapping) else {"text": line}
    source = fields.get("text")
    if isinstance(source, str | os.PathLike):
        return with_vectors(from_fields(fields | {"text": os.fspath(source)}, codec, place), codec, None, place)
    request = from_fields(fields | {"text": ""}, codec, place)
    return dataclasses.replace(request, vectors=Vectors.from_array(source, place, codec.vector_size))


def check_array_flags(codec: Codec, root: str | None, output: str | None) -> None:
    require(codec.vector_size or not root, "--source-root is for arrays, and the model reads text", "drop it")
    if codec.vector_size and output:
        require(not output.endswith((".npy", ".npz")), f"--output {output} could replace an array", "give another name")


def fields_of(line: str, features: Any, codec: Codec, place: str) -> dict[str, Any]:
    """Converts a line, with any `features` that were given separately, to the fields that `from_fields` takes."""
    if features is not None:
        require(codec.feature_vocab, "features: the model was trained without any", "leave them out")
        require_one_line(line, place)
        return {"text": line, "features": features}
    request = from_text(line, codec, place)
    return {"text": request.text, "factors": request.factors, "features": request.features}


def features_by_line(features: Any, count: int) -> list[Any]:
    """Returns each line's features, given one string for all lines or a list with an entry for each."""
    if features is None or isinstance(features, str):
        return [features] * count
    require(
        isinstance(features, list | tuple) and len(features) == count,
        f"features: expected one string for all {count} lines, or a list with an entry for each",
        'write an entry as in "V;PST"',
    )
    return list(features)
