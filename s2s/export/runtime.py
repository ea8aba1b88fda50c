"""Translates lines with an ONNX file. With the modules that it imports, this is the runtime."""

import importlib.util
import json
import math
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from s2s.export.metadata import PAD_ID, GraphRow, Metadata
from s2s.text.factors import split_factors
from s2s.text.known import BY_MODEL
from s2s.text.labels import written_by
from s2s.text.notes import Refusal, as_warnings, limit_note, split_note
from s2s.text.reading import LineReader, TextOptions
from s2s.text.restoring import Written
from s2s.text.segments import Reading, Segment
from s2s.text.writing import joined_pieces, line_text, needs_contrasts, segment_text

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is read on import

import onnxruntime

VERSION = 3
# The limits of a batch, in lines and in hypotheses x source tokens. A labeller's step looks at one source token only.
BATCH_LIMITS, BATCH_LIMITS_FOR_WORDS, BATCH_LIMITS_FOR_LABELS = (32, 640), (128, 5000), (64, 20_000)


class Output(NamedTuple):
    text: str
    score: float  # as in s2s: a cost, which is infinite for an empty output
    warnings: tuple[str, ...]  # every reason to doubt the text
    error: str | None = None  # why the line is left empty
    probability: float | None = None  # that the text is right, if the model is calibrated
    answered_by: str = BY_MODEL


class _SegmentOutput(NamedTuple):
    written: Written
    parts: list[dict[str, Any]]  # for each piece, its row of the graph's outputs


def _padded(rows: Sequence[list[Any]]) -> np.ndarray:
    longest = max(rows, key=len)
    array = np.full((len(rows), *np.shape(longest)), PAD_ID, np.int64)
    for padded, row in zip(array, rows, strict=True):
        if row:
            padded[: len(row)] = row
    return array


def _open_session(file: str | os.PathLike[str] | bytes, threads: int) -> tuple[Any, Metadata]:
    name = "the model" if isinstance(file, bytes) else os.fspath(file)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # errors come as exceptions
    try:
        session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors share no other base
        reason = " ".join(str(error).split())[-120:]
        raise Refusal(f"cannot load {name} ({reason})", "give a file from `s2s export`") from None
    stored = session.get_modelmeta().custom_metadata_map
    if "s2s.version" not in stored:
        raise Refusal(f"{name} is not an s2s model", "give a file from `s2s export`")
    if int(stored["s2s.version"]) > VERSION:
        raise Refusal(f"{name} has format version {stored['s2s.version']}", "use a later s2s's runtime")
    return session, Metadata(json.loads(stored["s2s.model"]))


def _require_package(name: str, reason: str) -> None:
    if not importlib.util.find_spec(name):
        raise Refusal(reason, f"run `pip install {name}`")


class OnnxTranslator:
    """Translates with an exported model, given as a path or as bytes. Several threads may translate at once.

    `split_sentences` and `protect` are as in s2s: None leaves the choice to the model.
    """

    def __init__(
        self,
        file: str | os.PathLike[str] | bytes,
        threads: int = 1,
        split_sentences: bool | None = None,
        protect: bool | None = None,
    ) -> None:
        self.session, self.metadata = _open_session(file, threads)
        self.model = self.metadata.model
        self.reader = LineReader([self.model], TextOptions(split_sentences=split_sentences, protect=protect))
        self.output_names = [output.name for output in self.session.get_outputs()]
        if self.model.source.tokenizer.model:
            _require_package("sentencepiece", "this model has subwords")
        if self.reader.splits:
            _require_package("sentencex", "this model takes one sentence at a time")

    def translate(self, lines: Sequence[str], features: str | Sequence[str] | None = None) -> list[Output]:
        """Translates lines in the format of `s2s translate`. Tags may come in `features` instead, as in "V;PST"."""
        if isinstance(lines, str):
            raise Refusal("lines must be a list", "wrap a single one in []")
        tags = [features] * len(lines) if features is None or isinstance(features, str) else features
        if len(tags) != len(lines):
            raise Refusal(f"{len(tags)} features for {len(lines)} lines", "give one for each, or one string for all")
        return self.answer([self.read(*given, number) for number, given in enumerate(zip(lines, tags, strict=True), 1)])

    def read(self, line: str, features: str | None, number: int) -> Reading:
        try:
            text, features = self._text_and_features(line, features)
            return self.reader.read(*split_factors(text, len(self.model.factors)), features)
        except Refusal as refusal:
            raise Refusal(f"line {number}: {refusal}") from None

    def _text_and_features(self, line: str, features: str | None) -> tuple[str, str]:
        if "\n" in line.strip() or "\r" in line.strip():
            raise Refusal("holds a line break or a carriage return", "end each line with LF or CR LF")
        if re.search("[\0\ud800-\udfff]", line):
            raise Refusal("is not valid UTF-8 text", "convert it to UTF-8")
        if self.model.tags is not None:
            if features is None:
                return self.reader.tag_reader.source_and_features(line, self.metadata.columns)
            return line, features
        if features is not None:
            raise Refusal("has features, which the model does not take", "leave them out")
        if "\t" in line.strip():
            raise Refusal("holds a tab", "give one column of a table, as from `cut -f1`")
        return line, ""

    def answer(self, readings: Sequence[Reading]) -> list[Output]:
        tokenizer = self.model.target.tokenizer
        segments = [(segment, reading.tags) for reading in readings for segment in reading.segments]
        found = self._search_segments(segments)
        wanted = [
            [(contrast, tags) for contrast in segment.contrasts] * needs_contrasts(segment, own.written, tokenizer)
            for (segment, tags), own in zip(segments, found, strict=True)
        ]
        of_contrasts = iter(self._search_segments([contrast for own in wanted for contrast in own]))
        contrasts = ([next(of_contrasts).written.tokens for _ in own] for own in wanted)
        results = zip(found, contrasts, strict=True)
        return [self._output(reading, [next(results) for _ in reading.segments]) for reading in readings]

    def _search_segments(self, segments: Sequence[tuple[Segment, Sequence[str]]]) -> list[_SegmentOutput]:
        """Searches (segment, tags) pairs, and joins the outputs of any segment that had to be split."""
        by_segment = [self.metadata.rows(*segment) for segment in segments]
        searched = iter(self._search([row for rows in by_segment for row in rows]))
        found = []
        for (segment, _), rows in zip(segments, by_segment, strict=True):
            parts = [next(searched) for _ in rows]
            outputs = [self._written(segment, row, part) for row, part in zip(rows, parts, strict=True)]
            written = joined_pieces([row.piece for row in rows], outputs, self.model.target.tokenizer)
            found.append(_SegmentOutput(written, parts))
        return found

    def _written(self, segment: Segment, row: GraphRow, part: dict[str, Any]) -> Written:
        length = part["output_lengths"]
        tokens = [row.copied.get(index) or self.metadata.target_tokens[index] for index in part["ids"][:length]]
        if self.model.writes_labels:
            return written_by(tokens, segment, row.piece, self.model.target.tokenizer, bool(segment.kept))
        return Written(tokens, part["alignment"][:length] if "alignment" in part else None)

    def _search(self, rows: Sequence[GraphRow]) -> list[dict[str, Any]]:
        """Returns the graph's outputs for each row. It batches by length, as a batch is as slow as its longest row."""
        lengths = np.array([len(row.inputs["source"]) for row in rows], np.int64)
        waiting, found = np.argsort(-lengths, kind="stable").tolist(), {}
        usual = BATCH_LIMITS_FOR_WORDS if self.model.profile.unit == "words" else BATCH_LIMITS
        most_lines, most_positions = BATCH_LIMITS_FOR_LABELS if self.model.writes_labels else usual
        while waiting:
            room = most_positions // (self.metadata.beam_size * (1 + int(lengths[waiting[0]])))
            count = min(max(room, 1), most_lines)
            batch, waiting = waiting[:count], waiting[count:]
            inputs = {name: _padded([rows[k].inputs[name] for k in batch]) for name in rows[0].inputs}
            outputs = self.session.run(None, inputs | {"lengths": lengths[batch]})
            for index, values in zip(batch, zip(*(output.tolist() for output in outputs), strict=True), strict=True):
                found[index] = dict(zip(self.output_names, values, strict=True))
        return [found[index] for index in range(len(rows))]

    def _score(self, parts: Sequence[dict[str, Any]]) -> float:
        if len(parts) == 1:
            return parts[0]["scores"]
        nll = -sum((part["logprobs"] for part in parts), 0.0)
        if not (parts and all(part["finished"] for part in parts)):
            return nll
        alpha, beta = self.metadata.alpha, self.metadata.beta
        return nll / ((beta + sum(part["output_lengths"] for part in parts)) / (beta + 1)) ** alpha

    def _output(self, reading: Reading, results: Sequence[tuple[_SegmentOutput, Sequence[Sequence[str]]]]) -> Output:
        """Builds a line's output. `results` has each segment's output, and the tokens of its contrasts' outputs."""
        pairs = list(zip(reading.segments, results, strict=True))
        texts = [segment_text(self.reader, reading, segment, own.written, others) for segment, (own, others) in pairs]
        parts = [part for own, _ in results for part in own.parts]
        notes = list(reading.notes)
        if len(parts) > len(results) and not self.reader.labels_lines:
            segment, (own, _) = max(pairs, key=lambda pair: len(pair[0].tokens))
            notes.append(split_note(len(segment.tokens), self.metadata.longest, len(own.parts)))
        if limited := [part for part in parts if part["outdone"] or not part["finished"]]:
            notes.append(limit_note(limited[0]["finished"]))
        text = line_text(reading, texts)
        score = self._score(parts) if parts or text else math.inf
        probability = reading.probability([part.get("probabilities") for part in parts])
        return Output(text, score, as_warnings(notes), reading.error, probability, reading.answered_by)
