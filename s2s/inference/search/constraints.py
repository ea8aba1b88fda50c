"""Follows required and avoided phrases through an output, token by token.

Subword and character models are followed by their characters, so a phrase is seen however it is cut.
A phrase counts only as whole words: `dog` is in `a dog.` but not in `dogs`.
"""

import functools
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from s2s.config.kinds import shown
from s2s.data.codec import Codec
from s2s.data.tokenizers import SPACE, CharTokenizer
from s2s.data.vocab import SPECIALS, UNK, Vocabulary

Symbols = tuple[str, ...]
MAX_OFFERED = 10  # constraints that a hypothesis is offered to start at one step; more would take quadratic time
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


class ImpossiblePhrase(Exception):
    pass


@functools.lru_cache(maxsize=65536)
def _is_word_character(character: str) -> bool:
    name = unicodedata.name(character, "")
    return unicodedata.category(character)[0] in "LMN" and not name.startswith(_UNSPACED_SCRIPTS)


class Spelling:
    """How a model's tokens and users' phrases are spelt in symbols: characters, or else whole tokens."""

    def __init__(self, codec: Codec, extended: Vocabulary | None = None) -> None:
        self.codec = codec
        self.vocab = extended or codec.target_vocab
        self.by_character = isinstance(codec.target_tokenizer, CharTokenizer)
        # A model that writes single words has no word boundaries to respect.
        self.has_words = self.by_character and self.vocab.encode([SPACE]) != [UNK]

    def of_tokens(self, tokens: Sequence[str]) -> Symbols:
        return tuple("".join(tokens) if self.by_character else tokens)

    def of_token(self, token: int) -> Symbols:
        return (SPECIALS[UNK],) if token == UNK else self.of_tokens(self.vocab.decode([token]))

    def of_phrase(self, phrase: str) -> Symbols:
        symbols = self.of_tokens(self.codec.target_tokens(phrase))
        return symbols[1:] if self.by_character and symbols[:1] == (SPACE,) else symbols

    def joins(self, symbol: str) -> bool:
        """Whether it forms one word with a neighbour of which this is also true."""
        return self.has_words and (symbol == SPECIALS[UNK] or _is_word_character(symbol))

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


class MatchState(NamedTuple):
    """How far the output so far matches the phrases."""

    last: str = SPACE
    avoiding: frozenset[tuple[int, int]] = frozenset()  # (trie, node) of each avoided phrase that has begun
    begun: frozenset[tuple[int, int]] = frozenset()  # (constraint, symbols matched)
    met: frozenset[int] = frozenset()


class Phrases:
    """The rules for one line."""

    def __init__(self, spelling: Spelling, constraints: Sequence[str], avoided: Sequence[Trie]) -> None:
        self.spelling = spelling
        self.tries = avoided
        spelt = {spelling.of_phrase(phrase): phrase for phrase in constraints}
        self.required = [symbols for symbols in spelt if symbols]
        self.usual_tokens = [spelling.codec.target_tokens(spelt[symbols]) for symbols in self.required]
        self.steps_needed = sum(len(symbols) + 1 for symbols in self.required)  # at most, to write them all
        self.first_tokens = np.array(spelling.vocab.encode(tokens[0] for tokens in self.usual_tokens), int)
        self.by_first_symbol: dict[str, list[int]] = {}
        for k, symbols in enumerate(self.required):
            self.by_first_symbol.setdefault(symbols[0], []).append(k)
        self._weights: dict[frozenset[int], int] = {}
        self._moves: dict[tuple[MatchState, int], MatchState | None] = {}
        for symbols, tokens in zip(self.required, self.usual_tokens, strict=True):
            phrase = shown(spelt[symbols])
            unknown = [token for token, k in zip(tokens, spelling.vocab.encode(tokens), strict=True) if k == UNK]
            if unknown and unknown[0] != SPECIALS[UNK]:
                raise ImpossiblePhrase(
                    f"the constraint {phrase} needs {shown(unknown[0])}, which the model cannot write"
                )
            state = self.read(MatchState(), symbols)
            if state is None or self.ends_avoided(state):
                raise ImpossiblePhrase(f"the constraint {phrase} holds an avoided phrase")

    def ends_avoided(self, state: MatchState) -> bool:
        return any(node in self.tries[trie].ends for trie, node in state.avoiding)

    def met(self, state: MatchState) -> frozenset[int]:
        """The constraints that hold if the output ends here."""
        just_met = [k for k, count in state.begun if count == len(self.required[k])]
        return state.met.union(just_met) if just_met else state.met

    def satisfied(self, state: MatchState) -> bool:
        return len(self.met(state)) == len(self.required) and not self.ends_avoided(state)

    def read(self, state: MatchState, symbols: Symbols) -> MatchState | None:
        """None if the symbols would complete an avoided phrase."""
        for symbol in symbols:
            if self.spelling.by_character and symbol == state.last == SPACE:
                continue
            boundary = not (self.spelling.joins(state.last) and self.spelling.joins(symbol))
            if boundary and self.ends_avoided(state):
                return None
            met = self.met(state) if boundary else state.met
            nodes = [*state.avoiding, *((trie, 0) for trie in range(len(self.tries)) if boundary)]
            avoiding = {(t, self.tries[t].edges[n, symbol]) for t, n in nodes if (n, symbol) in self.tries[t].edges}
            counts = [*state.begun, *((k, 0) for k in self.by_first_symbol.get(symbol, ()) if boundary)]
            begun = {(k, n + 1) for k, n in counts if k not in met and self.required[k][n : n + 1] == (symbol,)}
            state = MatchState(symbol, frozenset(avoiding), frozenset(begun), met)
            if not self.spelling.joins(symbol) and self.ends_avoided(state):
                return None
        return state

    def after(self, state: MatchState, token: int) -> MatchState | None:
        if (state, token) not in self._moves:
            self._moves[state, token] = self.read(state, self.spelling.of_token(token))
        return self._moves[state, token]

    def _stage(self, state: MatchState, k: int) -> int:
        """How far constraint k has come: 0 inside some other word, 1 where a word may begin, and so on."""
        count = max((count for other, count in state.begun if other == k), default=0)
        return count + 1 if count or not self.spelling.joins(state.last) else 0

    def progress(self, state: MatchState) -> int:
        """Rises with each step of the shortest way to meeting every constraint."""
        met = self.met(state)
        if met not in self._weights:
            self._weights[met] = sum(len(self.required[k]) + 2 for k in met)
        stages = [count + 1 for k, count in state.begun if k not in met]
        may_begin = len(met) < len(self.required) and not self.spelling.joins(state.last)
        return self._weights[met] + max(stages, default=int(may_begin))

    def _next_tokens(self, state: MatchState, k: int) -> Iterator[int]:
        """Ways to go on with constraint k, the most natural first: as the tokenizer would cut it."""
        spelling, tokens, count = self.spelling, self.usual_tokens[k], max(0, self._stage(state, k) - 1)
        rest = self.required[k][count:]
        if not count and spelling.has_words and state.last != SPACE:
            yield from spelling.vocab.encode([tokens[0] if tokens[0].startswith(SPACE) else SPACE])
        yield from (
            spelling.vocab.encode(tokens)[n] for n in range(len(tokens)) if spelling.of_tokens(tokens[n:]) == rest
        )
        yield from spelling.vocab.encode(tokens[: 0 if count else 1])
        yield from spelling.longest_token(rest)
        yield from spelling.vocab.encode(tokens[:1] + [SPACE] * spelling.has_words)

    def _offered(self, state: MatchState, logprobs: np.ndarray) -> set[int]:
        """The unmet constraints that have begun, and those whose first tokens are the likeliest."""
        met = self.met(state)
        unmet = (k for k in np.argsort(-logprobs[self.first_tokens], kind="stable").tolist() if k not in met)
        return {*itertools.islice(unmet, MAX_OFFERED), *(k for k, _ in state.begun if k not in met)}

    def useful_tokens(self, state: MatchState, logprobs: np.ndarray) -> set[int]:
        """For each constraint that is offered, a token that starts or continues it."""
        found = set[int]()
        for k in self._offered(state, logprobs):
            allowed = (token for token in self._next_tokens(state, k) if self.after(state, token))
            found.update(itertools.islice(allowed, 1))
        return found
