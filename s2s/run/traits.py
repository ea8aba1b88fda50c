"""What kind of task the training data is, from a first look at it."""

import enum
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from s2s.config.data import Columns, CorpusConfig, names_of
from s2s.config.options import require
from s2s.data.formats.lexicon import PHONE_LETTERS, letters_in
from s2s.data.parallel import Pair, open_table, pairs_of, read_pairs
from s2s.data.prepare.joining import load_together
from s2s.data.profiles import sample_rows
from s2s.files.logs import only_above
from s2s.metrics.scores import are_edits
from s2s.model.description import Description
from s2s.run.correspondence import correspondence, shared_words
from s2s.text.characters import LETTER, is_blank, normalize
from s2s.text.profile import are_sentences
from s2s.text.tokenizers import plain_tokenizer

MOST_WORD_ROWS = 1_000_000  # an ensemble holds its rows in memory
_SAMPLE = 4000  # at least so many rows are looked at, and at most twice as many
_MOST_SYMBOLS = 500  # that are written with spaces between them; more are words
_LONGEST_WORD = 1000  # tokens
_LONGEST_STRING = 100  # characters
_FEWEST_TO_MEASURE, _LARGE_LIST = 20, 20_000  # distinct sources

# The least `Correspondence.gain` for labels. Translation gains 0.1 to 0.3, and lexicons and edits 0.4 to 0.95.
_GAIN_OF_WORDS, _GAIN_OF_EDITS, _GAIN_OF_OTHER_LINES = 0.33, 0.5, 0.8
_RARE_EDITS_OF_NOISE = 0.12  # OCR has about 0.25, and spelling rules under 0.05


class TaskKind(enum.Enum):
    """Each value completes the sentence "The rows are ..."."""

    WORDS = "words"
    LARGE_LIST = "a large list of words"
    LINES = "lines that are rewritten in order"
    STRINGS = "short strings whose parts are reordered"
    TRANSLATION = "sentences that are translated"


class Traits(NamedTuple):
    rows: int
    words: int  # distinct sources with their tags, counted up to MOST_WORD_ROWS
    sources: int  # distinct sources in the sample
    task: TaskKind
    tokenizer: tuple[str, str]  # for words
    has_tags: bool
    copies: bool  # most of the targets' tokens are in their sources
    usual_length: int  # in tokens; 99% of the rows have no longer side
    symbols: int  # the different tokens of the targets
    lemmatises: bool = False  # the sources have tags, and many of them share a target
    tokens: int = 0  # about so many are in the distinct sources
    reason: str = ""  # the measurement that decided the task, if one was needed
    is_noisy: bool = False  # the edits are many different accidents, as in OCR, and not a few rules

    @property
    def are_sentences(self) -> bool:
        return self.task is TaskKind.TRANSLATION


def _spread_evenly(pairs: Iterable[Pair]) -> tuple[list[Pair], int, int]:
    """Returns a sample of the pairs, the number of all pairs, and that of distinct words."""
    sample, step, count, words = [], 1, 0, set[int]()
    for count, pair in enumerate(pairs, 1):
        if count <= MOST_WORD_ROWS:
            words.add(hash((pair.source, pair.features)))
        if (count - 1) % step == 0:
            sample.append(pair)
        if len(sample) == 2 * _SAMPLE:
            sample, step = sample[::2], 2 * step
    return sample, count, len(words)


def _are_spaced_symbols(lines: Sequence[str]) -> bool:
    tokens = " ".join(lines).split()
    digits = sum(sum(map(str.isdigit, token)) for token in tokens if not LETTER.search(token))
    is_short = letters_in("".join(tokens)) + digits <= PHONE_LETTERS * len(tokens)
    return len(tokens) >= 1.5 * len(lines) and is_short and len(set(tokens)) <= _MOST_SYMBOLS


def _measured_task(traits: Traits, sources: Sequence[str], targets: Sequence[str]) -> Traits:
    """Tells words and sentences that labels can rewrite, and strings that reorder, from the rest."""
    shared = shared_words(sources, targets) if traits.tokenizer == ("char", "char") else 0.0
    may_be_strings = shared >= 0.5 and traits.usual_length <= _LONGEST_STRING
    if traits.has_tags or not (traits.are_sentences or may_be_strings or traits.words >= _LARGE_LIST):
        return traits
    source, target = map(plain_tokenizer, traits.tokenizer)
    pairs = list(zip(map(source.split, sources), map(target.split, targets), strict=True))
    gain, rare_edits = correspondence(pairs, is_spaced=target.kind == "word")
    reason = f"aligning the two sides in order saves {max(0.0, gain):.0%} of the targets' bits"
    if may_be_strings and gain < _GAIN_OF_EDITS and traits.sources >= _FEWEST_TO_MEASURE:
        reason += f", though {shared:.0%} of their words are in the sources"
        return traits._replace(task=TaskKind.STRINGS, copies=True, reason=reason)
    if not traits.are_sentences:
        is_for_labels = traits.words >= _LARGE_LIST and gain >= _GAIN_OF_WORDS
        return traits._replace(task=TaskKind.LARGE_LIST, reason=reason) if is_for_labels else traits
    traits = traits._replace(is_noisy=rare_edits >= _RARE_EDITS_OF_NOISE)
    # With very few words, a letter all but names its word, and even a translation aligns well.
    has_many_words = len(set(" ".join(sources).split())) > min(2 * len(set("".join(sources))), 100)
    is_transliterated = gain >= _GAIN_OF_OTHER_LINES and has_many_words
    is_for_labels = is_transliterated or (gain >= _GAIN_OF_EDITS and are_edits(sources, targets))
    return traits._replace(task=TaskKind.LINES if is_for_labels else TaskKind.TRANSLATION, reason=reason)


def traits_of(sample: Sequence[Pair], rows: int, words: int, aligns: bool = True) -> Traits:
    """Describes the training data from a sample of its rows.

    With `aligns` off, the rows are not aligned, and the task is either words or translation. That is enough when a
    parent model or prepared data has already settled the kind of model.
    """
    sides = [normalize(pair.source, "nfc") for pair in sample], [normalize(pair.target, "nfc") for pair in sample]
    spaced = list(map(_are_spaced_symbols, sides))
    has_edits = not spaced[0] and are_edits(*sides)
    has_sentences = has_edits or (not spaced[0] and are_sentences(sides[0]))
    spaced[1] = spaced[1] and not has_edits  # words that are cut into morphemes are no spaced symbols
    sources, targets = (
        [x.split() if is_spaced else x for x in side] for side, is_spaced in zip(sides, spaced, strict=True)
    )
    copied = sum(sum(map(set(source).__contains__, target)) for source, target in zip(sources, targets, strict=True))
    lengths = sorted(max(len(source), len(target)) for source, target in zip(sources, targets, strict=True))
    traits = Traits(
        rows=rows,
        words=words,
        sources=len(set(sides[0])),
        task=TaskKind.TRANSLATION if has_sentences else TaskKind.WORDS,
        tokenizer=("word" if spaced[0] else "char", "word" if spaced[1] else "char"),
        has_tags=any(pair.features.strip() for pair in sample),
        copies=spaced[0] == spaced[1] and copied > 0.5 * sum(map(len, targets)),
        usual_length=lengths[99 * (len(lengths) - 1) // 100],
        symbols=len(set[str]().union(*targets)),
        lemmatises=any(pair.features.strip() for pair in sample) and len(set(sides[1])) < 0.95 * len(set(sides[0])),
        tokens=words * sum(map(len, sources)) // len(sources),
    )
    return _measured_task(traits, *sides) if aligns else traits


def _usable_pairs(config: CorpusConfig, usual: Columns | None) -> Iterator[Pair]:
    for files in config.files():
        table = open_table(files, usual) if files.pairs else None
        if table and not usual:
            table.require_clear_direction()
        pairs = pairs_of(table) if table else read_pairs(files)
        yield from (pair for pair in pairs if not (is_blank(pair.source) or is_blank(pair.target)))


def look_at(given: Mapping[str, Any], parent: Description | None = None) -> Traits:
    """Reads the training data as the `parent` read its own. It logs nothing, since the text will be read again."""
    with only_above(logging.WARNING, "s2s.data"):
        if given.get("prepared_data"):
            data = load_together(given["prepared_data"])
            rows = sample_rows(data.corpus, data.codec)
            sample = [Pair(0, *row[:2], features=" ".join(row.tags)) for row in rows]
            return traits_of(sample, len(data.corpus), len(data.corpus), aligns=False)
        config = CorpusConfig.build(given)
        sample, count, words = _spread_evenly(_usable_pairs(config, parent.codec.columns if parent else None))
    name = names_of(config.files())
    require(sample, f"no pair of {name} has text on both sides", "check the files")
    traits = traits_of(sample, count, words, aligns=not parent or parent.profile.unit == "lines")
    require(
        traits.task in (TaskKind.TRANSLATION, TaskKind.LINES) or traits.usual_length <= _LONGEST_WORD,
        f"{name} holds no sentences, and its rows have up to {traits.usual_length} symbols, too many for words",
        "put one word or sentence in each cell, or give --preset char",
    )
    return traits
