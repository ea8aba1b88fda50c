"""Runs a model from `s2s export`. It needs onnxruntime and NumPy, and sentencepiece if the source has subwords.

As a filter, in which output line i answers input line i:

    python THIS_FILE model.onnx < input.txt

As a module:

    OnnxTranslator("model.onnx").translate(["a line"])[0].text

This file imports nothing from s2s, so that it can be copied. It reads files of this and every earlier format version.
"""

import argparse
import base64
import functools
import json
import math
import os
import re
import signal
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

VERSION = 1
PAD, UNK, FIRST_TOKEN = 0, 1, 4
SPACE = "\u2581"  # a space, in the tokens of characters and subwords
BATCH_LINES, BATCH_POSITIONS = 32, 640  # the latter counts hypotheses x source tokens
MAX_LINE_BYTES = 1_000_000
MAX_WARNINGS = 10  # that the filter prints

_BLANK = re.compile("[\\s\0\xad\u180e\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]*")
_HIDE = str.maketrans({SPACE: "\u2003", "\u2585": "\u2002"})  # these two mean something to sentencepiece
_SHOW = str.maketrans({"\u2003": SPACE, "\u2002": "\u2585", SPACE: " "})


class Refusal(ValueError):
    """A file or a line that cannot be used. The message names the cause and the cure."""


class Output(NamedTuple):
    text: str
    score: float  # as in s2s: a cost, which is infinite for a blank line
    warnings: tuple[str, ...]  # every reason to doubt the text


class _Vocabulary:
    def __init__(self, tokens: list[str]) -> None:
        self.tokens = tokens
        self.ids = {token: index for index, token in enumerate(tokens) if index >= FIRST_TOKEN}

    def encode(self, tokens: Sequence[str], warnings: list[str]) -> list[int]:
        if lacking := [token for token in dict.fromkeys(tokens) if token not in self.ids and token != "<unk>"]:
            warnings.append(f"holds {', '.join(map(repr, lacking[:5]))}, which the model lacks")
        return [self.ids.get(token, UNK) for token in tokens]


class _Side(_Vocabulary):
    """The source's or the target's tokenizer and vocabulary."""

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields["vocabulary"])
        self.kind, self.subword_model = fields["tokenizer"], fields["subword_model"]
        self.between_words = [SPACE] if self.kind == "char" else []

    @functools.cached_property
    def subwords(self) -> Any:
        try:
            import sentencepiece
        except ImportError:
            raise Refusal("this model has subwords; run `pip install sentencepiece`") from None
        return sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(self.subword_model))

    def split(self, text: str) -> list[str]:
        if self.kind == "word":
            return text.split()
        text = text.translate(_HIDE)
        return list(text.replace(" ", SPACE)) if self.kind == "char" else self.subwords.encode(text, out_type=str)

    def join(self, tokens: Sequence[str]) -> str:
        text = " ".join(tokens) if self.kind == "word" else "".join(tokens).translate(_SHOW)
        return " ".join(text.split())

    def starts_word(self, token: str) -> bool:
        return self.kind == "word" or token.startswith(SPACE)


class _Piece(NamedTuple):
    """A source that is short enough to search."""

    inputs: dict[str, list[Any]]  # one row of each of the graph's inputs, but for the lengths
    copied: dict[int, str]  # the tokens that can only be copied, by their ids
    opens_word: bool  # false where a single word had to be cut


class _Line(NamedTuple):
    pieces: list[_Piece]
    warnings: list[str]


def _is_invisible(character: str) -> bool:
    if unicodedata.category(character) == "Cf":
        return unicodedata.bidirectional(character) != "AN"  # the Arabic number signs are drawn
    return "VARIATION SELECTOR" in unicodedata.name(character, "")


class _Reader:
    """From a line of text to the graph's inputs."""

    def __init__(self, model: dict[str, Any]) -> None:
        self.model = model
        self.source, self.target = _Side(model["source"]), _Side(model["target"])
        self.factors = [_Vocabulary(tokens) for tokens in model["factor_vocabularies"]]
        self.tags = _Vocabulary(model["tag_vocabulary"]) if model["tag_vocabulary"] else None
        self.alphabet = set("".join(self.source.tokens))
        self.mends = (self.source.kind, model["unicode_normalization"]) != ("word", "none")  # not Sockeye's models

    def _normalized(self, text: str) -> str:
        form = self.model["unicode_normalization"]
        return text if form == "none" else unicodedata.normalize(form.upper(), text)

    def _words(self, text: str) -> list[str]:
        return [] if _BLANK.fullmatch(text) else self._normalized(text).split()

    def _columns(self, line: str) -> tuple[str, str]:
        """The source and the tags."""
        cells, columns = line.split("\t"), self.model["columns"]
        if not self.tags:
            if "\t" in line.strip():
                raise Refusal("holds a tab; give one column of a table, as from `cut -f1`")
            return line, ""
        if '\t"' in line:
            raise Refusal("has quoted cells; save the table without quotation marks")
        if len(cells) == 2 or (columns[0] == "source" and _BLANK.fullmatch("".join(cells[2:]))):
            columns = ["source", "features"]
        named = dict(zip(columns, cells, strict=False))
        if (
            "features" not in named
            or not self._words(named.get("source", ""))
            or "".join(cells[len(columns) :]).strip()
        ):
            raise Refusal("does not have the model's columns; write the source, a tab and the tags")
        return named["source"], named["features"]

    def _factored(self, text: str) -> list[list[str]]:
        """Each word, followed by its factors."""
        count = len(self.factors)
        rows = [word.rsplit("|", count) for word in self._words(text)]
        if not all(len(row) == 1 + count and all(row) for row in rows):
            raise Refusal(f"lacks some of the model's {count} factors; write word|factor|...")
        if self.model["lowercase"]:
            rows = [[self._normalized(word.lower()), *factors] for word, *factors in rows]
        return rows

    def _mended(self, word: str) -> str:
        """Without the capitals and invisible characters that the model lacks."""
        lowered = word.lower()
        if len(lowered) != len(word):
            lowered = "".join(character.lower()[0] for character in word)
        kept = []
        for character, small in zip(word, lowered, strict=True):
            if character in self.alphabet:
                kept.append(character)
            elif not _is_invisible(character):
                kept.append(small if small in self.alphabet and not self.model["copy"] else character)
        mended = "".join(kept)
        stays_unknown = self.source.kind == "word" and mended and mended not in self.source.ids
        return word if stays_unknown else mended

    def _tokens(self, rows: list[list[str]]) -> list[str]:
        return self.source.split(" ".join(row[0] for row in rows))

    def _spans(self, tokens: list[str]) -> Iterator[tuple[slice, bool]]:
        """Short enough parts, cut between words where there is a choice, and whether each opens a word."""
        longest, start, opens_word = self.model["max_input_tokens"], 0, True
        while len(tokens) - start > longest:
            ends = range(start + longest, start, -1)
            boundary = next((end for end in ends if self.source.starts_word(tokens[end])), None)
            yield slice(start, boundary or start + longest), opens_word
            start = boundary + len(self.source.between_words) if boundary else start + longest
            opens_word = bool(boundary)
        yield slice(start, None), opens_word

    def _copy_of(self, token: str) -> str:
        """The target token that spells this source token, or nothing."""
        if token == "<unk>":
            return ""
        if self.source.kind == self.target.kind:
            return token
        if self.target.kind == "word":
            return self.source.join([token])
        if self.source.kind == "word":
            token = "".join(self.target.split(token))
        return token if self.target.kind != "char" or len(token) == 1 else ""

    def _copies(self, tokens: list[str]) -> tuple[list[int], dict[int, str]]:
        ids, further = [], dict[str, int]()
        for position, copy in enumerate(map(self._copy_of, tokens)):
            if copy and copy not in self.target.ids:
                further.setdefault(copy, len(self.target.tokens) + position)
            ids.append(self.target.ids.get(copy) or further.get(copy, PAD))
        return ids, {index: token for token, index in further.items()}

    def _factor_ids(self, rows: list[list[str]], tokens: list[str], warnings: list[str]) -> list[Any]:
        """For each token, its word's."""
        streams = [vocab.encode([row[k] for row in rows], warnings) for k, vocab in enumerate(self.factors, 1)]
        words = np.cumsum([0, *map(self.source.starts_word, tokens[1:])])
        return np.array(streams).T[words].tolist()

    def read(self, line: str, features: str | None) -> _Line:
        if "\n" in line.strip() or "\r" in line.strip():
            raise Refusal("holds a line break or a carriage return; end each line with LF or CR LF")
        if re.search("[\0\ud800-\udfff]", line):
            raise Refusal("is not valid UTF-8 text; convert it to UTF-8")
        if features is not None and not self.tags:
            raise Refusal("has features, which the model does not take; leave them out")
        if _BLANK.fullmatch(line):
            return _Line([], [])
        text, features = self._columns(line) if features is None else (line, features)

        warnings: list[str] = []
        rows = self._factored(text)
        tokens = self._tokens(rows)
        if self.mends and not all(token in self.source.ids for token in tokens):
            mended = [[self._mended(word), *factors] for word, *factors in rows]
            if mended != rows:
                warnings.append("is read without the capitals or invisible characters that the model lacks")
                rows = [row for row in mended if row[0]]
                tokens = self._tokens(rows)
        if not tokens:
            return _Line([], warnings)

        by_token: dict[str, list[Any]] = {"source": self.source.encode(tokens, warnings)}
        if self.factors:
            by_token["factors"] = self._factor_ids(rows, tokens, warnings)
        by_line = {}
        if self.tags:
            by_line["tags"] = self.tags.encode(
                self._words(features.replace(self.model["tag_separator"], " ")), warnings
            )
            if not by_line["tags"]:
                warnings.append("has no features")
        pieces = []
        for span, opens_word in self._spans(tokens):
            inputs, copied = {name: ids[span] for name, ids in by_token.items()} | by_line, dict[int, str]()
            if self.model["copy"]:
                inputs["copies"], copied = self._copies(tokens[span])
            pieces.append(_Piece(inputs, copied, opens_word))
        if len(pieces) > 1:
            warnings.append(f"has {len(tokens)} tokens, so it is split into {len(pieces)} pieces")
        return _Line(pieces, warnings)


def _padded(rows: Sequence[list[Any]]) -> np.ndarray:
    longest = max(rows, key=len)
    array = np.full((len(rows), *np.shape(longest)), PAD, np.int64)
    for padded, row in zip(array, rows, strict=True):
        if row:
            padded[: len(row)] = row
    return array


class OnnxTranslator:
    """`file` is a path, or the file's bytes. Several threads may translate at once."""

    def __init__(self, file: str | os.PathLike[str] | bytes, threads: int = 1) -> None:
        name = "the model" if isinstance(file, bytes) else os.fspath(file)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # errors come as exceptions
        try:
            self.session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no other base
            reason = " ".join(str(error).split())[-120:]
            raise Refusal(f"cannot load {name} ({reason}); give a file from `s2s export`") from None
        metadata = self.session.get_modelmeta().custom_metadata_map
        if "s2s.version" not in metadata:
            raise Refusal(f"{name} is not an s2s model; give a file from `s2s export`")
        if int(metadata["s2s.version"]) > VERSION:
            raise Refusal(f"{name} has format version {metadata['s2s.version']}; use a later s2s's runtime")
        self.model = json.loads(metadata["s2s.model"])
        self.reader = _Reader(self.model)
        self.output_names = [output.name for output in self.session.get_outputs()]

    def translate(self, lines: Sequence[str], features: str | Sequence[str] | None = None) -> list[Output]:
        """A line is written as for `s2s translate`. Its tags may come in `features` instead, as in "V;PST"."""
        if isinstance(lines, str):
            raise Refusal("lines must be a list; wrap a single one in []")
        tags = [features] * len(lines) if features is None or isinstance(features, str) else features
        if len(tags) != len(lines):
            raise Refusal(f"{len(tags)} features for {len(lines)} lines; give one for each, or one string for all")
        return self._answer(
            [self._read(*given, number) for number, given in enumerate(zip(lines, tags, strict=True), 1)]
        )

    def _read(self, line: str, features: str | None, number: int) -> _Line:
        try:
            return self.reader.read(line, features)
        except Refusal as error:
            raise Refusal(f"line {number}: {error}") from None

    def _answer(self, lines: Sequence[_Line]) -> list[Output]:
        found = iter(self._search([piece for line in lines for piece in line.pieces]))
        return [self._joined(line, [next(found) for _ in line.pieces]) for line in lines]

    def _search(self, pieces: Sequence[_Piece]) -> list[dict[str, Any]]:
        """For each piece, its row of the graph's outputs. A batch takes as long as its longest, so like go together."""
        lengths = np.array([len(piece.inputs["source"]) for piece in pieces], np.int64)
        waiting, found = np.argsort(-lengths, kind="stable").tolist(), {}
        while waiting:
            room = BATCH_POSITIONS // (self.model["beam_size"] * (1 + int(lengths[waiting[0]])))
            count = min(max(room, 1), BATCH_LINES)
            batch, waiting = waiting[:count], waiting[count:]
            inputs = {name: _padded([pieces[k].inputs[name] for k in batch]) for name in pieces[0].inputs}
            outputs = self.session.run(None, inputs | {"lengths": lengths[batch]})
            for index, row in zip(batch, zip(*(output.tolist() for output in outputs), strict=True), strict=True):
                found[index] = dict(zip(self.output_names, row, strict=True))
        return [found[index] for index in range(len(pieces))]

    def _joined(self, line: _Line, parts: Sequence[dict[str, Any]]) -> Output:
        target, tokens = self.reader.target, list[str]()
        for piece, part in zip(line.pieces, parts, strict=True):
            if tokens and piece.opens_word:
                tokens += target.between_words
            tokens += [
                piece.copied.get(index) or target.tokens[index] for index in part["ids"][: part["output_lengths"]]
            ]

        finished = all(part["finished"] for part in parts)
        if not finished:
            line.warnings.append("has an output that is cut short at the length limit")
        elif any(part["outdone"] for part in parts):
            line.warnings.append("may have an incomplete output: a likelier one was cut off at the length limit")
        score = parts[0]["scores"] if parts else math.inf
        if len(parts) > 1:
            alpha, beta = self.model["length_penalty_alpha"], self.model["length_penalty_beta"]
            penalty = ((beta + sum(part["output_lengths"] for part in parts)) / (beta + 1)) ** alpha if finished else 1
            score = -sum(part["logprobs"] for part in parts) / penalty
        return Output(target.join(tokens), score, tuple(f"The line {warning}." for warning in line.warnings))


def _arriving_lines() -> Iterator[list[bytes]]:
    """Of standard input, in blocks of as many as can be had without waiting."""
    rest = b""
    while len(rest) <= MAX_LINE_BYTES and (block := os.read(sys.stdin.fileno(), 1 << 16)):
        *lines, rest = (rest + block).split(b"\n")
        yield lines
    if rest.removeprefix(b"\xef\xbb\xbf"):
        yield [rest]


def _filter(translator: OnnxTranslator) -> None:
    """All lines before a refused one are answered."""
    done = warned = 0
    for block in _arriving_lines():
        lines = []
        try:
            for number, line in enumerate(block, done + 1):
                if len(line) > MAX_LINE_BYTES:
                    raise Refusal(f"line {number}: has over {MAX_LINE_BYTES:,} bytes; put one sentence on each line")
                text = line.decode("utf-8-sig", "surrogateescape").removesuffix("\r")
                lines.append(translator._read(text, None, number))
        finally:
            for output in translator._answer(lines):
                done += 1
                warned += bool(output.warnings)
                if output.warnings and warned <= MAX_WARNINGS:
                    print(f"warning: line {done}:", *output.warnings, file=sys.stderr)
                sys.stdout.buffer.write(f"{output.text}\n".encode())
            sys.stdout.buffer.flush()
    if warned > MAX_WARNINGS:
        print(f"warning: {warned} lines had warnings; the first {MAX_WARNINGS} are shown", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description="Translate UTF-8 lines from standard input.")
    parser.add_argument("model", help="a file from `s2s export`")
    parser.add_argument("--threads", type=int, default=1, help="default: 1")
    options = parser.parse_args()
    for name in ("SIGINT", "SIGPIPE"):  # end quietly, as filters do
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_DFL)
    try:
        _filter(OnnxTranslator(options.model, options.threads))
    except (Refusal, OSError) as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")


if __name__ == "__main__":
    main()
