"""From lines of text to translations: prepares each line, searches in batches, and writes the results out."""

import dataclasses
import logging
import math
import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field

import numpy as np
import torch

from s2s.config.kinds import shown
from s2s.config.search import SearchConfig
from s2s.data.batches import cut
from s2s.data.reader import read_lines
from s2s.errors import InputError, in_halves
from s2s.inference.ensemble import Ensemble
from s2s.inference.pieces import Piece, assemble, split
from s2s.inference.results import Request, Translation
from s2s.inference.search import penalties
from s2s.inference.search.constraints import ImpossiblePhrase, MatchState, Phrases, Spelling, Trie
from s2s.inference.search.guided import Rules
from s2s.inference.search.native import NativeSearch
from s2s.inference.search.plain import PlainSearch
from s2s.inference.search.shortlists import Shortlists
from s2s.inference.search.task import SearchResult, Task

logger = logging.getLogger("s2s.inference")

MAX_ATTENTION_TOKENS = 5000  # attention is a matrix, so its size is the square of the length
_MAX_BATCH_POSITIONS = 2**16  # hypotheses x source positions
_MAX_BATCH_LOGITS = 2**25
_MIN_PARALLEL_BATCHES = 4  # batches


@dataclass
class _Line:
    number: int
    tokens: list[str]
    pieces: list[Piece] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)
    phrases: Phrases | None = None  # if it has constraints or avoided phrases
    found: dict[int, list[SearchResult]] = field(default_factory=dict)  # by piece
    error: str | None = None

    def ready(self) -> range:
        """The pieces to search next. Phrases can span pieces, so with phrases each waits for the one before."""
        done = len(self.found)
        if done and not self.found[done - 1]:
            return range(0)
        return range(done, min(len(self.tasks), done + 1) if self.phrases else len(self.tasks))

    def ranks(self) -> list[Sequence[SearchResult]]:
        """The best hypothesis of every piece, then the second best, and so on."""
        found = [self.found.get(index, []) for index in range(len(self.tasks))]
        if self.phrases and found:  # only the last piece can vary, since the others were its start
            found[:-1] = [earlier[:1] * len(found[-1]) for earlier in found[:-1]]
        return list(zip(*found, strict=False))


class TranslationPipeline:
    """An ensemble with one choice of search options. No call affects another."""

    def __init__(self, ensemble: Ensemble, config: SearchConfig, attention: bool = False, warn: bool = True) -> None:
        self.ensemble = ensemble.approximate if config.fast else ensemble
        self.codec, self.config, self.shortlists = ensemble.codec, config, Shortlists(ensemble, config)
        self.attention, self.warn = attention, warn
        self.native = NativeSearch(self.ensemble, config)
        self.with_eos = ensemble.lengths[0].source_with_eos
        wanted = config.max_input_len - self.with_eos if config.max_input_len else ensemble.usual_input
        self.longest = min(wanted, ensemble.longest_source or wanted)
        self.seed = secrets.randbits(62) if config.seed is None else config.seed
        self.spelling = Spelling(self.codec)
        phrases = read_lines(config.avoid_list, config.read.encoding) if config.avoid_list else None
        self.avoided = [Trie(map(self.spelling.of_phrase, phrases))] if phrases else []

    def translate(
        self,
        requests: Sequence[Request],
        numbers: Sequence[int] | None = None,
        advance: Callable[[int], object] = lambda count: None,
        searchers: Executor | None = None,
    ) -> list[Translation]:
        """`numbers` are the lines', for messages and sampling; by default 1, 2, ... `advance` hears of lines done."""
        lines = list(map(self._prepare, requests, numbers or range(1, len(requests) + 1)))
        total, done = sum(len(line.tasks) for line in lines), 0
        while turn := [(line, index) for line in lines for index in line.ready()]:
            tasks = [self._continued(line, index) for line, index in turn]
            batches = self._batches(tasks)[::-1]  # the longest first, so that the searchers end together
            each = searchers.map if searchers and len(batches) >= _MIN_PARALLEL_BATCHES else map
            searched = each(self._search_within_memory, [[tasks[k] for k in batch] for batch in batches])
            for batch, results in zip(batches, searched, strict=True):
                for k, found in zip(batch, results, strict=True):
                    line, index = turn[k]
                    line.found[index] = found
                advance(len(lines) * (done + len(batch)) // total - len(lines) * done // total)
                done += len(batch)
        return [self._finish(line) for line in lines]

    def _continued(self, line: _Line, index: int) -> Task:
        """A piece's task, with its phrases followed on from where the piece before ended."""
        task = line.tasks[index]
        if not (index and line.phrases and task.rules):
            return task
        gap = self.codec.target_tokenizer.separator if line.pieces[index].opens_word else ()
        start = line.phrases.read(line.found[index - 1][0].state or MatchState(), gap)
        return dataclasses.replace(task, rules=task.rules._replace(start=start or MatchState()))

    def _prepare(self, request: Request, number: int) -> _Line:
        streams = self.codec.source_tokens(request.text, request.factors)
        line = _Line(number, streams[0])
        if not line.tokens:
            return line
        if self.attention and len(line.tokens) > MAX_ATTENTION_TOKENS:
            line.error = f"attention is limited to {MAX_ATTENTION_TOKENS} tokens a line; split the line"
            return line
        if not self.shortlists.knows(key := request.extra.get("restrict_lexicon")):
            line.error = f"--restrict-lexicon names no lexicon {shown(key)}; use one of its keys"
            return line
        line.pieces = split(line.tokens, self.codec.source_tokenizer, self.longest)
        if len(line.pieces) > 1 and self.warn:
            logger.warning(
                "Line %d has %d tokens, more than %d, so it is split into %d pieces; see --max-input-len",
                *(number, len(line.tokens), self.longest, len(line.pieces)),
            )
        if request.constraints or request.avoid or self.avoided:
            avoided = [*self.avoided, Trie(map(self.spelling.of_phrase, request.avoid))]
            try:
                line.phrases = Phrases(self.spelling, request.constraints, avoided)
            except ImpossiblePhrase as error:
                line.error = f"{error}; change or drop it"
                return line
        line.tasks = [self._task(request, line, streams, index) for index in range(len(line.pieces))]
        return line

    def _task(self, request: Request, line: _Line, streams: list[list[str]], index: int) -> Task:
        ensemble, config, piece = self.ensemble, self.config, line.pieces[index]
        streams = [stream[piece.start : piece.end] for stream in streams]
        text, factors = request.text, request.factors
        if len(line.pieces) > 1 and not all(ensemble.reads_alike):
            tokenizer = self.codec.source_tokenizer
            firsts = [k for k, token in enumerate(streams[0]) if k == 0 or tokenizer.starts_word(token)]
            text, factors = tokenizer.join(streams[0]), tuple(" ".join(s[k] for k in firsts) for s in streams[1:])
        rounded = penalties.rounded_length(len(streams[0]), self.longest, ensemble.lengths[0], config.cost)
        limit, rules = penalties.step_limit(rounded, ensemble.lengths, config), None
        if config.sampling or line.phrases:
            phrases = line.phrases or Phrases(self.spelling, (), ())
            rules = Rules(phrases, (self.seed, line.number, index), is_last=index == len(line.pieces) - 1)
            limit += phrases.steps_needed if rules.is_last and not config.max_output_length else 0
        expected = penalties.expected_length(rounded, ensemble.lengths, config.cost)
        source, key = ensemble.source(streams, text, factors), request.extra.get("restrict_lexicon")
        return Task(source, limit, expected, rules, None if request.constraints else self.shortlists.words(source, key))

    def _batches(self, tasks: list[Task]) -> list[np.ndarray]:
        beam_size, lengths = self.config.beam_size, np.array([len(task.source.tokens) + 1 for task in tasks])
        most = min(self.config.sentences_together, _MAX_BATCH_LOGITS // (beam_size * len(self.codec.target_vocab)))
        order, listed = np.argsort(lengths, kind="stable"), np.array([task.words is not None for task in tasks])
        budgets = [(lengths, _MAX_BATCH_POSITIONS / beam_size)]
        return [batch for part in (order[listed[order]], order[~listed[order]]) for batch in cut(part, budgets, most)]

    def _search_within_memory(self, tasks: Sequence[Task]) -> list[list[SearchResult]]:
        return in_halves(self._search, tasks, "lower --beam-size or --max-input-len")

    def _search(self, tasks: Sequence[Task]) -> list[list[SearchResult]]:
        with_attention = self.attention or self.config.replace_unknown
        given = self.ensemble, tasks, self.config, with_attention
        if cache := self.ensemble.search_cache:
            from s2s.inference.search.cuda import CudaSearch, supports

            if supports(self.ensemble, tasks, self.config):
                return CudaSearch(*given, cache).run()
        if not with_attention and self.native.supports(tasks):
            return self.native.run(tasks)
        with torch.inference_mode():
            return PlainSearch(*given).run()

    def _finish(self, line: _Line) -> Translation:
        columns = len(line.tokens) + self.with_eos if self.attention else None
        expected = sum(task.expected_length for task in line.tasks)
        hypotheses = [
            assemble(self.codec, line.tokens, list(zip(line.pieces, rank, strict=True)), expected, self.config, columns)
            for rank in line.ranks()
        ]
        if line.tasks and not hypotheses:
            if not line.phrases:
                raise InputError(
                    f"line {line.number}: the model gives no finite probabilities", "use another checkpoint"
                )
            line.error = "no output meets the constraints and avoided phrases; relax them, or allow a longer output"
        if line.error:
            logger.error("Line %d is left empty: %s", line.number, line.error)
        if not hypotheses:
            empty = np.zeros((0, columns or 0), np.float32) if self.attention else None
            return Translation("", (), math.inf, -math.inf, False, empty, tuple(line.tokens), (), line.error)
        best, *others = hypotheses
        alternatives = (best, *sorted(others, key=lambda hypothesis: hypothesis.score))
        return Translation(**vars(best), source_tokens=tuple(line.tokens), alternatives=alternatives)
