"""The ids that a pointer-generator writes when it copies a source token.

Each source position has a *copy id*: the target id of its token, or PAD if no single target token could spell it.
A token that the target vocabulary lacks gets V + the first position that holds it, for that source alone.

A stored corpus has *copy keys* instead, which do not depend on the source. They are copy ids, except that an
out-of-vocabulary token has V + a hash of its text.
"""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from s2s.data.codec import Codec
from s2s.data.corpus import CopyTable
from s2s.data.vocab import EOS, PAD, SPECIALS, UNK, Vocabulary
from s2s.text.tokenizers import copy_of


def _copy_of(codec: Codec, token: str) -> str | None:
    return copy_of(token, codec.source_tokenizer, codec.target_tokenizer)


class ExtendedVocabulary(Vocabulary):
    """The target vocabulary, extended by the out-of-vocabulary tokens that can be copied from one source."""

    def __init__(self, codec: Codec, source: Sequence[str]) -> None:
        vars(self).update(vars(codec.target_vocab))
        self._further_ids: dict[str, int] = {}
        for position, token in enumerate(source):
            copy = _copy_of(codec, token)
            if copy is not None and copy not in self._ids:
                self._further_ids.setdefault(copy, len(self) + position)
        self._further_tokens = {index: token for token, index in self._further_ids.items()}

    def encode(self, tokens: Iterable[str]) -> list[int]:
        return [self._ids.get(token) or self._further_ids.get(token, UNK) for token in tokens]

    def lacking(self, tokens: Iterable[str]) -> list[str]:
        return [token for token in super().lacking(tokens) if token not in self._further_ids]

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self._further_tokens.get(index) or self.tokens[index] for index in ids]


def copy_ids(codec: Codec, source: Sequence[str], vocab: Vocabulary) -> list[int]:
    """Returns the copy id of each source token. `vocab` must be the `ExtendedVocabulary` of this source."""
    ids = vocab.encode(_copy_of(codec, token) or SPECIALS[UNK] for token in source)
    return [PAD if index == UNK else index for index in ids]


def target_key(codec: Codec, token: str) -> int:
    if not codec.target_vocab.lacking([token]):
        return codec.target_vocab.encode([token])[0]
    return len(codec.target_vocab) + int.from_bytes(hashlib.blake2b(token.encode(), digest_size=7).digest())


def source_key(codec: Codec, token: str) -> int:
    copy = _copy_of(codec, token)
    return PAD if copy is None else target_key(codec, copy)


def copy_table(codec: Codec) -> CopyTable:
    keys = np.array([source_key(codec, token) for token in codec.source_vocabs[0].tokens], np.int64)
    keys[: len(SPECIALS)] = PAD
    keys[EOS] = EOS
    return CopyTable(keys, len(codec.target_vocab))


def ids_from_keys(source: np.ndarray, target: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Turns keys (S, B) and (T, B) into copy ids and labels. An unknown target token not in its source gets UNK."""
    numbered = []
    for keys in (source, target):
        steps, rows = np.nonzero(keys >= size)
        matches = source[:, rows] == keys[steps, rows]
        ids = keys.copy()
        ids[steps, rows] = np.where(matches.any(0), size + matches.argmax(0), UNK)
        numbered.append(ids)
    return numbered[0], numbered[1]


def _uniform(keys: np.ndarray) -> np.ndarray:
    """Hashes each key to a number from 0 to 1, with SplitMix64."""
    x = keys.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ x >> np.uint64(shift)) * np.uint64(factor)
    return x / 2.0**64


def hide_tokens(
    words: np.ndarray, copies: np.ndarray, target: np.ndarray, size: int, rate: float, seeds: np.ndarray
) -> None:
    """Makes some tokens unknown on both sides, in place, since a model learns to copy unknowns only from examples.

    `words` and `copies` are (S, B) and `target` is (T, B). Each pair's draws depend on its entry of `seeds` alone.
    A share `rate` of the pairs lose anything from none to all of the tokens that both sides have equally often.
    """
    draws = _uniform(seeds)
    rows = np.flatnonzero(draws < rate)
    if not len(rows):
        return
    ids = copies[:, rows]
    in_source = ids[:, None] == ids[None]  # (S, S, rows)
    in_target = ids[:, None] == target[None, :, rows]  # (S, T, rows)
    shares = 1.25 * draws[rows] / rate  # so a fifth of these pairs lose all
    hidden = (ids > EOS) & (in_source.sum(1) == in_target.sum(1)) & (_uniform(seeds[rows] ^ ids << 32) < shares)
    new_ids = size + in_source.argmax(1)
    words[:, rows] = np.where(hidden, UNK, words[:, rows])
    copies[:, rows] = np.where(hidden, new_ids, ids)
    new_labels = (in_target * (hidden * new_ids)[:, None]).max(0)
    target[:, rows] = np.where(new_labels > 0, new_labels, target[:, rows])
