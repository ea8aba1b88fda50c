"""Reads YAML and JSON safely: plain data only, of bounded size and depth."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from s2s.errors import InputError
from s2s.system import open_to_read

MAX_YAML_BYTES = 256 * 1024
MAX_YAML_VALUES = 100_000  # counted with aliases expanded
MAX_JSON_BYTES = 256 * 1024 * 1024
MAX_DEPTH = 32
TAG = "!"  # the key under which a mapping keeps its `!Name` tag

_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def read_bytes(path: Path | str, limit: int) -> bytes:
    try:
        with open_to_read(path) as stream:
            data = bytearray()
            while len(data) <= limit and (block := stream.read(1 << 20)):
                data += block
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "check the path") from None
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit:,} bytes", "check that it is the right file")
    return bytes(data)


def _decode(data: bytes, path: Path | str) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not valid UTF-8", "save the file as UTF-8") from None


class _Builder:
    """Builds plain data from YAML parser events. Tags never construct objects."""

    def __init__(self, events: Iterator[yaml.Event], origin: str) -> None:
        self.events, self.origin = events, origin
        self.anchors: dict[str | None, tuple[Any, int]] = {}
        self.count = 0

    def fail(self, event: yaml.Event, problem: str, cure: str) -> InputError:
        line = event.start_mark.line + 1 if event.start_mark else 1
        return InputError(f"{self.origin}, line {line}: {problem}", cure)

    def value(self, event: yaml.Event, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            raise self.fail(event, f"nested deeper than the limit of {MAX_DEPTH} levels", "flatten it")
        assert isinstance(event, yaml.NodeEvent)
        tag = getattr(event, "tag", None) or ""
        if ":python/" in tag and not tag.endswith(":python/tuple"):
            raise self.fail(event, "this tag asks for a Python object, which s2s never builds", "write a plain value")
        before = self.count
        result: Any
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.fail(event, f"*{event.anchor} names no finished anchor", "quote the value if it is text")
            result, size = self.anchors[event.anchor]
            self.count += size
        elif isinstance(event, yaml.ScalarEvent):
            result = None if not event.style and event.value in ("", "~", "null", "Null", "NULL") else event.value
        elif isinstance(event, yaml.MappingStartEvent):
            result = self.mapping(event, depth)
        else:
            result = [self.value(item, depth + 1) for item in self.children()]
        self.count += 1
        if self.count > MAX_YAML_VALUES:
            raise self.fail(event, f"more than the limit of {MAX_YAML_VALUES:,} values", "use fewer aliases")
        self.anchors[event.anchor] = result, self.count - before
        return result

    def children(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, start: yaml.MappingStartEvent, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {TAG: start.tag[1:]} if start.tag and start.tag.startswith("!") else {}
        for event in self.children():
            key = self.value(event, depth + 1)
            if not isinstance(key, str):
                raise self.fail(event, "a key must be a plain name", "write `name: value`")
            if key in result:
                raise self.fail(event, f"the key {key[:60]!r} appears twice", "keep one")
            result[key] = self.value(next(self.events), depth + 1)
        return result


def parse_yaml(text: str, origin: str) -> dict[str, Any]:
    """Parses a YAML mapping, leaving every scalar as a string or None.

    YAML's own typing would read `6:6` as 366, `no` as False and `1e-4` as a string.
    """
    builder = _Builder(iter(yaml.parse(text, Loader=yaml.BaseLoader)), origin)
    try:
        documents = [builder.value(event) for event in builder.events if isinstance(event, yaml.NodeEvent)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{origin}, line {line}: not valid YAML ({error.problem})", "write `name: value`") from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise InputError(f"{origin} is not a YAML text file", "check that it is the right file") from None
    documents = [document for document in documents if document is not None]
    if len(documents) > 1 or not all(isinstance(document, dict) for document in documents):
        raise InputError(f"{origin} must hold one YAML mapping", "write one `name: value` a line")
    return documents[0] if documents else {}


def read_yaml(path: Path | str) -> dict[str, Any]:
    return parse_yaml(_decode(read_bytes(path, MAX_YAML_BYTES), path), str(path))


def dump_yaml(data: dict[str, Any]) -> bytes:
    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True, default_flow_style=False).encode()


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


def parse_json(text: str, origin: str) -> Any:
    depth = 0
    for bracket in re.finditer(r"[\[\]{}]", _JSON_STRING.sub("", text)):
        depth += 1 if bracket[0] in "[{" else -1
        if depth > MAX_DEPTH:
            raise InputError(f"{origin}: JSON nested deeper than the limit of {MAX_DEPTH} levels", "flatten it")
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except ValueError as error:
        raise InputError(f"{origin}: not valid JSON ({error})", "correct or restore it") from None


def read_json(path: Path | str) -> Any:
    return parse_json(_decode(read_bytes(path, MAX_JSON_BYTES), path), str(path))
