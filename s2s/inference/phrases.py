"""Follows required and avoided phrases through an output, token by token.

Subword and character models are followed by their characters, so a phrase is seen however it is cut.
A phrase counts only as whole words: `dog` is in `a dog.` but not in `dogs`.
"""

import functools
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from s2s.config.kinds import shown
from s2s.data.codec import Codec
from s2s.data.tokenizers import SPACE, CharTokenizer
from s2s.data.vocab import SPECIALS, UNK

Symbols = tuple[str, ...]
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


class ImpossiblePhrase(Exception):
    pass


@functools.lru_cache(maxsize=65536)
def _is_word_character(character: str) -> bool:
    name = unicodedata.name(character, "")
    return unicodedata.category(character)[0] in "LMN" and not name.startswith(_UNSPACED_SCRIPTS)


class Spelling:
    """How a model's tokens and users' phrases are spelt in symbols: characters, or else whole tokens."""

    def __init__(self, codec: Codec) -> None:
        self.codec, self.vocab = codec, codec.target_vocab
        self.by_character = isinstance(codec.target_tokenizer, CharTokenizer)
        # A model that writes single words has no word boundaries to respect.
        self.has_words = self.by_character and self.vocab.encode([SPACE]) != [UNK]

    def of_token(self, token: int) -> Symbols:
        text = self.vocab.tokens[token]
        return tuple(text) if self.by_character else (text,)

    def of_phrase(self, phrase: str) -> Symbols:
        tokens = self.codec.target_tokens(phrase)
        return tuple("".join(tokens).removeprefix(SPACE)) if self.by_character else tuple(tokens)

    def joins(self, symbol: str) -> bool:
        """Whether it forms one word with a neighbour of which this is also true."""
        return self.has_words and _is_word_character(symbol)

    def longest_token(self, symbols: Symbols) -> list[int]:
        """The longest token that these symbols start with, if any."""
        ends = range(min(len(symbols), 32) if self.by_character else 1, 0, -1)
        return [k for k in self.vocab.encode("".join(symbols[:end]) for end in ends) if k != UNK][:1]


class Trie:
    """Node 0 is the root."""

    def __init__(self, phrases: Iterable[Symbols]) -> None:
        self.edges: dict[tuple[int, str], int] = {}
        self.ends: set[int] = set()
        for phrase in filter(None, phrases):
            node = 0
            for symbol in phrase:
                node = self.edges.setdefault((node, symbol), len(self.edges) + 1)
            self.ends.add(node)


class Place(NamedTuple):
    """What matters about the output so far."""

    last: str = SPACE
    avoiding: frozenset[tuple[int, int]] = frozenset()  # (trie, node) of each avoided phrase that has begun
    begun: frozenset[tuple[int, int]] = frozenset()  # (constraint, symbols matched)
    met: frozenset[int] = frozenset()


class Phrases:
    """The rules for one line."""

    def __init__(self, spelling: Spelling, constraints: Sequence[str], avoided: Sequence[Trie]) -> None:
        self.spelling, self.tries = spelling, avoided
        spelt = {spelling.of_phrase(phrase): phrase for phrase in constraints}
        self.required = [symbols for symbols in spelt if symbols]
        self.usual_tokens = [spelling.codec.target_tokens(spelt[symbols]) for symbols in self.required]
        self._moves: dict[tuple[Place, int], Place | None] = {}
        for symbols, tokens in zip(self.required, self.usual_tokens, strict=True):
            phrase = shown(spelt[symbols])
            unknown = [token for token, k in zip(tokens, spelling.vocab.encode(tokens), strict=True) if k == UNK]
            if unknown and unknown[0] != SPECIALS[UNK]:
                raise ImpossiblePhrase(
                    f"the constraint {phrase} needs {shown(unknown[0])}, which the model cannot write"
                )
            place = self._read(Place(), symbols)
            if place is None or self.ends_avoided(place):
                raise ImpossiblePhrase(f"the constraint {phrase} holds an avoided phrase")

    @property
    def steps_needed(self) -> int:
        """At most, to write every constraint."""
        return sum(len(symbols) + 1 for symbols in self.required)

    def ends_avoided(self, place: Place) -> bool:
        return any(node in self.tries[trie].ends for trie, node in place.avoiding)

    def met(self, place: Place) -> frozenset[int]:
        """The constraints that hold if the output ends here."""
        return place.met | {k for k, count in place.begun if count == len(self.required[k])}

    def satisfied(self, place: Place) -> bool:
        return len(self.met(place)) == len(self.required) and not self.ends_avoided(place)

    def _read(self, place: Place, symbols: Symbols) -> Place | None:
        for symbol in symbols:
            if self.spelling.by_character and symbol == place.last == SPACE:
                continue
            boundary = not (self.spelling.joins(place.last) and self.spelling.joins(symbol))
            if boundary and self.ends_avoided(place):
                return None
            met = self.met(place) if boundary else place.met
            nodes = [*place.avoiding, *((trie, 0) for trie in range(len(self.tries)) if boundary)]
            avoiding = {(t, self.tries[t].edges[n, symbol]) for t, n in nodes if (n, symbol) in self.tries[t].edges}
            counts = [*place.begun, *((k, 0) for k in range(len(self.required)) if boundary)]
            begun = {(k, n + 1) for k, n in counts if k not in met and self.required[k][n : n + 1] == (symbol,)}
            place = Place(symbol, frozenset(avoiding), frozenset(begun), met)
            if not self.spelling.joins(symbol) and self.ends_avoided(place):
                return None
        return place

    def after(self, place: Place, token: int) -> Place | None:
        """None if the token would complete an avoided phrase."""
        if (place, token) not in self._moves:
            self._moves[place, token] = self._read(place, self.spelling.of_token(token))
        return self._moves[place, token]

    def progress(self, place: Place) -> int:
        """Rises with each step of the shortest way to meeting every constraint."""
        met = self.met(place)
        partial = max((count for k, count in place.begun if k not in met), default=0)
        ready = partial + 1 if partial or not self.spelling.joins(place.last) else 0
        return sum(len(self.required[k]) + 2 for k in met) + (ready if len(met) < len(self.required) else 0)

    def useful_tokens(self, place: Place) -> set[int]:
        """Those that start or continue a constraint: as the tokenizer would cut it, where that fits."""
        met, spelling, found = self.met(place), self.spelling, set()
        for k, tokens in enumerate(self.usual_tokens):
            if k in met:
                continue
            needs_space = spelling.has_words and place.last != SPACE and not tokens[0].startswith(SPACE)
            count = max((count for other, count in place.begun if other == k), default=0)
            rest = self.required[k][count:]
            tails = (tokens[start:] for start in range(len(tokens)))
            usual = next((t for t in tails if (tuple("".join(t)) if spelling.by_character else tuple(t)) == rest), None)
            if count == 0 and (needs_space or (tokens[0] == SPACE and place.last != SPACE)):
                found |= set(spelling.vocab.encode([SPACE]))
            elif usual and (count or place.last == SPACE or not spelling.by_character or not spelling.has_words):
                found |= set(spelling.vocab.encode(usual[:1]))
            else:
                found |= set(spelling.longest_token(rest) if count else spelling.vocab.encode(tokens[:1]))
        return found
