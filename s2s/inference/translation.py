"""From lines of text to translations: prepares each line, searches in batches, and writes the results out."""

import dataclasses
import itertools
import math
import secrets
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from s2s.config.kinds import shown
from s2s.config.options import flag, require
from s2s.config.search import SearchConfig
from s2s.data.batches import cut
from s2s.data.parallel import read_side
from s2s.data.sentences import SentenceSplitter, looks_like_several
from s2s.errors import InputError
from s2s.inference import bulk
from s2s.inference.bulk import BulkLines, BulkSettings
from s2s.inference.ensemble import Ensemble, Source
from s2s.inference.notes import CUT_SHORT, LEFT_EMPTY, SEVERAL_SENTENCES, SPLIT, Note, NoteLog, as_warnings
from s2s.inference.pieces import Piece, assemble, split
from s2s.inference.protection import Placed, Protected, Protector
from s2s.inference.reading import Reading
from s2s.inference.results import Hypothesis, Request, Translation
from s2s.inference.search import penalties
from s2s.inference.search.constraints import ImpossiblePhrase, MatchState, Phrases, Spelling, Trie
from s2s.inference.search.dispatch import Searcher
from s2s.inference.search.guided import Rules
from s2s.inference.search.shortlists import Shortlists
from s2s.inference.search.task import Poll, SearchResult, Task, carry_on

MAX_ATTENTION_TOKENS = 5000  # attention is a matrix, so its size is the square of the length
_MAX_BATCH_POSITIONS = 2**16  # hypotheses x source positions
_MAX_BATCH_LOGITS = 2**25
_MIN_PARALLEL_BATCHES = 4
_LINES_A_STEP = 32
_LINES_AT_ONCE = 256  # between two polls
_RARELY = 0.05  # a share of the training lines


@dataclass(slots=True)
class _Line:
    number: int
    reading: Reading
    pieces: list[Piece] = field(default_factory=list)
    tasks: Sequence[Task] = ()
    phrases: Sequence[Phrases] = ()  # by piece, if it has constraints or avoided phrases
    found: dict[int, list[SearchResult]] = field(default_factory=dict)  # by piece
    protected: Sequence[Placed] = ()
    hypotheses: list[Hypothesis] | None = None  # if they were written out during the search
    error: str | None = None

    @property
    def tokens(self) -> list[str]:
        return self.reading.streams[0]

    def ready(self) -> range:
        """The pieces to search next. Phrases can span pieces, so with phrases each waits for the one before."""
        done = len(self.found)
        if done and not self.found[done - 1]:
            return range(0)
        return range(done, min(len(self.tasks), done + 1) if self.phrases else len(self.tasks))

    def ranks(self) -> list[Sequence[SearchResult]]:
        """The best hypothesis of every piece, then the second best, and so on."""
        if len(self.tasks) == 1:
            return list(zip(self.found[0]))
        found = [self.found.get(index, []) for index in range(len(self.tasks))]
        if self.phrases and found:  # only the last piece can vary, since the others were its start
            found[:-1] = [earlier[:1] * len(found[-1]) for earlier in found[:-1]]
        return list(zip(*found, strict=False))


def _require_no_text_options(config: SearchConfig) -> None:
    for name in (
        "split_sentences",
        "protect",
        "protect_pattern",
        "replace_unknown",
        "restrict_lexicon",
        "max_input_len",
    ):
        require(not getattr(config, name), f"{flag(name)} is for text, and the model reads arrays", "drop it")


class TranslationPipeline:
    """An ensemble with one choice of search options. No call affects another."""

    def __init__(self, ensemble: Ensemble, config: SearchConfig, attention: bool = False) -> None:
        self.ensemble = ensemble.approximate if config.fast else ensemble
        self.codec = ensemble.codec
        self.config = config
        self.attention = attention
        self.shortlists = Shortlists(ensemble, config)
        # Different tokens can spell one text, so an n-best list may need the whole beam. Samples may repeat.
        self.distinct = config.nbest_size > 1 and not config.sampling
        searched = dataclasses.replace(config, nbest_size=config.beam_size) if self.distinct else config
        self.searcher = Searcher(self.ensemble, searched, attention or config.replace_unknown)
        self.splitter = SentenceSplitter(config.source_language) if config.split_sentences else None
        self.expects_one_sentence = max(lengths.several_sentences for lengths in ensemble.lengths) < _RARELY
        self.protector = None
        if config.protect or config.protect_pattern:
            require(not self.codec.factor_count, "--protect does not work with source factors", "drop it")
            self.protector = Protector(self.codec, config.protect, config.protect_pattern)
            self.attending_searcher = Searcher(self.ensemble, searched, True)
        self.with_eos = ensemble.lengths[0].source_with_eos
        wanted = config.max_input_len - self.with_eos if config.max_input_len else ensemble.usual_input
        self.longest = min(wanted, ensemble.longest_source or wanted)
        if self.codec.vector_size:
            _require_no_text_options(config)
        on_gpu = ensemble.device.type == "cuda" or ensemble.search_cache
        self.batch_size = config.sentences_together_on_a_gpu if on_gpu else config.sentences_together
        self.limits: dict[int, tuple[int, float]] = {}  # the most steps and the expected length, by a source's length
        self.seed = secrets.randbits(62) if config.seed is None else config.seed
        self.spelling = Spelling(self.codec)
        phrases = read_side(config.avoid_list, config.read) if config.avoid_list else None
        self.avoided = [Trie(map(self.spelling.of_phrase, phrases))] if phrases else []
        self.takes_bulk = not attention and bulk.supports(ensemble, config)

    def translate(
        self,
        requests: Sequence[Request],
        numbers: Sequence[int] | None = None,
        *,
        log: NoteLog | None = None,
        advance: Callable[[int], object] = lambda count: None,
        searchers: Executor | None = None,
        poll: Poll = carry_on,
    ) -> Iterator[Translation]:
        """Search for all lines now. Each result is written out when it is taken, since its attention can be large.

        `numbers` are the lines', for messages and sampling; by default 1, 2, ... `advance` hears of lines done.
        """
        numbers = numbers or range(1, len(requests) + 1)
        in_bulk, lines = self._bulk_lines(), dict[int, _Line]()  # both by their place in the call
        for start in range(0, len(requests), _LINES_AT_ONCE):
            poll()
            places = range(start, min(start + _LINES_AT_ONCE, len(requests)))
            if self.takes_bulk:
                in_bulk.add(requests, places)
            for place in itertools.filterfalse(in_bulk.tasks.__contains__, places):
                poll()
                lines[place] = self._prepare(requests[place], numbers[place])
        self._search_all(in_bulk, list(lines.values()), advance, searchers, poll)
        in_bulk.write_out(len(requests))
        for place, found in in_bulk.unsettled.items():
            lines[place] = self._prepare(requests[place], numbers[place])
            lines[place].found[0] = found
        return (
            self._finish(lines[place], log) if place in lines else in_bulk.take(place, number, log)
            for place, number in enumerate(numbers)
        )

    def _bulk_lines(self) -> BulkLines:
        reading = self.longest, self.config.read.allow_tabs, self.expects_one_sentence
        return BulkLines(BulkSettings(self.ensemble, self.shortlists, self._limits, *reading))

    def _search_all(
        self,
        in_bulk: BulkLines,
        lines: list[_Line],
        advance: Callable[[int], object],
        searchers: Executor | None,
        poll: Poll,
    ) -> None:
        """In turns, since a piece may wait for the one before it. The bulk lines share the first turn's batches."""
        places = list(in_bulk.tasks)
        count = len(places) + len(lines)
        total, done = len(places) + sum(len(line.tasks) for line in lines), 0
        searched_lines = deque[_Line]()
        overlaps = bool(self.ensemble.search_cache) and not self.attention and not searchers
        if overlaps:
            poll = partial(self._write_out_some, in_bulk, searched_lines, poll)
        while (turn := [(line, index) for line in lines for index in line.ready()]) or places:
            tasks = [in_bulk.tasks[place] for place in places] + [self._continued(*piece) for piece in turn]
            attends = [False] * len(places) + [bool(line.protected) for line, _ in turn]
            batches = self._batches(tasks, attends)[::-1]  # the longest first, so that the searchers end together
            each = searchers.map if searchers and len(batches) >= _MIN_PARALLEL_BATCHES else map
            searched = each(partial(self._search, tasks, attends, poll), batches)
            for batch, results in zip(batches, searched, strict=True):
                for k, found in zip(batch, results, strict=True):
                    if k < len(places):
                        in_bulk.searched.append((places[k], found))
                        continue
                    line, index = turn[k - len(places)]
                    line.found[index] = found
                    if overlaps and len(line.found) == len(line.tasks):
                        searched_lines.append(line)
                advance(count * (done + len(batch)) // total - count * done // total)
                done += len(batch)
            places = []

    def _write_out_some(self, in_bulk: BulkLines, lines: deque[_Line], poll: Poll) -> None:
        """Between the launches of two steps, while a GPU is busy with the next batch."""
        poll()
        in_bulk.write_out(_LINES_A_STEP)
        for _ in range(min(len(lines), _LINES_A_STEP)):
            line = lines.popleft()
            line.hypotheses = self._hypotheses(line, None)

    def _search(self, tasks: list[Task], attends: list[bool], poll: Poll, batch: list[int]) -> list[list[SearchResult]]:
        searcher = self.attending_searcher if attends[batch[0]] else self.searcher
        return searcher.run([tasks[k] for k in batch], poll)

    def _continued(self, line: _Line, index: int) -> Task:
        """A piece's task, with its phrases followed on from where the piece before ended."""
        task = line.tasks[index]
        if not (index and line.phrases and task.rules):
            return task
        gap = self.codec.target_tokenizer.separator if line.pieces[index].opens_word else ()
        start = line.phrases[index].read(line.found[index - 1][0].state or MatchState(), gap)
        return dataclasses.replace(task, rules=task.rules._replace(start=start or MatchState()))

    def _read(self, request: Request, number: int) -> tuple[_Line, list[range]]:
        """A line with its tokens, and where its sentences lie among them."""
        reader, parts = self.ensemble.reader, list[Protected]()
        if self.protector:
            text, parts = self.protector.hide(request.text)
            request = dataclasses.replace(request, text=text)
        reading = reader.read(request, self.config.read.allow_tabs, {part.stand_in for part in parts})
        spans = [range(len(reading.streams[0]))]
        if self.splitter:
            sentences = self.splitter.split(request.text, at_spaces=bool(request.factors))
            if len(sentences) > 1:
                reading, spans = reader.by_sentence(reading, sentences, request.factors)
        elif self.expects_one_sentence and looks_like_several(request.text):
            reading.notes.append(SEVERAL_SENTENCES)
        line = _Line(number, reading)
        if self.protector and parts:
            line.protected = self.protector.locate(parts, line.tokens)
        return line, spans

    def _prepare(self, request: Request, number: int) -> _Line:
        line, sentences = self._read(request, number)
        if not line.tokens:
            return line
        if self.attention and len(line.tokens) > MAX_ATTENTION_TOKENS:
            line.error = f"attention is limited to {MAX_ATTENTION_TOKENS} tokens a line; split the line"
            return line
        if not self.shortlists.knows(key := request.extra.get("restrict_lexicon")):
            line.error = f"--restrict-lexicon names no lexicon {shown(key)}; use one of its keys"
            return line
        if request.vectors and len(line.tokens) > (self.ensemble.longest_source or math.inf):
            line.error = f"the model's location attention takes {self.ensemble.longest_source} vectors; give fewer"
            return line
        longest = len(line.tokens) if request.vectors else self.longest  # arrays are never split
        for sentence in sentences:
            line.pieces += split(line.tokens, self.codec.source_tokenizer, longest, sentence)
        if len(line.pieces) > len(sentences):
            what = "a sentence of " * (len(sentences) > 1)
            size = f"has {what}{max(map(len, sentences))} tokens, more than {self.longest}"
            line.reading.notes.append(Note(SPLIT, f"{size}, so it is split into {len(line.pieces)} pieces"))
        sources = [self._source(request, line, piece) for piece in line.pieces]
        if request.constraints or request.avoid or self.avoided:
            try:
                line.phrases = self._phrases(request, sources)
            except ImpossiblePhrase as error:
                line.error = f"{error}; change or drop it"
                return line
        line.tasks = [self._task(request, line, index, source) for index, source in enumerate(sources)]
        return line

    def _phrases(self, request: Request, sources: Sequence[Source]) -> list[Phrases]:
        """With copying, each piece has ids of its own."""
        avoided = [*self.avoided, Trie(map(self.spelling.of_phrase, request.avoid))]
        if not self.ensemble.copying:
            return [Phrases(self.spelling, request.constraints, avoided)] * len(sources)
        return [Phrases(Spelling(self.codec, source.target_vocab), request.constraints, avoided) for source in sources]

    def _source(self, request: Request, line: _Line, piece: Piece) -> Source:
        if request.vectors:
            return self.ensemble.source_of(request.vectors)
        streams = [stream[piece.start : piece.end] for stream in line.reading.streams]
        text, factors = line.reading.text, line.reading.factors
        if len(line.pieces) > 1 and not all(self.ensemble.reads_alike):
            tokenizer = self.codec.source_tokenizer
            firsts = [k for k, token in enumerate(streams[0]) if k == 0 or tokenizer.starts_word(token)]
            text = tokenizer.join(streams[0])
            factors = tuple(" ".join(s[k] for k in firsts) for s in streams[1:])
        return self.ensemble.source(streams, text, factors, request.features)

    def _limits(self, tokens: int) -> tuple[int, float]:
        if tokens not in self.limits:
            lengths, config = self.ensemble.lengths, self.config
            rounded = penalties.rounded_length(tokens, self.longest, lengths[0], config.cost)
            limit = penalties.step_limit(tokens, rounded, lengths, config)
            self.limits[tokens] = limit, penalties.expected_length(rounded, lengths, config.cost)
        return self.limits[tokens]

    def step_limit(self, tokens: int) -> int:
        """The most steps of the search, for a source of that many tokens."""
        return self._limits(tokens)[0]

    def _task(self, request: Request, line: _Line, index: int, source: Source) -> Task:
        config = self.config
        limit, expected = self._limits(len(source.tokens))
        rules = None
        if config.sampling or line.phrases:
            phrases = (
                line.phrases[index] if line.phrases else Phrases(Spelling(self.codec, source.target_vocab), (), ())
            )
            rules = Rules(phrases, (self.seed, line.number, index), is_last=index == len(line.pieces) - 1)
            limit += phrases.steps_needed if rules.is_last and not config.max_output_length else 0
        words = None if request.constraints else self.shortlists.words(source, request.extra.get("restrict_lexicon"))
        return Task(source, limit, expected, rules, words)

    def _batches(self, tasks: list[Task], attends: list[bool]) -> list[list[int]]:
        """A batch's tasks are alike in whether they have a shortlist, and in whether they need their attention."""
        beam_size, lengths = self.config.beam_size, np.array([len(task.source.tokens) + 1 for task in tasks])
        most = min(self.batch_size, _MAX_BATCH_LOGITS // (beam_size * len(self.codec.target_vocab)))
        order = np.argsort(lengths, kind="stable")
        kinds = (np.array([task.words is None for task in tasks]) + 2 * np.array(attends))[order]
        budgets = [(lengths, _MAX_BATCH_POSITIONS / beam_size)]
        return [batch.tolist() for kind in np.unique(kinds) for batch in cut(order[kinds == kind], budgets, most)]

    def _hypotheses(self, line: _Line, columns: int | None) -> list[Hypothesis]:
        expected, vocabs = 0.0, []
        for task in line.tasks:
            expected += task.expected_length
            vocabs.append(task.source.target_vocab)
        hypotheses: list[Hypothesis] = []
        texts = set()
        for rank in line.ranks():
            parts = list(zip(line.pieces, vocabs, rank, strict=True))
            hypothesis = assemble(self.codec, line.tokens, parts, expected, self.config, columns, line.protected)
            if self.distinct and hypothesis.text in texts:
                continue
            texts.add(hypothesis.text)
            hypotheses.append(hypothesis)
            if len(hypotheses) == self.config.nbest_size:
                break
        return hypotheses

    def _limit_notes(self, line: _Line) -> Iterator[Note]:
        """At most one, for the first piece whose output the length limit has decided."""
        for index, task in enumerate(line.tasks):
            best = line.found[index][0]
            if not best.finished:
                yield Note(CUT_SHORT, f"has an output that is cut short at the limit of {task.limit} tokens")
                return
            if best.outdone and not self.config.sampling:
                text = f"may have an incomplete output: a likelier one was cut off at the limit of {task.limit} tokens"
                yield Note(CUT_SHORT, text)
                return

    def _finish(self, line: _Line, log: NoteLog | None) -> Translation:
        columns = len(line.tokens) + self.with_eos if self.attention else None
        hypotheses = line.hypotheses or self._hypotheses(line, columns)
        notes = line.reading.notes
        if hypotheses:
            notes += self._limit_notes(line)
        elif line.phrases:
            line.error = "no output meets the constraints and avoided phrases; relax them, or allow a longer output"
        elif line.tasks:
            raise InputError(f"line {line.number}: the model gives no finite probabilities", "use another checkpoint")
        if line.error:
            notes.append(Note(LEFT_EMPTY, f"is left empty: {line.error}"))
        if notes and log:
            log.add(line.number, notes)
        if len(hypotheses) > 2:
            hypotheses[1:] = sorted(hypotheses[1:], key=lambda hypothesis: hypothesis.score)
        if hypotheses:
            best = hypotheses[0]
        else:
            empty = np.zeros((0, columns or 0), np.float32) if self.attention else None
            best = Hypothesis("", (), math.inf, -math.inf, False, empty)
        return Translation(
            **vars(best),
            source_tokens=tuple(line.tokens),
            alternatives=tuple(hypotheses),
            error=line.error,
            unknown_tokens=tuple(line.reading.unknown),
            warnings=as_warnings(notes) if notes else (),
        )
