"""Builds the rows of a lexicon, from a corpus or from an aligner's table."""

import contextlib
import itertools
import logging
import math
from collections.abc import Callable, Iterator

import numpy as np

from s2s.config.data import CorpusConfig, names_of
from s2s.config.options import require
from s2s.data.codec import Codec
from s2s.data.corpus import Corpus, Side
from s2s.data.parallel import read_pairs
from s2s.data.reader import display_name, read_blocks
from s2s.data.spool import spool_file
from s2s.data.text import SOURCE, TARGET, clean
from s2s.data.vocab import SPECIALS, UNK
from s2s.errors import InputError
from s2s.lexicon.ibm1 import NULL, WordTable, pair_keys, translation_table
from s2s.text.characters import is_blank

logger = logging.getLogger("s2s.lexicon")

CHUNK_LINKS = 1_000_000  # pairs of a source and a target token that are in memory at once
DEFAULT_MAX_LENGTH = 1000  # tokens in a source or a target, unless --max-seq-len is given
MIN_PROBABILITY = 0.0003  # of a learnt entry: less likely ones would fill the rows of common words with noise
_ALIGNER_NULL = "<eps>"


def _encoded_chunks(config: CorpusConfig, codec: Codec) -> Iterator[Corpus]:
    """Yields chunks of the pairs that are neither empty nor too long, encoded as the model's ids."""
    sources: list[list[list[int]]] = []
    targets: list[list[list[int]]] = []
    links, limits = 0, [limit or DEFAULT_MAX_LENGTH for limit in config.max_seq_len]
    for pair in itertools.chain.from_iterable(read_pairs(files, codec.columns) for files in config.files()):
        source, target = codec.source_tokens(pair.source)[0], codec.target_tokens(pair.target)
        if 0 < len(source) <= limits[SOURCE] and 0 < len(target) <= limits[TARGET]:
            sources.append([codec.source_vocabs[0].encode(source)])
            targets.append([codec.target_vocab.encode(target)])
            links += (len(source) + 1) * len(target)
        if links >= CHUNK_LINKS:
            yield Corpus(Side.from_lists(sources), Side.from_lists(targets))
            sources, targets, links = [], [], 0
    if sources:
        yield Corpus(Side.from_lists(sources), Side.from_lists(targets))


@contextlib.contextmanager
def _spooled(chunks: Iterator[Corpus]) -> Iterator[Callable[[], Iterator[Corpus]]]:
    """Saves the chunks to a temporary file, and yields a function that iterates over them anew at each call."""
    with spool_file() as file:
        count = 0
        for chunk in chunks:
            count += 1
            for array in (chunk.text_source.ids, chunk.source.offsets, chunk.target.ids, chunk.target.offsets):
                np.save(file, array)

        def replay() -> Iterator[Corpus]:
            file.seek(0)
            for _ in range(count):
                yield Corpus(Side(np.load(file), np.load(file)), Side(np.load(file), np.load(file)))

        yield replay


def learn_table(config: CorpusConfig, codec: Codec) -> WordTable:
    """Learns the likely translations of each source token. NULL's entries rank all target tokens by frequency."""
    name, pairs = names_of(config.files()), 0
    source_counts, target_counts = np.zeros(len(codec.source_vocabs[0])), np.zeros(len(codec.target_vocab))
    with _spooled(_encoded_chunks(config, codec)) as chunks:
        for chunk in chunks():
            pairs += len(chunk)
            for counts, side in ((source_counts, chunk.text_source), (target_counts, chunk.target)):
                counts += np.bincount(side.ids[:, 0], minlength=len(counts))
        require(pairs, f"no usable pairs in {name}", "give the model's training text, or raise --max-seq-len")
        for label, counts in (("source", source_counts), ("target", target_counts)):
            require(
                counts[UNK] <= counts.sum() / 2,
                f"{name}: the model does not know {counts[UNK] / counts.sum():.0%} of the {label} tokens",
                "give its training text, with the source first",
            )
        logger.info("Aligning %d pairs", pairs)
        table = translation_table(chunks)
    kept, seen = (table.values >= MIN_PROBABILITY) & (table.sources != NULL), np.flatnonzero(target_counts)
    frequencies = target_counts[seen] / target_counts.sum()
    return WordTable(table.keys[kept], table.values[kept]).plus(pair_keys(NULL, seen), frequencies)


def _aligner_entry(line: str, place: str) -> tuple[str, str, float]:
    with contextlib.suppress(ValueError):
        source, target, score = line.split()
        if float(score) <= 1e-3:  # rounding aside, a log-probability is not positive
            return source, target, math.exp(float(score))
    raise InputError(
        f"{place}: expected a source token, a target token and a log-probability", "give a table from fast_align -p"
    )


def read_aligner_table(path: str, encoding: str, codec: Codec) -> WordTable:
    """Reads a fast_align table, leaving out the tokens that the model does not know."""
    name, numbers, table = display_name(path), itertools.count(1), WordTable.empty()
    for block in read_blocks(path, encoding):
        lines = [(line, f"{name}, line {next(numbers)}") for line in block]
        entries = [_aligner_entry(line, place) for line, place in lines if not is_blank(line)]
        sources = np.array(codec.source_vocabs[0].encode(clean(e[0], codec.config, SOURCE) for e in entries), int)
        targets = np.array(codec.target_vocab.encode(clean(e[1], codec.config, TARGET) for e in entries), int)
        sources[[entry[0] == _ALIGNER_NULL for entry in entries]] = NULL
        known = (sources != UNK) & (targets != UNK)
        table = table.plus(pair_keys(sources, targets)[known], np.array([entry[2] for entry in entries])[known])
    require(len(table.keys), f"{name} holds no pair of tokens that the model knows", "align the model's training text")
    return table


def best_rows(table: WordTable, source_size: int, k: int, source_with_eos: bool) -> np.ndarray:
    """Returns target ids (source vocabulary, at most k), the best first, padded with `<unk>`.

    NULL's row is that of the end marker, so it reaches every sentence. For a model whose sources have no
    marker, its tokens fill the free places of all other rows.
    """
    real = table.targets >= len(SPECIALS)
    sources, targets = table.sources[real], table.targets[real]
    order = np.lexsort((-table.values[real], sources))
    sources, targets = sources[order], targets[order]
    ranks = np.arange(len(sources)) - np.searchsorted(sources, sources)
    best = ranks < k
    rows = np.full((source_size, ranks[best].max(initial=0) + 1), UNK, np.int32)
    rows[sources[best], ranks[best]] = targets[best]
    if not source_with_eos:
        common = rows[NULL].tolist()
        for row in rows:
            merged = [index for index in dict.fromkeys(row.tolist() + common) if index != UNK][: len(row)]
            row[: len(merged)] = merged
    return rows
