"""Translates lines: splits each into segments, searches for their outputs, and assembles the results."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

from s2s.config.kinds import shown
from s2s.config.options import flag, require
from s2s.config.search import SearchConfig
from s2s.errors import InputError
from s2s.inference.allowed_list import allowed_outputs_for
from s2s.inference.assembly import Assembler, Line
from s2s.inference.dictionary import chosen_words, read_dictionary
from s2s.inference.forced_decoding import add_attention
from s2s.inference.inputs import read_request
from s2s.inference.jobs import Job, JobRunner
from s2s.inference.notes import NoteLog
from s2s.inference.results import Hypothesis, Request, Translation
from s2s.model.ensemble import Ensemble
from s2s.search.allowed import AllowedOutputs
from s2s.search.constraints import ImpossiblePhrase
from s2s.search.task import Poll, never_cancel
from s2s.text.known import KnownWords
from s2s.text.notes import LEFT_EMPTY, Note, as_warnings, limit_note, split_note
from s2s.text.reading import LineReader, TextOptions

MAX_ATTENTION_TOKENS = 5000  # attention is a matrix, so its size is the square of the length
MAX_TRIALS = 2000  # a line's segments times its constraints may not exceed this
_LINES_PER_STEP = 32  # the most lines that are assembled between two search steps on a GPU
_BATCHES_IN_A_GROUP, _FEWEST_GROUPS = 2, 16
_TEXT_ONLY = ("split_sentences", "protect", "protect_pattern", "replace_unknown", "restrict_lexicon", "max_input_len")


def _best_nll(job: Job) -> float:
    ranks = job.ranks()
    return sum(found.nll for found in ranks[0]) if ranks else math.inf


def known_words_for(ensemble: Ensemble, config: SearchConfig) -> KnownWords:
    description = ensemble.models[0].description
    dictionary = read_dictionary(config.dictionary, config.read, description)
    return chosen_words(description.known, config.known_words, dictionary)


class TranslationPipeline:
    """Translates lines with an ensemble and fixed search options. Calls are independent of each other.

    `known` and `allowed` replace what the options would load, so that several pipelines can share them.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        config: SearchConfig,
        attention: bool = False,
        known: KnownWords | None = None,
        allowed: AllowedOutputs | None = None,
    ) -> None:
        self.codec = ensemble.codec
        config = replace(config, cost=config.cost.with_usual_alpha(ensemble.usual_length_penalty))
        self.config = config = config.with_usual_margin(ensemble.usual_margin)
        self.attention = attention
        for name in _TEXT_ONLY if self.codec.vector_size else ():
            require(not getattr(config, name), f"{flag(name)} is for text, and the model reads arrays", "drop it")
        allowed = allowed or allowed_outputs_for(ensemble, config)
        self.runner = JobRunner(ensemble, config, attention or config.replace_unknown, allowed)
        self.ensemble = self.runner.ensemble
        self.group_size = max(_BATCHES_IN_A_GROUP * self.runner.batch_size, self.runner.largest_batch)
        self.usual_chunk_size = _FEWEST_GROUPS * self.group_size
        chosen = config.split_sentences, config.source_language, config.protect, config.protect_pattern
        known = known_words_for(ensemble, config) if known is None else known
        known = known.without_table() if config.sampling else known
        options = TextOptions(*chosen, config.read.allow_tabs, known=known, avoided=self.runner.avoided_phrases)
        if allowed:
            options = options._replace(split_sentences=False, protect=False, as_listed=allowed.text_as_listed)
        self.reader = LineReader(ensemble.text_models, options._replace(word_separator=config.word_separator))
        require(
            not config.word_separator or (self.reader.word_finder and not self.reader.word_finder.keeps_marks),
            "--word-separator is for a model that gives words their phones",
            "drop it",
        )
        self.assembler = Assembler(self.codec, self.reader, config, ensemble.lengths[0].source_with_eos, allowed)

    @property
    def gives_probabilities(self) -> bool:
        """Returns whether the model is calibrated, and the options keep the calibration valid."""
        runner, config, calibration = self.runner, self.config, self.ensemble.models[0].description.calibration
        if not (calibration and runner.searcher.ranks) or config.sampling or runner.avoided or runner.allowed:
            return False
        return config.can_be_calibrated(calibration.is_relative)

    def translate(
        self,
        requests: Sequence[Request],
        numbers: Sequence[int] | None = None,
        *,
        log: NoteLog | None = None,
        advance: Callable[[int], object] = lambda count: None,
        searchers: Executor | None = None,
        poll: Poll = never_cancel,
    ) -> Iterator[Translation]:
        """Searches all lines at once, but assembles each result only on demand, since its attention can be large.

        `numbers` are the line numbers, which appear in messages and seed the sampling. They default to 1, 2, ...
        `advance` is called with the number of lines that each batch has finished.
        """
        numbered = list(zip(requests, numbers or range(1, len(requests) + 1), strict=True))
        size = min(self.group_size, len(numbered) // _FEWEST_GROUPS)
        if not searchers or size < self.runner.batch_size:
            return (self._finish(line, log) for line in self._searched(numbered, advance, searchers, poll))

        # Each thread takes a group of lines through all stages, so that one's Python runs beside another's search.
        def answered(group: Sequence[int]) -> list[Line]:
            own = self._searched([numbered[k] for k in group], lambda count: None, None, poll)
            for line in () if self.attention else own:
                line.hypotheses = self.assembler.hypotheses(line, False)
            return own

        longest_first = sorted(range(len(requests)), key=lambda k: -len(requests[k].text))
        groups, lines = [longest_first[k : k + size] for k in range(0, len(requests), size)], dict[int, Line]()
        for group, own in zip(groups, searchers.map(answered, groups), strict=True):
            lines |= zip(group, own, strict=True)
            advance(len(group))
        return (self._finish(lines[k], log) for k in range(len(requests)))

    def _searched(
        self,
        numbered: Sequence[tuple[Request, int]],
        advance: Callable[[int], object],
        searchers: Executor | None,
        poll: Poll,
    ) -> list[Line]:
        def run(jobs: Sequence[Job]) -> None:
            deque(self.runner.run(jobs, searchers, poll), maxlen=0)

        lines = []
        for request, number in numbered:
            poll()
            lines.append(self._prepare(request, number))
        self._search(lines, advance, searchers, poll)
        for line in lines:
            if line.reading.constraints and len(line.jobs) > 1:
                self._place_constraints(line, run)
        if protected := [(line, job) for line in lines for job in line.jobs if job.segment.kept]:
            self._prepare_restoring(protected, run)
        return lines

    def _problem(self, line: Line) -> str | None:
        request, segments = line.request, line.reading.segments
        if self.attention and len(self.assembler.source_tokens(line)) > MAX_ATTENTION_TOKENS:
            return f"attention is limited to {MAX_ATTENTION_TOKENS} tokens a line; split the line"
        if not self.runner.shortlists.knows(key := request.extra.get("restrict_lexicon")):
            return f"--restrict-lexicon names no lexicon {shown(key)}; use one of its keys"
        if request.vectors and len(segments[0].tokens) > (self.ensemble.longest_source or math.inf):
            return f"the model's location attention takes {self.ensemble.longest_source} vectors; give fewer"
        if self.runner.allowed and max(len(segment.tokens) for segment in segments) > self.runner.longest:
            return f"with allowed outputs, the limit is {self.runner.longest} tokens; split the line"
        if len(segments) * len(line.reading.constraints) > MAX_TRIALS:
            return f"its sentences times its constraints are more than {MAX_TRIALS}; split the line"
        return None

    def _prepare(self, request: Request, number: int) -> Line:
        reading = read_request(self.reader, request, self.codec)
        line = Line(number, request, reading, reading.error)
        if reading.segments:
            line.error = self._problem(line)
        if line.error:
            return line
        constraints = reading.constraints if len(reading.segments) == 1 else ()  # else see `_place_constraints`
        jobs, pieces = [], 0
        try:
            for segment in reading.segments:
                jobs.append(self.runner.job(request, segment, reading.tags, constraints, (number, pieces)))
                pieces += len(jobs[-1].pieces)
        except ImpossiblePhrase as error:
            line.error = f"{error}; change or drop it"
            return line
        if pieces > len(jobs) and not self.reader.labels_lines:
            longest = max(jobs, key=lambda job: len(job.segment.tokens))
            reading.notes.append(split_note(len(longest.segment.tokens), self.runner.longest, len(longest.pieces)))
        line.jobs = jobs
        return line

    def _search(
        self, lines: Sequence[Line], advance: Callable[[int], object], searchers: Executor | None, poll: Poll
    ) -> None:
        owners = [line for line in lines for _ in line.jobs]
        searched, done = deque[Line](), 0
        overlaps = bool(self.ensemble.search_cache) and not self.attention and not searchers
        if overlaps:
            poll = partial(self._assemble_some, searched, poll)
        for completed in self.runner.run([job for line in lines for job in line.jobs], searchers, poll):
            if overlaps:
                searched += map(owners.__getitem__, completed)
            advance(len(lines) * (done + len(completed)) // len(owners) - len(lines) * done // len(owners))
            done += len(completed)

    def _assemble_some(self, searched: deque[Line], poll: Poll) -> None:
        """Assembles a few searched lines. It is called between two search steps, while the GPU runs the next batch."""
        poll()
        for _ in range(min(len(searched), _LINES_PER_STEP)):
            line = searched.popleft()
            if len(line.jobs) == 1 and not line.jobs[0].segment.kept:
                line.hypotheses = self.assembler.hypotheses(line, False)

    def _constrained(self, line: Line, index: int, constraints: Sequence[str]) -> Job:
        segment = line.reading.segments[index]
        return self.runner.job(line.request, segment, line.reading.tags, constraints, (line.number, index))

    def _trials(self, line: Line, constraint: str) -> dict[int, Job]:
        """Returns a job with this constraint for each segment that could meet it, by the segment's index."""
        anchors, indices = self.runner.spelling.anchored(constraint), range(len(line.jobs))
        trials, refusal = {}, ImpossiblePhrase()
        for index in indices[:1] if anchors.at_start else indices[-1:] if anchors.at_end else indices:
            try:
                trials[index] = self._constrained(line, index, [constraint])
            except ImpossiblePhrase as error:  # a model that copies can write some words in one segment only
                refusal = error
        if not trials:
            raise refusal
        return trials

    def _place_constraints(self, line: Line, run: Callable[[Sequence[Job]], None]) -> None:
        """Assigns each constraint to the segment where it costs the least log-probability, and searches those again."""
        try:
            trials = {constraint: self._trials(line, constraint) for constraint in line.reading.constraints}
        except ImpossiblePhrase as error:
            line.error = f"{error}; change or drop it"
            return
        run([job for own in trials.values() for job in own.values()])
        placed: dict[int, list[str]] = {}
        for constraint, own in trials.items():
            losses = {index: _best_nll(job) - _best_nll(line.jobs[index]) for index, job in own.items()}
            placed.setdefault(min(losses, key=losses.__getitem__), []).append(constraint)
        again = {index: self._constrained(line, index, constraints) for index, constraints in placed.items()}
        run(list(again.values()))
        line.jobs = [again.get(index, job) for index, job in enumerate(line.jobs)]

    def _prepare_restoring(self, protected: Sequence[tuple[Line, Job]], run: Callable[[Sequence[Job]], None]) -> None:
        """Computes what restoring protected text needs: attention, and the contrasts' outputs if that is not enough."""
        if not self.runner.searcher.with_attention:
            add_attention(self.ensemble, [job for _, job in protected])
        for line, job in protected:
            if self.assembler.needs_contrasts(job):
                job.contrasts = [
                    self.runner.job(line.request, contrast, line.reading.tags) for contrast in job.segment.contrasts
                ]
        run([contrast for _, job in protected for contrast in job.contrasts])

    def _limit_note(self, line: Line) -> Note | None:
        """Returns a warning for the first piece whose output the length limit has affected, if there is one."""
        for job in line.jobs:
            for _, found in sorted(job.found.items()):
                if not found[0].finished or (found[0].outdone and not self.config.sampling):
                    return limit_note(found[0].finished)
        return None

    def _finish(self, line: Line, log: NoteLog | None) -> Translation:
        hypotheses = line.hypotheses or self.assembler.hypotheses(line, self.attention)
        notes = line.reading.notes
        if hypotheses and (note := self._limit_note(line)):
            notes.append(note)
        if line.jobs and not (hypotheses or line.error) and self.runner.allowed:
            line.error = "the model can write none of the allowed outputs for it; add to the list"
        elif line.jobs and not (hypotheses or line.error):
            if not any(job.has_phrases for job in line.jobs):
                problem = f"line {line.number}: the model gives no finite probabilities"
                raise InputError(problem, "use another checkpoint")
            line.error = "no output meets the constraints and avoided phrases; relax them, or allow a longer output"
        warnings = as_warnings(notes) if notes else ()
        if line.error:
            notes.append(Note(LEFT_EMPTY, f"is left empty: {line.error}"))
        if notes and log:
            log.add(line.number, notes)
        if hypotheses:
            best = hypotheses[0]
        else:
            attention = self.assembler.attention(line, (), 0) if self.attention else None
            best = Hypothesis("", (), math.inf, -math.inf, False, attention)
        return Translation(
            **vars(best),
            source_tokens=self.assembler.source_tokens(line),
            alternatives=tuple(hypotheses),
            error=line.error,
            unknown_tokens=tuple(line.reading.unknown),
            warnings=warnings,
            answered_by=line.reading.answered_by,
            is_partial=line.reading.is_partial,
            variants=line.reading.variants,
        )
