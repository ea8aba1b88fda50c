"""The labels that a model may give to each source token, and the labels that spell a given target.

A label is the run of target tokens that one source token becomes. `text/labels.py` turns labels back into text.
"""

import functools
import itertools
import json
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from s2s.config.documents import read_json
from s2s.data.alignment import UNEXPLAINED, Aligner, Strings
from s2s.data.vocab import EOS, SPECIALS, UNK, Vocabulary
from s2s.errors import InputError
from s2s.text.labels import run_of, split_run
from s2s.text.tokenizers import OTHER_CASE, SAME

Tokens = Sequence[str]
TokenPair = tuple[Tokens, Tokens]  # a source and a target

_TOKENS_FOR_A_COUNT = 200_000  # a label must occur once in so many source tokens to be learnt
_TOKENS_TO_NEED_TWO = 50_000  # past this, a label that occurs once is an accident
_MOST_LABELS = 10_000
_LETTERS_FOR_A_RULE = 5
_PRIVATE_CHARACTERS = range(0xF0000, 0x10FFFE)


@functools.lru_cache(maxsize=2**16)
def _symbol(token: str) -> str:
    """Returns the character that stands for a token in the aligner, to which a change of case is a copy."""
    if len(token) == 1:
        return token.lower()[0]
    return chr(_PRIVATE_CHARACTERS[zlib.crc32(token.encode()) % len(_PRIVATE_CHARACTERS)])


def _strings(pair: TokenPair) -> Strings:
    source, target = ("".join(map(_symbol, side)) for side in pair)
    return source, target


class LabelSet:
    """How often training showed each source token with each label. Labels are numbered in the order of `names`."""

    def __init__(self, names: Sequence[str], counts: Counter[tuple[str, str]], is_spaced: bool) -> None:
        self.vocab = Vocabulary([*SPECIALS, *names])
        self.counts = counts
        self.is_spaced = is_spaced  # whether the target's tokens are written with spaces between them
        self.unseen = "" if is_spaced else SAME  # the label of a token that training did not show
        self.mostly_copies = 2 * sum(count for (_, label), count in counts.items() if SAME in label) > counts.total()

    @classmethod
    def none(cls, is_spaced: bool) -> "LabelSet":
        return cls(["", SAME], Counter(), is_spaced)

    def tokens_of(self, label: str, token: str) -> Tokens:
        return split_run(run_of(label, token), self.is_spaced)

    def _new_aligner(self) -> Aligner:
        runs = (([token], self.tokens_of(label, token)) for token, label in self.counts)
        counts = Counter[Strings]()
        for run, count in zip(runs, self.counts.values(), strict=True):
            counts[_strings(run)] += count
        return Aligner(counts)

    @functools.cached_property
    def _aligner(self) -> Aligner:
        return self._new_aligner()

    def _label(self, token: str, run: Tokens) -> str:
        forms = [(token, SAME)] if self.is_spaced else [(token, SAME), (token.swapcase(), OTHER_CASE)]
        if found := [(run.index(form), placeholder) for form, placeholder in forms if form in run]:
            place, placeholder = min(found)
            run = [*run[:place], placeholder, *run[place + 1 :]]
        return (" " if self.is_spaced else "").join(run)

    def _aligned(self, aligner: Aligner, pairs: Sequence[TokenPair]) -> Iterator[list[str]]:
        """Yields a label for each token of each source. A pair that has no alignment gets `<unk>` throughout."""
        label = functools.cache(self._label)
        for (source, target), sizes in zip(pairs, aligner.run_lengths(list(map(_strings, pairs))), strict=True):
            if UNEXPLAINED in sizes:
                yield [SPECIALS[UNK]] * len(source)
                continue
            written = tuple(target)
            bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
            yield [label(token, written[start:end]) for token, (start, end) in zip(source, bounds, strict=True)]

    def extended(self, pairs: Sequence[TokenPair]) -> "LabelSet":
        """Aligns the pairs, and returns these labels together with theirs. The old labels keep their ids."""
        aligner, found = self._new_aligner(), Counter[tuple[str, str]]()
        aligner.fit(list(map(_strings, pairs)))
        for (source, _), labels in zip(pairs, self._aligned(aligner, pairs), strict=True):
            found.update(zip(source, labels, strict=True))
        totals = Counter[str]()
        for (_, label), count in found.items():
            totals[label] += count
        least = max(found.total() // _TOKENS_FOR_A_COUNT, 2 if found.total() > _TOKENS_TO_NEED_TWO else 1)
        old = self.vocab.entries[len(SPECIALS) :]
        new = self.vocab.lacking(label for label, count in totals.most_common(_MOST_LABELS) if count >= least)
        names = [*old, *(label for label in new if label not in SPECIALS and SPECIALS[UNK] not in label)]
        kept = set(names)
        counts = self.counts + Counter({pair: count for pair, count in found.items() if pair[1] in kept})
        return LabelSet(names, counts, self.is_spaced)

    def allows(self, token: str, label: str) -> bool:
        """Returns whether a model may give the token this label."""
        if (token, label) in self.counts or (label == SAME and self.mostly_copies):
            return True
        if label == OTHER_CASE and token in self._seen_tokens:
            return (token.islower(), token.isupper()) in self._changed_cases
        return label == self.unseen and token not in self._seen_tokens

    @functools.cached_property
    def _seen_tokens(self) -> frozenset[str]:
        return frozenset(token for token, _ in self.counts)

    @functools.cached_property
    def _changed_cases(self) -> set[tuple[bool, bool]]:
        """A change of case that training showed for several letters is allowed for all."""
        letters = Counter((token.islower(), token.isupper()) for token, label in self.counts if label == OTHER_CASE)
        return {case for case, count in letters.items() if count >= _LETTERS_FOR_A_RULE}

    def allowed_ids(self, sources: Vocabulary) -> tuple[tuple[int, int], ...]:
        """Lists the ids of the source tokens and the labels that may go together."""
        usual = ((token, label) for token in sources.tokens for label in (SAME, OTHER_CASE, self.unseen))
        tokens, labels = zip(*(pair for pair in (*self.counts, *usual) if self.allows(*pair)), strict=True)
        return tuple(sorted({(EOS, EOS), *zip(sources.encode(tokens), self.vocab.encode(labels), strict=True)}))

    def encode(self, pairs: Sequence[TokenPair]) -> Iterator[list[int]]:
        """Yields the ids of the labels that spell each target. A label that its token may not have becomes UNK."""
        label_id = functools.cache(
            lambda token, label: self.vocab.encode([label])[0] if self.allows(token, label) else UNK
        )
        for (source, _), labels in zip(pairs, self._aligned(self._aligner, pairs), strict=True):
            yield list(map(label_id, source, labels))

    def decode(self, source: Tokens, ids: Iterable[int]) -> list[str]:
        return [token for run in map(self.tokens_of, self.vocab.decode(ids), source) for token in run]

    def __getstate__(self) -> dict[str, object]:
        """Helper processes do not need the aligner's large table."""
        return {name: value for name, value in vars(self).items() if name != "_aligner"}

    def to_json(self) -> bytes:
        by_label: dict[str, dict[str, int]] = {name: {} for name in self.vocab.entries[len(SPECIALS) :]}
        for (token, label), count in sorted(self.counts.items()):
            by_label[label][token] = count
        return json.dumps(by_label, ensure_ascii=False, indent=0).encode()

    @classmethod
    def load(cls, path: Path, is_spaced: bool) -> "LabelSet":
        stored = read_json(path)
        try:
            counts = {(token, label): int(count) for label, own in stored.items() for token, count in own.items()}
        except (AttributeError, TypeError, ValueError):
            raise InputError(f"{path} is damaged", "restore it from a copy") from None
        return cls(list(stored), Counter(counts), is_spaced)
