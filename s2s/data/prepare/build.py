"""Builds a training corpus, and its tokenizers and vocabularies, from text files."""

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from s2s.config.data import CorpusConfig, TextConfig, VocabConfig, names_of
from s2s.config.options import require, spell
from s2s.data.arrays import GrowingArray
from s2s.data.codec import Codec
from s2s.data.copying import source_key, target_key
from s2s.data.corpus import Corpus, Side
from s2s.data.parallel import Pair
from s2s.data.prepare.cleaning import CleanText
from s2s.data.prepare.extension import extended_codec, extended_tokenizers, lacking_tokens
from s2s.data.prepare.labelling import log_labels
from s2s.data.prepare.length_limit import length_limits, tightened_limits
from s2s.data.prepare.listed_arrays import listed_side
from s2s.data.prepare.numbering import ChunkNumberer, TokenCounts
from s2s.data.prepare.progress import ProgressLog
from s2s.data.reader import MAX_LINE_CHARS
from s2s.data.spool import spool_file
from s2s.data.subwords import learn_subwords
from s2s.data.vocab import SPECIALS, UNK, Vocabulary
from s2s.files.logs import BRIEF, log_quoting
from s2s.helpers.pool import HelperPool
from s2s.text.notes import listing
from s2s.text.tokenizers import SUBWORD_KINDS, CharTokenizer, Tokenizer, plain_tokenizer

logger = logging.getLogger("s2s.data")

SUBWORD_SAMPLE = 200_000  # the maximum number of pairs that subwords are learnt from
SUBWORD_SAMPLE_BYTES = 40_000_000  # a rough limit, since learning needs many times the text's size in memory
HIGH_UNKNOWN_RATE = 0.1
_FEWEST_CHUNKS = 4  # fewer chunks take less time than starting a helper process


@dataclass(frozen=True)
class TrainingData:
    corpus: Corpus
    codec: Codec
    digests: dict[str, str]  # of the cleaned text: "source", "target", and "factors" for those or the tags
    dropped: dict[str, int]  # pairs, by reason
    max_seq_len: tuple[int, int]  # as given, or as derived from the data
    held_out: Sequence[Pair] = ()  # for validation; then `digests` also has "split"
    sizes: tuple[int, ...] = ()  # the number of pairs in each file or folder, if there are several
    lacking: Sequence[str] = ()  # tokens missing from a given codec's vocabularies, most frequent first


def _tokenizers(
    kinds: Sequence[str], vocab: VocabConfig, cleaned: CleanText, seed: int, shared: bool
) -> list[Tokenizer]:
    if not set(kinds) & set(SUBWORD_KINDS):
        return list(map(plain_tokenizer, kinds))
    sample = cleaned.sample(SUBWORD_SAMPLE, SUBWORD_SAMPLE_BYTES, seed)
    logger.info("Learning subwords from %d of %d pairs", len(sample[0]), cleaned.pairs)

    def make(kind: str, size: int, sides: Sequence[int]) -> Tokenizer:
        if kind not in SUBWORD_KINDS:
            return plain_tokenizer(kind)
        tokenizer = learn_subwords(kind, [line for side in sides for line in sample[side]], size)
        name = " and ".join(("source", "target")[side] for side in sides)
        logger.info("Learnt %d %s pieces for the %s", len(tokenizer.inventory()), kind, name)
        return tokenizer

    if shared and kinds[0] == kinds[1]:
        return [make(kinds[0], max(vocab.subword_vocab_size), (0, 1))] * 2
    return [make(kinds[side], vocab.subword_vocab_size[side], (side,)) for side in (0, 1)]


def _vocabularies(
    config: VocabConfig, tokenizers: Sequence[Tokenizer], counts: Sequence[Counter[str]], shared: bool
) -> list[Vocabulary]:
    """Builds the vocabularies of the source, the target and each factor."""

    def build(counts: Counter[str], side: int) -> Vocabulary:
        limits = config.num_words[side], config.word_min_count[side], config.pad_vocab_to_multiple_of
        return Vocabulary.build(counts, *limits)

    for side, tokenizer in enumerate(tokenizers):
        counts[side].update(dict.fromkeys(tokenizer.inventory(), 0))
    source, target = (Vocabulary.load(path) if path else None for path in (config.source_vocab, config.target_vocab))
    if shared:
        require(
            not (source and target) or source == target,
            "a shared vocabulary needs --source-vocab and --target-vocab to be equal",
            "give only one",
        )
        require(
            len(set(config.num_words)) == len(set(config.word_min_count)) == 1,
            "a shared vocabulary has one size",
            "give --num-words and --word-min-count a single value each",
        )
        counts[0].update(counts[1])
        source = target = source or target or build(counts[0], 0)
    require(
        len(config.source_factor_vocabs) in (0, len(counts) - 2),
        "--source-factor-vocabs does not match --source-factors",
        "give one vocabulary for each factor file",
    )
    factors = [Vocabulary.load(path) for path in config.source_factor_vocabs] or [build(c, 0) for c in counts[2:]]
    return [source or build(counts[0], 0), target or build(counts[1], 1), *factors]


class _GrowingSide:
    """A `Side` under construction. It holds provisional ids from `TokenCounts` until the vocabularies are known."""

    def __init__(self, files: contextlib.ExitStack, scratch: Path | None, streams: int) -> None:
        self.ids = GrowingArray(files.enter_context(spool_file(scratch)), np.int32, streams)
        self.offsets = GrowingArray(files.enter_context(spool_file(scratch)), np.int64)
        self.offsets.append(np.zeros(1))
        self.unknown = GrowingArray(files.enter_context(spool_file(scratch)), np.int64, 2)

    def append(self, columns: Sequence[np.ndarray], lengths: np.ndarray) -> None:
        self.offsets.append(self.ids.count + np.cumsum(lengths, dtype=np.int64))
        self.ids.append(np.stack(columns, 1))

    def _find_unknown(self, tokens: Sequence[str], table: np.ndarray, key_of: Callable[[str], int]) -> np.ndarray:
        """Builds `Side.unknown` from the counted tokens and the table of their ids."""
        keys = np.zeros(len(table), np.int64)
        lacking = np.flatnonzero(table == UNK)
        keys[lacking] = [key_of(tokens[number]) for number in lacking.tolist()]
        for start, rows in self.ids.blocks() if len(lacking) else ():
            places = np.flatnonzero(table.take(rows[:, 0]) == UNK)
            self.unknown.append(np.stack([start + places, keys.take(rows[places, 0])], 1))
        return self.unknown.finish()

    def finish(
        self, streams: Sequence[TokenCounts], vocabs: Sequence[Vocabulary], key_of: Callable[[str], int] | None = None
    ) -> Side:
        """Returns the side with its final ids. With `key_of`, it also stores the copy keys of unknown tokens."""
        both = zip(streams, vocabs, strict=True)
        tables = [np.array(vocab.encode(stream.tokens.numbers), np.int32) for stream, vocab in both]
        unknown = self._find_unknown(list(streams[0].tokens.numbers), tables[0], key_of) if key_of else None
        self.ids.translate(tables)
        return Side(self.ids.finish(), self.offsets.finish(), unknown)


def _tokenize(
    cleaned: CleanText, job: ChunkNumberer, config: CorpusConfig, sides: Sequence[_GrowingSide]
) -> tuple[list[TokenCounts], dict[str, int], list[int]]:
    """Fills the sides. Returns the token counts of each column, what was dropped, and each text's size."""
    sizes = [0] * len(config.files())
    streams = [TokenCounts() for _ in range(len(sides) + config.factor_count)]
    dropped, progress_log = {"empty": cleaned.blank, "too long": 0}, ProgressLog("Tokenized", cleaned.pairs)
    for owner, count, part in zip(cleaned.owners, cleaned.counts, cleaned.pool.map(job, cleaned), strict=True):
        source, target, *others = (c.add(part.process, s) for c, s in zip(streams, part.streams, strict=True))
        sides[0].append([source, *others[: config.factor_count]], part.lengths[0])
        sides[1].append([target], part.lengths[1])
        if job.has_features:
            sides[2].append(others, part.lengths[2])
        dropped["empty"] += part.empty
        dropped["too long"] += part.too_long
        sizes[owner] += len(part.lengths[0])
        progress_log.add(count)
    require(
        sides[0].ids.count,
        f"no pair of {names_of(config.files())} is left: {dropped['empty']} have an empty side and "
        f"{dropped['too long']} are longer than --max-seq-len {spell(job.limits)}",
        "raise --max-seq-len",
    )
    return streams, dropped, sizes


def _finish_corpus(sides: Sequence[_GrowingSide], streams: Sequence[TokenCounts], codec: Codec, keys: bool) -> Corpus:
    factors = streams[2 : 2 + codec.factor_count]
    source = sides[0].finish([streams[0], *factors], codec.source_vocabs, partial(source_key, codec) if keys else None)
    target = sides[1].finish([streams[1]], [codec.target_vocab], partial(target_key, codec) if keys else None)
    features = sides[2].finish([streams[2]], [codec.feature_vocab]) if codec.feature_vocab else None
    return Corpus(source, target, features)


@contextlib.contextmanager
def read_text(
    config: CorpusConfig,
    text: TextConfig,
    codec: Codec | None,
    processes: int = 1,
    scratch: Path | None = None,
    source_root: str | None = None,
) -> Iterator[CleanText]:
    """Reads and cleans the training text, and checks that it suits any `codec`."""
    if codec:
        require(source_root or not codec.vector_size, "the model reads arrays", "give --source-root")
        require(codec.vector_size or not source_root, "the model reads text", "drop --source-root")
        require(
            codec.factor_count == config.factor_count,
            f"the model has {codec.factor_count} source factors",
            "give --source-factors a file for each",
        )
    texts = [replace(files, names_arrays=bool(source_root)) for files in config.files()]
    with spool_file(scratch) as file, contextlib.closing(HelperPool(processes, fewest_tasks=_FEWEST_CHUNKS)) as pool:
        cleaned = CleanText(file, texts, text, pool, codec.columns if codec else None)
        require(not (source_root and cleaned.has_features), "--source-root takes no column of tags", "give --columns")
        if codec and codec.feature_vocab:
            cure = f"give --pairs, with --columns such as {','.join(codec.columns.roles)}"
            require(cleaned.has_features, "the model takes features, and the training text has none", cure)
        elif codec:
            cure = "leave them out of --columns, or write skip"
            require(not cleaned.has_features, "the model takes no features", cure)
        yield cleaned


def encode_text(
    cleaned: CleanText,
    config: CorpusConfig,
    text: TextConfig,
    vocab: VocabConfig,
    seed: int,
    shared: bool,
    codec: Codec | None = None,
    *,
    scratch: Path | None = None,
    copy_keys: bool = True,
    extend: bool = False,
    source_root: str | None = None,
) -> TrainingData:
    """Turns the text into ids. Tokenizers and vocabularies are learnt from it, unless `codec` has them.

    With `extend`, the text's new tokens are added to that codec. With a `source_root`, sources name arrays in it.
    The arrays are memory-mapped from unnamed temporary files in `scratch`, or else in TMPDIR.
    """
    kinds, limits, has_features = text.tokenizer, config.max_seq_len, cleaned.has_features
    if source_root:
        kinds, limits, shared = ("char", kinds[1]), (MAX_LINE_CHARS, limits[1]), False
    if codec and extend:
        sample = cleaned.sample(SUBWORD_SAMPLE, SUBWORD_SAMPLE_BYTES, seed)
        tokenizers = extended_tokenizers(codec, vocab, cleaned, sample)
    elif codec:
        tokenizers = [codec.source_tokenizer, codec.target_tokenizer]
    else:
        tokenizers = _tokenizers(kinds, vocab, cleaned, seed, shared)
    with contextlib.ExitStack() as files:
        widths = [1 + config.factor_count, 1, 1] if has_features else [1 + config.factor_count, 1]
        sides = [_GrowingSide(files, scratch, width) for width in widths]
        splitters = [CharTokenizer(), tokenizers[1]] if source_root else tokenizers
        job = ChunkNumberer(kinds, splitters, length_limits(limits, cleaned, splitters), has_features)
        streams, dropped, sizes = _tokenize(cleaned, job, config, sides)
        cleaned.pool.close()  # its memory is needed for the vocabularies
        if source_root:
            characters = Vocabulary.build(streams[0].counts())
            names = sides[0].finish(streams[:1], [characters])
            streams[0], tokenizers[0] = TokenCounts(), Tokenizer()  # so the model gets no source tokens
        lacking: Sequence[str] = ()
        if codec and extend:
            codec = extended_codec(codec, vocab, tokenizers, [stream.counts() for stream in streams])
        elif codec:
            lacking = lacking_tokens(codec, [stream.counts() for stream in streams])
        else:
            counts = [stream.counts() for stream in streams[: 2 + config.factor_count]]
            source, target, *factors = _vocabularies(vocab, tokenizers, counts, shared)
            tags = Vocabulary.build(streams[2].counts()) if has_features else None
            codec = Codec(text, tokenizers[0], tokenizers[1], (source, *factors), target, tags)
        codec = replace(codec, columns=cleaned.columns if cleaned.columns.roles else codec.columns)
        if source_root:
            arrays = listed_side(names, characters, source_root, codec.vector_size, config.files())
            codec = replace(codec, vector_size=arrays.width)
            corpus = Corpus(arrays, sides[1].finish([streams[1]], [codec.target_vocab]))
        else:
            corpus = _finish_corpus(sides, streams, codec, copy_keys)
    limits = tightened_limits(config.max_seq_len, corpus)
    return TrainingData(
        corpus, codec, cleaned.digests, dropped, limits, (), tuple(sizes) if len(sizes) > 1 else (), lacking
    )


def warn_of_lacking(data: TrainingData, cure: str) -> None:
    if data.lacking:
        message = "The training text holds {}, which the vocabularies lack and cannot learn; " + cure
        log_quoting(logger, logging.WARNING, message.format("tokens"), message.format(listing(data.lacking)))


def log_corpus(data: TrainingData, validation: Corpus | None = None) -> None:
    codec, corpus = data.codec, data.corpus
    reasons = ", ".join(f"{count} {reason}" for reason, count in data.dropped.items())
    logger.info(
        "Training pairs: %d kept, %d dropped (%s)", len(corpus), sum(data.dropped.values()), reasons, extra=BRIEF
    )
    if data.dropped.get("too long"):
        logger.info("A pair is too long past %s tokens; --max-seq-len sets that", spell(data.max_seq_len))
    logger.info("Training tokens: %d source, %d target", corpus.source.offsets[-1], len(corpus.target.ids))
    sizes = f"vectors of {codec.vector_size}" if codec.vector_size else [len(vocab) for vocab in codec.source_vocabs]
    logger.info("Vocabulary sizes: source=%s target=%d", sizes, len(codec.target_vocab), extra=BRIEF)
    if codec.labels:
        log_labels(corpus, codec.labels)
    if codec.feature_vocab:
        logger.info("Different tags: %d", len(codec.feature_vocab) - len(SPECIALS))
    for name, part in (("training", corpus), ("validation", validation)):
        if part is None:
            continue
        rates = part.source.unknown_rate(), part.target.unknown_rate()
        logger.info("Unknown tokens in %s data: %.2f%% source, %.2f%% target", name, *(100 * rate for rate in rates))
        if part.features and (rate := part.features.unknown_rate()):
            level = logging.WARNING if rate > HIGH_UNKNOWN_RATE or part is corpus else logging.INFO
            logger.log(level, "%.2f%% of the tags in %s data are unknown, and are ignored", 100 * rate, name)
        if max(rates) > HIGH_UNKNOWN_RATE:
            sides = zip(rates, codec.config.tokenizer, strict=True)
            by_words = any(rate > HIGH_UNKNOWN_RATE and kind == "word" for rate, kind in sides)
            other_cure = ", or use --tokenizer bpe" if by_words else ""
            logger.warning("Many %s tokens are unknown; check that the vocabulary fits this text%s", name, other_cure)
