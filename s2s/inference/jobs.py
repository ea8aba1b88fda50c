"""Searches for the outputs of segments: cuts each into pieces, and runs the pieces of many in batches."""

import dataclasses
import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from s2s.backends.cpu.beams import WIDEST_BEAM
from s2s.config.search import SearchConfig
from s2s.data.batches import cut
from s2s.data.parallel import read_side
from s2s.inference.results import Request
from s2s.model.ensemble import Ensemble
from s2s.search import penalties
from s2s.search.allowed import AllowedOutputs
from s2s.search.constraints import MatchState, Phrases, Spelling, Trie
from s2s.search.dispatch import Searcher
from s2s.search.guided import Rules
from s2s.search.shortlists import Shortlists
from s2s.search.task import Poll, SearchResult, Task
from s2s.text.segments import Segment
from s2s.text.tokenizers import Piece, split_into_pieces

_MAX_BATCH_POSITIONS = 2**16  # hypotheses x source positions
_MAX_BATCH_LOGITS = 2**25
_MIN_PARALLEL_BATCHES = 4
# A small model of words joins so many batches, since a batch's fixed cost is much of its work.
_LIGHT_BATCHES, _FEW_WEIGHTS = 4, 1_000_000
_POSITIONS_A_BATCH_COSTS, _MOST_PADDED = 64, 1.3  # a batch's fixed cost, and the ratio of its longest to its shortest
_LONGEST_FOR_A_LIST = 1000  # source tokens


@dataclass(slots=True)
class Job:
    """The search for one segment's output."""

    segment: Segment
    pieces: list[Piece]
    tasks: list[Task]  # by piece
    has_phrases: bool  # constraints or avoided phrases
    found: dict[int, list[SearchResult]]  # by piece, the best first
    contrasts: Sequence["Job"] = ()  # the jobs of the segment's contrasts, if they were needed

    def ready(self) -> range:
        """Returns the pieces to search next. Phrases can span pieces, so with phrases each waits for the one before."""
        done = len(self.found)
        if done and not self.found[done - 1]:
            return range(0)
        return range(done, min(len(self.tasks), done + 1) if self.has_phrases else len(self.tasks))

    def ranks(self) -> list[Sequence[SearchResult]]:
        """Returns the best hypothesis of every piece, then the second best of every piece, and so on."""
        if len(self.tasks) == 1:
            return list(zip(self.found[0]))
        found = [self.found.get(index, []) for index in range(len(self.tasks))]
        if self.has_phrases:  # the last piece continues from the best of the others, so only it can vary
            found[:-1] = [earlier[:1] * len(found[-1]) for earlier in found[:-1]]
        return list(zip(*found, strict=False))


class JobRunner:
    """An ensemble with one choice of search options. Several threads may use it at once."""

    def __init__(
        self, ensemble: Ensemble, config: SearchConfig, attention: bool, allowed: AllowedOutputs | None
    ) -> None:
        self.allowed = allowed
        self.ensemble = ensemble.approximate if config.fast else ensemble
        self.codec = ensemble.codec
        self.config = config
        self.shortlists = Shortlists(ensemble, config)
        # Different tokens can spell one text, so an n-best list may need the whole beam. Samples may repeat.
        takes_all = config.nbest_size > 1 and not config.sampling
        searched = dataclasses.replace(config, nbest_size=config.beam_size) if takes_all else config
        if allowed and config.beam_size > 1 and not config.sampling:  # many hypotheses run into the list's dead ends
            width = max(config.beam_size, min(2 * config.beam_size, WIDEST_BEAM))
            searched = dataclasses.replace(searched, beam_size=width)
        self.searcher = Searcher(self.ensemble, searched, attention)
        with_eos = ensemble.lengths[0].source_with_eos
        wanted = config.max_input_len - with_eos if config.max_input_len else ensemble.usual_input
        if allowed and not config.max_input_len:  # the pieces of a segment cannot be matched with the list
            wanted = max(wanted, _LONGEST_FOR_A_LIST)
        self.longest = min(wanted, ensemble.longest_source or wanted)  # tokens in a piece
        on_gpu = ensemble.device.type == "cuda" or ensemble.search_cache
        self.batch_size = config.sentences_together_on_a_gpu if on_gpu else config.sentences_together
        is_light = ensemble.text_models[0].profile.unit == "words" and ensemble.weight_count < _FEW_WEIGHTS
        self.largest_batch = self.batch_size * (_LIGHT_BATCHES if is_light and not (on_gpu or config.batch_size) else 1)
        self.cached_limits: dict[int, tuple[int, float]] = {}
        self.seed = secrets.randbits(62) if config.seed is None else config.seed
        self.spelling = Spelling(self.codec)
        self.avoided_phrases = list(read_side(config.avoid_list, config.read)) if config.avoid_list else []
        self.avoided = [Trie(map(self.spelling.of_phrase, self.avoided_phrases))] if config.avoid_list else []

    def limits(self, tokens: int) -> tuple[int, float]:
        """Returns the search's step limit and the expected output length for a source with this many tokens."""
        if tokens not in self.cached_limits:
            lengths, config = self.ensemble.lengths, self.config
            rounded = penalties.rounded_length(tokens, self.longest, lengths[0], config.cost)
            limit = penalties.step_limit(tokens, rounded, lengths, config)
            if self.allowed and not (config.max_output_length or self.codec.labels):
                limit = self.allowed.longest
            self.cached_limits[tokens] = limit, penalties.expected_length(rounded, lengths, config.cost)
        return self.cached_limits[tokens]

    def job(
        self,
        request: Request,
        segment: Segment,
        tags: Sequence[str],
        constraints: Sequence[str] = (),
        place: tuple[int, int] = (0, 0),
    ) -> Job:
        """Builds a segment's job. `place`, the line's number and its count of earlier pieces, seeds the sampling."""
        if request.vectors:  # arrays are never split
            pieces, sources = [Piece(0, len(segment.tokens), True)], [self.ensemble.source_of(request.vectors)]
        else:
            pieces = split_into_pieces(segment.tokens, self.codec.source_tokenizer, self.longest)
            sources = [self.ensemble.source(segment, tags, piece) for piece in pieces]
        tasks = [Task(source, *self.limits(len(source.tokens)), allowed=self.allowed) for source in sources]
        if self.shortlists.tables and not (constraints or self.allowed):
            for task in tasks:
                task.words = self.shortlists.words(task.source, request.extra.get("restrict_lexicon"))
        has_phrases = bool(constraints or request.avoid or self.avoided)
        if has_phrases or self.config.sampling:
            self._add_rules(tasks, constraints, request.avoid, place)
        return Job(segment, pieces, tasks, has_phrases, {})

    def _add_rules(
        self, tasks: Sequence[Task], constraints: Sequence[str], avoid: Sequence[str], place: tuple[int, int]
    ) -> None:
        avoided = [*self.avoided, Trie(map(self.spelling.of_phrase, avoid))] if avoid else self.avoided
        number, earlier = place
        for index, task in enumerate(tasks):
            if self.ensemble.copying:  # each piece then has ids of its own
                phrases = Phrases(Spelling(self.codec, task.source.target_vocab), constraints, avoided)
            elif not index:
                phrases = Phrases(self.spelling, constraints, avoided)
            task.rules = Rules(phrases, (self.seed, number, earlier + index), is_last=task is tasks[-1])
            if self.codec.labels:
                task.rules = task.rules._replace(labelled=task.source.tokens)
        if not (self.config.max_output_length or self.codec.labels):
            tasks[-1].limit += phrases.steps_needed

    def run(self, jobs: Sequence[Job], searchers: Executor | None, poll: Poll) -> Iterator[list[int]]:
        """Searches in rounds, as a piece may wait for another. Yields the indices of the jobs each batch completes."""
        while ready := [(k, index) for k, job in enumerate(jobs) for index in job.ready()]:
            tasks = [self._continued(jobs[k], index) for k, index in ready]
            most = self.batch_size if searchers else self.largest_batch
            batches = self._batches(tasks, most)[::-1]  # longest first, so that the search threads finish together
            mapper = searchers.map if searchers and len(batches) >= _MIN_PARALLEL_BATCHES else map
            searched = mapper(partial(self.searcher.run, poll=poll), ([tasks[k] for k in batch] for batch in batches))
            for batch, results in zip(batches, searched, strict=True):
                completed = []
                for (k, index), found in zip(map(ready.__getitem__, batch), results, strict=True):
                    jobs[k].found[index] = found
                    if len(jobs[k].found) == len(jobs[k].tasks):
                        completed.append(k)
                yield completed

    def _continued(self, job: Job, index: int) -> Task:
        """Returns a piece's task, with phrase matching resumed from where the previous piece ended."""
        task = job.tasks[index]
        if not (index and job.has_phrases and task.rules):
            return task
        gap = self.codec.target_tokenizer.separator if job.pieces[index].opens_word else ()
        start = task.rules.phrases.read(job.found[index - 1][0].state or MatchState(), gap)
        return dataclasses.replace(task, rules=task.rules._replace(start=start or MatchState()))

    def _batches(self, tasks: list[Task], most: int) -> list[list[int]]:
        """Groups the tasks' indices into batches by length. In a batch, either all tasks have a shortlist or none."""
        beam_size, lengths = self.searcher.config.beam_size, np.array([len(task.source.tokens) + 1 for task in tasks])
        most = min(most, _MAX_BATCH_LOGITS // (beam_size * len(self.codec.output_vocab)))
        order = np.argsort(lengths, kind="stable")
        kinds = np.array([task.words is None for task in tasks])[order]
        if self.codec.labels and self.ensemble.device.type == "cpu":  # for a labeller, padding costs as much as text
            kinds = np.log1p(lengths[order] / _POSITIONS_A_BATCH_COSTS) // np.log(_MOST_PADDED)
        budgets = [(lengths, _MAX_BATCH_POSITIONS / beam_size)]
        return [batch.tolist() for kind in np.unique(kinds) for batch in cut(order[kinds == kind], budgets, most)]
