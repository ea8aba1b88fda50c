"""From lines of text to translations: prepares each line, searches in batches, and writes the results out."""

import logging
import math
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from s2s.config.search import SearchConfig
from s2s.data.batches import cut
from s2s.data.reader import read_lines
from s2s.errors import InputError, in_halves
from s2s.inference import costs
from s2s.inference.ensemble import Ensemble
from s2s.inference.guidance import Guide
from s2s.inference.phrases import ImpossiblePhrase, Phrases, Spelling, Trie
from s2s.inference.pieces import Piece, assemble, split
from s2s.inference.results import Request, Translation
from s2s.inference.search import Found, Search, Task

logger = logging.getLogger("s2s.inference")

MAX_ATTENTION_TOKENS = 5000  # attention is a matrix, so its size is the square of the length
_MAX_BATCH_POSITIONS = 2**16  # hypotheses x source positions
_MAX_BATCH_LOGITS = 2**25


@dataclass
class _Line:
    number: int
    tokens: list[str]
    pieces: list[Piece] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)
    error: str | None = None


class Translating:
    """An ensemble with one choice of search options. It keeps nothing between calls."""

    def __init__(self, ensemble: Ensemble, config: SearchConfig, attention: bool = False, warn: bool = True) -> None:
        self.ensemble, self.codec, self.config = ensemble, ensemble.codec, config
        self.attention, self.warn = attention, warn
        self.with_eos = ensemble.lengths[0].source_with_eos
        wanted = config.max_input_len - self.with_eos if config.max_input_len else ensemble.usual_input
        self.longest = min(wanted, ensemble.longest_source or wanted)
        self.seed = secrets.randbits(62) if config.seed is None else config.seed
        self.spelling = Spelling(self.codec)
        self.avoided = [Trie(map(self.spelling.of_phrase, read_lines(config.avoid_list)))] if config.avoid_list else []

    def translate(
        self,
        requests: Sequence[Request],
        numbers: Sequence[int] | None = None,
        advance: Callable[[int], object] = lambda count: None,
    ) -> list[Translation]:
        """`numbers` are the lines', for messages and sampling; by default 1, 2, ... `advance` hears of lines done."""
        lines = list(map(self._prepare, requests, numbers or range(1, len(requests) + 1)))
        tasks = [task for line in lines for task in line.tasks]
        found: dict[int, list[Found]] = {}
        reported = 0
        for batch in self._batches(tasks):
            results = in_halves(self._search, [tasks[k] for k in batch], "lower --beam-size or --max-input-len")
            found.update(zip(batch.tolist(), results, strict=True))
            done = len(lines) * len(found) // len(tasks)
            advance(done - reported)
            reported = done
        ordered = (found[k] for k in range(len(tasks)))
        return [self._finish(line, [next(ordered) for _ in line.tasks]) for line in lines]

    def _prepare(self, request: Request, number: int) -> _Line:
        streams = self.codec.source_tokens(request.text, request.factors)
        line = _Line(number, streams[0])
        if not line.tokens:
            return line
        if self.attention and len(line.tokens) > MAX_ATTENTION_TOKENS:
            line.error = f"attention is limited to {MAX_ATTENTION_TOKENS} tokens a line; split the line"
            return line
        line.pieces = split(line.tokens, self.codec.source_tokenizer, self.longest)
        if len(line.pieces) > 1 and self.warn:
            logger.warning(
                "Line %d has %d tokens, more than %d, so it is split into %d pieces; see --max-input-len",
                *(number, len(line.tokens), self.longest, len(line.pieces)),
            )
        try:
            line.tasks = [self._task(request, line, streams, index) for index in range(len(line.pieces))]
        except ImpossiblePhrase as error:
            line.error = f"{error}; change or drop it"
        return line

    def _task(self, request: Request, line: _Line, streams: list[list[str]], index: int) -> Task:
        ensemble, config, piece = self.ensemble, self.config, line.pieces[index]
        streams = [stream[piece.start : piece.end] for stream in streams]
        text, factors = request.text, request.factors
        if len(line.pieces) > 1 and not all(ensemble.reads_alike):
            tokenizer = self.codec.source_tokenizer
            firsts = [k for k, token in enumerate(streams[0]) if k == 0 or tokenizer.starts_word(token)]
            text, factors = tokenizer.join(streams[0]), tuple(" ".join(s[k] for k in firsts) for s in streams[1:])
        rounded = costs.rounded_length(len(streams[0]), self.longest, ensemble.lengths[0], config.cost)
        limit, guide = costs.step_limit(rounded, ensemble.lengths, config), None
        if config.sampling or request.constraints or request.avoid or self.avoided:
            avoided = [*self.avoided, Trie(map(self.spelling.of_phrase, request.avoid))]
            phrases = Phrases(self.spelling, () if index else request.constraints, avoided)
            guide = Guide(config, phrases, (self.seed, line.number, index))
            limit += 0 if config.max_output_length else phrases.steps_needed
        expected = costs.expected_length(rounded, ensemble.lengths, config.cost)
        return Task(ensemble.source(streams, text, factors), limit, expected, guide)

    def _batches(self, tasks: list[Task]) -> list[np.ndarray]:
        beam_size, lengths = self.config.beam_size, np.array([len(task.source.tokens) + 1 for task in tasks])
        most = min(self.config.batch_size, _MAX_BATCH_LOGITS // (beam_size * len(self.codec.target_vocab)))
        return cut(np.argsort(lengths, kind="stable"), [(lengths, _MAX_BATCH_POSITIONS / beam_size)], most)

    def _search(self, tasks: Sequence[Task]) -> list[list[Found]]:
        with torch.inference_mode():
            return Search(self.ensemble, tasks, self.config, self.attention or self.config.replace_unknown).run()

    def _finish(self, line: _Line, found: list[list[Found]]) -> Translation:
        columns = len(line.tokens) + self.with_eos if self.attention else None
        expected = sum(task.expected_length for task in line.tasks)
        hypotheses = [
            assemble(self.codec, line.tokens, list(zip(line.pieces, rank, strict=True)), expected, self.config, columns)
            for rank in zip(*found, strict=False)
        ]
        if line.tasks and not hypotheses:
            if not any(task.guide for task in line.tasks):
                raise InputError(f"line {line.number}: the model gives no finite probabilities; use another checkpoint")
            line.error = "no output meets the constraints and avoided phrases; relax them, or allow a longer output"
        if line.error:
            logger.error("Line %d is left empty: %s", line.number, line.error)
        if not hypotheses:
            empty = np.zeros((0, columns or 0), np.float32) if self.attention else None
            return Translation("", (), math.inf, -math.inf, False, empty, tuple(line.tokens), (), line.error)
        best, *others = hypotheses
        alternatives = (best, *sorted(others, key=lambda hypothesis: hypothesis.score))
        return Translation(**vars(best), source_tokens=tuple(line.tokens), alternatives=alternatives)
