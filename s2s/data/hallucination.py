"""Data hallucination (Anastasopoulos and Neubig, 2019): synthetic training rows, made by replacing real rows' stems.

A row's stem is the longest run of tokens that its source and target share. It is changed alike on both sides, so
the row still shows the same inflection. The new stem is another row's, with some random letters. Its edges stay
like those of the old stem, since they often decide the affix.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from random import Random
from typing import NamedTuple

import numpy as np

from s2s.data.codec import Codec
from s2s.data.copying import copy_table
from s2s.data.corpus import Corpus, Side
from s2s.data.vocab import UNK
from s2s.text.tokenizers import SPACE

logger = logging.getLogger("s2s.data")

SHORTEST_STEM = 3
RANDOM_LETTERS = 0.2  # the share of a borrowed stem's letters that are replaced at random
COMPOUNDS = 0.2  # the share of stems that join two borrowed ones, so that the model learns to copy long words
KEPT_START = 3  # tokens
KEPT_ENDS = (1, 2, 3, 4)  # numbers of tokens, to choose from
CONSONANT_SWAPS = (0.5, 0.8)  # the probability for a stem's last token, and for the other kept ones
VOWEL_SWAPS = 0.05
FEW_ROWS = 100

Token = tuple[int, ...]  # a source id, then those of its factors


class _Row(NamedTuple):
    number: int
    source: list[Token]
    target: list[int]
    source_start: int  # of the stem
    target_start: int
    stem: list[Token]


def _rows(corpus: Corpus, keys: np.ndarray, count: int, seed: int) -> list[_Row]:
    """Returns up to `count` random rows without unknown tokens. A stem that is too short to change is left empty."""
    rows: list[_Row] = []
    for number in np.random.default_rng([seed, 2]).permutation(len(corpus)):
        source, target = corpus.text_source.sentence(number), corpus.target.sentence(number)[:, 0].tolist()
        if UNK in source[:, 0] or UNK in target:
            continue
        match = SequenceMatcher(None, keys[source[:, 0]].tolist(), target, autojunk=False).find_longest_match()
        tokens = [tuple(token) for token in source.tolist()]
        stem = tokens[match.a : match.a + match.size] if match.size >= SHORTEST_STEM else []
        rows.append(_Row(int(number), tokens, target, match.a, match.b, stem))
        if len(rows) == count:
            break
    return rows


def find_vowels(words: Sequence[Sequence[int]]) -> set[int]:
    """Finds the vowels of any script with Sukhotin's algorithm, which assumes that vowels and consonants alternate."""
    neighbours: dict[int, list[int]] = {}
    for word in words:
        for left, right in zip(word, word[1:], strict=False):
            if left != right:
                neighbours.setdefault(left, []).append(right)
                neighbours.setdefault(right, []).append(left)
    # How many more of a letter's neighbours are consonants than vowels. At first all letters count as consonants.
    surplus = {letter: len(others) for letter, others in neighbours.items()}
    vowels = set()
    while surplus and surplus[letter := max(surplus, key=surplus.__getitem__)] > 0:
        vowels.add(letter)
        del surplus[letter]
        for other in neighbours[letter]:
            if other in surplus:
                surplus[other] -= 2
    return vowels


class _StemMaker:
    def __init__(self, rows: Sequence[_Row], space: int, seed: int) -> None:
        self.rng = Random(seed)
        self.space = space
        self.stems = [row.stem for row in rows if row.stem]
        letters = [token for stem in self.stems for token in stem if token[0] != space]
        self.alphabet = sorted(set(letters))
        self.vowels = find_vowels([[token[0] for token in row.source] for row in rows])
        self.by_kind = {kind: [t for t in letters if (t[0] in self.vowels) == kind] for kind in (False, True)}
        # A model would tell a hundred rows apart by the edges of their stems, and learn them by heart. In more
        # rows the edges show the language's rules. So the fewer the rows, the more the edges are changed.
        self.edge_noise = min(1.0, FEW_ROWS / len(rows)) ** 0.5

    def _chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def _swapped(self, token: Token, last: bool) -> Token:
        """Returns the token, or at random another one of its class (vowel or consonant)."""
        vowel = token[0] in self.vowels
        rate = VOWEL_SWAPS if vowel else CONSONANT_SWAPS[0 if last else 1]
        if token[0] != self.space and self._chance(rate * self.edge_noise):
            return self.rng.choice(self.by_kind[vowel])
        return token

    def make_similar(self, stem: list[Token], longest: int) -> list[Token]:
        kept_end = self.rng.choice(KEPT_ENDS) if self._chance(self.edge_noise) else KEPT_ENDS[-1]
        rest, end = stem[:-kept_end], stem[-kept_end:]
        start = [] if self._chance(self.edge_noise) else rest[:KEPT_START]
        borrowed = self.rng.choice(self.stems)
        if self._chance(COMPOUNDS * self.edge_noise**2):
            borrowed = borrowed + self.rng.choice(self.stems)
        borrowed = borrowed[len(start) : -len(end)]
        middle = [self.rng.choice(self.alphabet) if self._chance(RANDOM_LETTERS) else token for token in borrowed]
        end = [self._swapped(token, place == len(end)) for place, token in enumerate(end, 1)]
        return (start + middle)[: longest - len(end)] + end


def _extended(side: Side, sentences: Sequence[Sequence[Token | int] | np.ndarray]) -> Side:
    added = [np.array(sentence, np.int32).reshape(-1, side.ids.shape[1]) for sentence in sentences]
    ends = side.offsets[-1] + np.cumsum([len(sentence) for sentence in added])
    return replace(side, ids=np.concatenate([side.ids, *added]), offsets=np.concatenate([side.offsets, ends]))


def hallucinate(corpus: Corpus, codec: Codec, count: int, seed: int) -> Corpus:
    """Appends `count` synthetic rows, none longer than the longest real one. They depend only on corpus and seed."""
    keys = copy_table(codec).keys
    (space,) = codec.source_vocabs[0].encode([SPACE])
    rows = _rows(corpus, keys, count, seed)
    if not any(token[0] != space for row in rows for token in row.stem):
        logger.warning(
            "--hallucinate makes no rows: no source shares %d tokens in a row with its target", SHORTEST_STEM
        )
        return corpus

    maker = _StemMaker(rows, space, seed)
    longest_source, longest_target = int(corpus.text_source.lengths.max()), int(corpus.target.lengths.max())
    originals = [rows[index % len(rows)] for index in range(count)]
    sources, targets = [], []
    for row in originals:
        size = len(row.stem)
        room = min(longest_source - len(row.source), longest_target - len(row.target))
        stem = maker.make_similar(row.stem, size + room) if row.stem else []
        copies = [int(keys[token[0]]) for token in stem]
        sources.append(row.source[: row.source_start] + stem + row.source[row.source_start + size :])
        targets.append(row.target[: row.target_start] + copies + row.target[row.target_start + size :])

    logger.info("Made up %d rows from %d of the training rows", count, len(rows))
    features = corpus.features
    if features:
        features = _extended(features, [features.sentence(row.number) for row in originals])
    source, target = _extended(corpus.text_source, sources), _extended(corpus.target, targets)
    return replace(corpus, source=source, target=target, features=features)
