"""Builds a training corpus, and its tokenizers and vocabularies, from text files."""

import hashlib
import logging
import random
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import numpy as np

from s2s.config.data import CorpusConfig, TextConfig, VocabConfig
from s2s.config.options import require, spell
from s2s.data.codec import Codec, source_streams
from s2s.data.corpus import Corpus, Side
from s2s.data.parallel import read_pairs
from s2s.data.slips import find_slip
from s2s.data.spool import spool_file
from s2s.data.text import SOURCE, TARGET, clean, clean_factor
from s2s.data.tokenizers import SUBWORD_KINDS, Tokenizer, learn_subwords, plain_tokenizer
from s2s.data.vocab import Vocabulary

logger = logging.getLogger("s2s.data")

SUBWORD_SAMPLE = 200_000  # the most pairs that subwords are learnt from
HIGH_UNKNOWN_RATE = 0.1


@dataclass(frozen=True)
class TrainingData:
    corpus: Corpus
    codec: Codec
    digests: dict[str, str]  # of the cleaned text: "source", "target" and "factors"
    dropped: dict[str, int]  # pairs, by reason


def warn_of_slip(name: str, lines: Sequence[int], source_lengths: Sequence[int], target_lengths: Sequence[int]) -> None:
    slip = find_slip(np.asarray(source_lengths), np.asarray(target_lengths))
    if slip is not None:
        logger.warning(
            "%s: the lengths suggest that the two sides slip out of step near line %d; "
            "look there for a missing or an extra line",
            name,
            lines[slip],
        )


class _Spool:
    """A first pass over the text: it keeps the cleaned pairs, and takes their digests and a sample."""

    def __init__(self, file: IO[bytes], config: CorpusConfig, text: TextConfig, seed: int) -> None:
        self.file, self.blank = file, 0
        self.sample: list[list[str]] = []
        hashes = [hashlib.sha256() for _ in range(3)]
        lines, source_lengths, target_lengths = array("q"), array("i"), array("i")
        chooser, sampling = random.Random(seed), bool(set(text.tokenizer) & set(SUBWORD_KINDS))
        for pair in read_pairs(config.files()):
            cells = [clean(pair.source, text, SOURCE), clean(pair.target, text, TARGET)]
            if not any(cells):
                self.blank += 1
                continue
            if sampling and len(lines) < SUBWORD_SAMPLE:
                self.sample.append(cells)
            elif sampling and (slot := chooser.randrange(len(lines) + 1)) < SUBWORD_SAMPLE:
                self.sample[slot] = cells
            factors = "\t".join(clean_factor(factor, text) for factor in pair.factors)
            encoded = [cell.encode() for cell in (*cells, factors)]
            for digest, cell in zip(hashes, encoded, strict=True):
                digest.update(cell + b"\n")
            file.write(b"\t".join(encoded if pair.factors else encoded[:2]) + b"\n")
            lines.append(pair.line)
            source_lengths.append(len(cells[0]))
            target_lengths.append(len(cells[1]))
        self.usable = int(np.count_nonzero(np.minimum(source_lengths, target_lengths)))
        self.digests = {name: h.hexdigest() for name, h in zip(("source", "target", "factors"), hashes, strict=True)}
        warn_of_slip(config.files().name, lines, source_lengths, target_lengths)

    def __iter__(self) -> Iterator[list[str]]:
        self.file.seek(0)
        return (line[:-1].decode().split("\t") for line in self.file)


class _Stream:
    """Collects tokens under provisional ids, since the vocabulary is known only at the end."""

    def __init__(self) -> None:
        self.index: defaultdict[str, int] = defaultdict()
        self.index.default_factory = self.index.__len__
        self.kept, self.dropped = array("i"), Counter[int]()

    def add(self, tokens: Iterable[str], keep: bool) -> None:
        (self.kept.extend if keep else self.dropped.update)(map(self.index.__getitem__, tokens))

    def counts(self) -> Counter[str]:
        """Like Sockeye's, a vocabulary also counts the pairs that are dropped."""
        kept, step = np.asarray(self.kept), 1 << 22
        totals = np.zeros(len(self.index), np.int64)
        for start in range(0, len(kept), step):  # bincount would widen the whole array at once
            totals += np.bincount(kept[start : start + step], minlength=len(totals))
        return Counter({token: int(totals[k]) + self.dropped[k] for token, k in self.index.items()})

    def ids(self, vocab: Vocabulary) -> np.ndarray:
        final, ids, step = np.array(vocab.encode(self.index), dtype=np.int32), np.asarray(self.kept), 1 << 22
        for start in range(0, len(ids), step):
            ids[start : start + step] = final[ids[start : start + step]]
        return ids


def _tokenizers(text: TextConfig, vocab: VocabConfig, sample: list[list[str]], shared: bool) -> list[Tokenizer]:
    def make(kind: str, size: int, sides: Sequence[int]) -> Tokenizer:
        if kind not in SUBWORD_KINDS:
            return plain_tokenizer(kind)
        tokenizer = learn_subwords(kind, [pair[side] for side in sides for pair in sample], size)
        name = " and ".join(("source", "target")[side] for side in sides)
        logger.info("Learnt %d %s pieces for the %s", len(tokenizer.inventory()), kind, name)
        return tokenizer

    if shared and text.tokenizer[0] == text.tokenizer[1]:
        return [make(text.tokenizer[0], max(vocab.subword_vocab_size), (0, 1))] * 2
    return [make(text.tokenizer[side], vocab.subword_vocab_size[side], (side,)) for side in (0, 1)]


def _vocabularies(
    config: VocabConfig, tokenizers: Sequence[Tokenizer], streams: Sequence[_Stream], shared: bool
) -> list[Vocabulary]:
    """For source, target and each factor."""

    def build(counts: Counter[str], side: int) -> Vocabulary:
        limits = config.num_words[side], config.word_min_count[side], config.pad_vocab_to_multiple_of
        return Vocabulary.build(counts, *limits)

    counts = [stream.counts() for stream in streams]
    for side, tokenizer in enumerate(tokenizers):
        counts[side].update(dict.fromkeys(tokenizer.inventory(), 0))
    source, target = (Vocabulary.load(path) if path else None for path in (config.source_vocab, config.target_vocab))
    if shared:
        require(
            not (source and target) or source == target,
            "a shared vocabulary needs --source-vocab and --target-vocab to be equal; give only one",
        )
        require(
            len(set(config.num_words)) == len(set(config.word_min_count)) == 1,
            "a shared vocabulary has one size; give --num-words and --word-min-count a single value each",
        )
        counts[0].update(counts[1])
        source = target = source or target or build(counts[0], 0)
    require(
        len(config.source_factor_vocabs) in (0, len(streams) - 2),
        "--source-factor-vocabs does not match --source-factors; give one vocabulary for each factor file",
    )
    factors = [Vocabulary.load(path) for path in config.source_factor_vocabs] or [build(c, 0) for c in counts[2:]]
    return [source or build(counts[0], 0), target or build(counts[1], 1), *factors]


def _tokenize(
    spool: _Spool, config: CorpusConfig, text: TextConfig, tokenizers: Sequence[Tokenizer]
) -> tuple[list[_Stream], list[np.ndarray], dict[str, int]]:
    streams = [_Stream() for _ in range(2 + len(config.source_factors))]
    lengths = array("i"), array("i")
    dropped = {"empty": spool.blank, "too long": 0}
    for source_text, target_text, *factor_texts in spool:
        source, *factors = source_streams(text, tokenizers[0], source_text, factor_texts)
        target = tokenizers[1].split(target_text)
        too_long = len(source) > config.max_seq_len[0] or len(target) > config.max_seq_len[1]
        reason = "empty" if not (source and target) else "too long" if too_long else None
        for stream, tokens in zip(streams, (source, target, *factors), strict=True):
            stream.add(tokens, keep=reason is None)
        if reason:
            dropped[reason] += 1
        else:
            lengths[0].append(len(source))
            lengths[1].append(len(target))
    require(
        lengths[0],
        f"no pair of {config.files().name} is left: {dropped['empty']} have an empty side and "
        f"{dropped['too long']} are longer than --max-seq-len {spell(config.max_seq_len)}; raise --max-seq-len",
    )
    return streams, [np.asarray(side) for side in lengths], dropped


def build_training_data(
    config: CorpusConfig, text: TextConfig, vocab: VocabConfig, seed: int, shared: bool, codec: Codec | None = None
) -> TrainingData:
    """Read the training text. Tokenizers and vocabularies are learnt from it, unless `codec` has them."""
    require(
        codec is None or codec.factor_count == len(config.source_factors),
        f"the model has {codec and codec.factor_count} source factors; give --source-factors a file for each",
    )
    with spool_file() as file:
        spool = _Spool(file, config, text, seed)
        require(spool.usable, f"no pair of {config.files().name} has text on both sides; check the files")
        if codec:
            tokenizers = [codec.source_tokenizer, codec.target_tokenizer]
        else:
            tokenizers = _tokenizers(text, vocab, spool.sample, shared)
        streams, lengths, dropped = _tokenize(spool, config, text, tokenizers)
    if codec is None:
        source, target, *factors = _vocabularies(vocab, tokenizers, streams, shared)
        codec = Codec(text, tokenizers[0], tokenizers[1], (source, *factors), target)
    columns = [s.ids(v) for s, v in zip([streams[0], *streams[2:]], codec.source_vocabs, strict=True)]
    source_ids = np.stack(columns, 1) if len(columns) > 1 else columns[0][:, None]
    target_ids = streams[1].ids(codec.target_vocab)[:, None]
    corpus = Corpus(Side.from_lengths(source_ids, lengths[0]), Side.from_lengths(target_ids, lengths[1]))
    return TrainingData(corpus, codec, spool.digests, dropped)


def log_corpus(data: TrainingData, validation: Corpus | None = None) -> None:
    codec, corpus = data.codec, data.corpus
    reasons = ", ".join(f"{count} {reason}" for reason, count in data.dropped.items())
    logger.info("Training pairs: %d kept, %d dropped (%s)", len(corpus), sum(data.dropped.values()), reasons)
    logger.info("Training tokens: %d source, %d target", len(corpus.source.ids), len(corpus.target.ids))
    logger.info("Vocabulary sizes: source=%s target=%d", [len(v) for v in codec.source_vocabs], len(codec.target_vocab))
    for name, part in (("training", corpus), ("validation", validation)):
        if part is None:
            continue
        rates = part.source.unknown_rate(), part.target.unknown_rate()
        logger.info("Unknown tokens in %s data: %.2f%% source, %.2f%% target", name, *(100 * rate for rate in rates))
        if max(rates) > HIGH_UNKNOWN_RATE:
            logger.warning(
                "Many %s tokens are unknown; check that the vocabulary fits this text, or use --tokenizer bpe", name
            )
