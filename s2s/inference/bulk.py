"""A fast path before and after the search, for lines that are one piece of text with one output.

It gives what `TranslationPipeline`'s general way gives, with far fewer objects and calls for each line.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from s2s.config.search import SearchConfig
from s2s.config.support import Support
from s2s.data.sentences import looks_like_several
from s2s.data.text import SOURCE, clean
from s2s.data.vocab import UNK
from s2s.inference.ensemble import Ensemble, Source
from s2s.inference.notes import SEVERAL_SENTENCES, Note, NoteLog, as_warnings
from s2s.inference.results import Request, Translation, only_output
from s2s.inference.search.shortlists import Shortlists
from s2s.inference.search.task import SearchResult, Task

SUPPORT = Support(
    SearchConfig,
    any_value=(
        "encoding",
        "allow_tabs",
        "max_input_len",
        "source_language",
        "fast",
        "restrict_lexicon",
        "restrict_lexicon_topk",
        # Options of the search and its limits.
        "batch_size",
        "beam_size",
        "beam_prune",
        "beam_search_stop",
        "bucket_width",
        "max_output_length",
        "max_output_length_num_stds",
        "length_penalty_alpha",
        "length_penalty_beta",
        "brevity_penalty_type",
        "brevity_penalty_weight",
        "brevity_penalty_constant_length_ratio",
        "softmax_temperature",
        "ensemble_mode",
        "seed",
    ),
    only={
        "nbest_size": [1],
        "sample": [None],
        "top_p": [None],
        "avoid_list": [None],
        "strip_unknown_words": [False],
        "replace_unknown": [False],
        "split_sentences": [False],
        "protect": [False],
        "protect_pattern": [],
    },
)


def supports(ensemble: Ensemble, config: SearchConfig) -> bool:
    """One model that reads plain text and does not copy."""
    codec = ensemble.codec
    reads_text_alone = not (codec.factor_count or codec.feature_vocab or codec.vector_size)
    return len(ensemble.models) == 1 and reads_text_alone and not ensemble.copying and SUPPORT.covers(config)


def _is_text_alone(request: Request) -> bool:
    has_rules = request.constraints or request.avoid or "restrict_lexicon" in request.extra
    return not (has_rules or request.factors or request.features)


class BulkSettings(NamedTuple):
    """What the pipeline has decided for all its lines."""

    ensemble: Ensemble
    shortlists: Shortlists
    limits: Callable[[int], tuple[int, float]]  # the most steps and the expected length, by a source's length
    longest: int  # tokens in a piece
    allow_tabs: bool
    expects_one_sentence: bool


class BulkLines:
    """Some lines of one call, each known by its place in the call."""

    def __init__(self, settings: BulkSettings) -> None:
        self.settings = settings
        self.tasks: dict[int, Task] = {}
        self.unknown: dict[int, tuple[str, ...]] = {}
        self.notes: dict[int, list[Note]] = {}
        self.searched = deque[tuple[int, list[SearchResult]]]()  # still to be written out
        self.translations: dict[int, Translation] = {}
        self.unsettled: dict[int, list[SearchResult]] = {}  # the pipeline has to say what went wrong with these

    def add(self, requests: Sequence[Request], places: range) -> None:
        """Make tasks of those that it can: not of blank or long lines, nor of those that bring more than text."""
        ensemble, shortlists, limits, longest, allow_tabs, expects_one_sentence = self.settings
        codec = ensemble.codec
        split, encode = codec.source_tokenizer.split, codec.source_vocabs[0].encode
        no_tags: list[list[int]] = [[]]
        for place in places:
            if not _is_text_alone(requests[place]):
                continue
            text = requests[place].text
            tokens = split(clean(text, codec.config, SOURCE))
            ids = encode(tokens)
            if UNK in ids or "\t" in text or "\n" in text:  # otherwise the reader has nothing to mend or to note
                reading = ensemble.reader.read(requests[place], allow_tabs)
                self.unknown[place], self.notes[place] = tuple(reading.unknown), reading.notes
                if reading.streams[0] != tokens:
                    tokens = reading.streams[0]
                    ids = encode(tokens)
            if not 0 < len(tokens) <= longest:
                continue
            if expects_one_sentence and looks_like_several(text):
                self.notes.setdefault(place, []).append(SEVERAL_SENTENCES)
            source = Source(tokens, [[ids]], no_tags, codec.target_vocab)
            words = shortlists.words(source, None) if shortlists.tables else None
            self.tasks[place] = Task(source, *limits(len(tokens)), None, words)

    def write_out(self, most: int) -> None:
        """Of the lines that have been searched."""
        codec = self.settings.ensemble.codec
        decode, join = codec.target_vocab.decode, codec.target_tokenizer.join
        for _ in range(min(most, len(self.searched))):
            place, found = self.searched.popleft()
            if not found or not found[0].finished or found[0].outdone:
                self.unsettled[place] = found
                continue
            best, notes = found[0], self.notes.get(place)
            tokens = decode(best.ids)
            self.translations[place] = only_output(
                join(tokens),
                tuple(tokens),
                best.cost,
                -best.nll,
                tuple(self.tasks[place].source.tokens),
                self.unknown.get(place, ()),
                as_warnings(notes) if notes else (),
            )

    def take(self, place: int, number: int, log: NoteLog | None) -> Translation:
        if log and place in self.notes:
            log.add(number, self.notes[place])
        return self.translations[place]
