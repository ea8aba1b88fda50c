"""Tracks required and avoided phrases through an output, token by token.

Subword and character models are matched character by character, so a phrase is found however it is segmented.
A phrase counts only as whole words: `dog` is in `a dog.` but not in `dogs`.
A leading `<s>` ties a phrase to the start of the output, and a trailing `</s>` to its end.
"""

import functools
import itertools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from s2s.config.kinds import shown
from s2s.data.codec import Codec
from s2s.data.vocab import BOS, EOS, SPECIALS, UNK, Vocabulary
from s2s.text.tokenizers import SPACE, CharTokenizer

Symbols = tuple[str, ...]
START, END = " <s>", " </s>"  # the anchors as symbols, which no token can be
MAX_OFFERED = 10  # the most constraints that a hypothesis tries to start per step, to avoid quadratic time
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


class ImpossiblePhrase(Exception):
    pass


@functools.lru_cache(maxsize=65536)
def _is_word_character(character: str) -> bool:
    name = unicodedata.name(character, "")
    return unicodedata.category(character)[0] in "LMN" and not name.startswith(_UNSPACED_SCRIPTS)


class _Anchored(NamedTuple):
    symbols: Symbols
    tokens: tuple[str, ...]  # as the tokenizer segments the phrase
    at_start: bool
    at_end: bool


class Spelling:
    """The spelling of a model's tokens and users' phrases in the symbols that are matched: characters or tokens."""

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

    def anchored(self, phrase: str) -> _Anchored:
        """Splits a phrase into symbols and anchors. `<s>` or `</s>` is no anchor if the model has it as a word."""
        words, is_anchor = phrase.split(), self.codec.target_vocab.lacking
        at_start = words[:1] == is_anchor([SPECIALS[BOS]]) != []
        at_end = words[-1:] == is_anchor([SPECIALS[EOS]]) != []
        tokens = self.codec.target_tokens(" ".join(words[at_start : len(words) - at_end]))
        symbols = self.of_tokens(tokens)
        return _Anchored(
            symbols[1:] if self.by_character and symbols[:1] == (SPACE,) else symbols, tuple(tokens), at_start, at_end
        )

    def of_phrase(self, phrase: str) -> Symbols:
        """Returns the phrase's symbols, including its anchors."""
        symbols, _, at_start, at_end = self.anchored(phrase)
        return (START,) * at_start + symbols + (END,) * at_end if symbols else ()

    def joins(self, symbol: str) -> bool:
        """Returns whether the symbol is part of a word. Two such symbols have no word boundary between them."""
        return self.has_words and (symbol == SPECIALS[UNK] or _is_word_character(symbol))

    def longest_token(self, symbols: Symbols) -> list[int]:
        """Returns a list with the id of the longest token that these symbols start with, or an empty list."""
        ends = range(min(len(symbols), 32) if self.by_character else 1, 0, -1)
        return [k for k in self.vocab.encode("".join(symbols[:end]) for end in ends) if k != UNK][:1]


class Trie:
    """A prefix tree of phrases, whose root is node 0."""

    def __init__(self, phrases: Iterable[Symbols]) -> None:
        self.edges: dict[tuple[int, str], int] = {}
        self.ends: set[int] = set()
        self.anchors_end = False
        for phrase in filter(None, phrases):
            node = 0
            for symbol in phrase:
                node = self.edges.setdefault((node, symbol), len(self.edges) + 1)
            self.ends.add(node)
            self.anchors_end |= phrase[-1] == END


class MatchState(NamedTuple):
    """How far the output so far matches the phrases."""

    last: str = SPACE
    avoiding: frozenset[tuple[int, int]] = frozenset()  # (trie, node) of each avoided phrase that has begun
    begun: frozenset[tuple[int, int]] = frozenset()  # (constraint, symbols matched)
    met: frozenset[int] = frozenset()
    is_start: bool = True  # nothing has been written


class Phrases:
    """The required and avoided phrases of one line."""

    def __init__(self, spelling: Spelling, constraints: Sequence[str], avoided: Sequence[Trie]) -> None:
        self.spelling = spelling
        self.tries = avoided
        spelt = {parts: phrase for phrase in constraints if (parts := spelling.anchored(phrase)).symbols}
        self.required = [parts.symbols for parts in spelt]
        self.usual_tokens = [list(parts.tokens) for parts in spelt]
        self.at_start = frozenset(k for k, parts in enumerate(spelt) if parts.at_start)
        self.at_end = frozenset(k for k, parts in enumerate(spelt) if parts.at_end)
        self.anchors_end = bool(self.at_end) or any(trie.anchors_end for trie in avoided)
        self.steps_needed = sum(len(symbols) + 1 for symbols in self.required)  # enough to write them all
        self.first_tokens = np.array(spelling.vocab.encode(tokens[0] for tokens in self.usual_tokens), int)
        self.by_first_symbol: dict[str, list[int]] = {}
        for k, symbols in enumerate(self.required):
            self.by_first_symbol.setdefault(symbols[0], []).append(k)
        self._weights: dict[frozenset[int], int] = {}
        self._moves: dict[tuple[MatchState, int], MatchState | None] = {}
        for (symbols, tokens, at_start, _), text in spelt.items():
            phrase = shown(text)
            unknown = [token for token, k in zip(tokens, spelling.vocab.encode(tokens), strict=True) if k == UNK]
            if unknown and unknown[0] != SPECIALS[UNK]:
                raise ImpossiblePhrase(
                    f"the constraint {phrase} needs {shown(unknown[0])}, which the model cannot write"
                )
            state = self.read(MatchState(is_start=at_start), symbols)
            if state is None or self.ends_avoided(state):
                raise ImpossiblePhrase(f"the constraint {phrase} holds an avoided phrase")

    def ends_avoided(self, state: MatchState) -> bool:
        return any(node in self.tries[trie].ends for trie, node in state.avoiding)

    def met(self, state: MatchState) -> frozenset[int]:
        """Returns the constraints that are met if the output ends here."""
        just_met = [k for k, count in state.begun if count == len(self.required[k])]
        met = state.met.union(just_met) if just_met else state.met
        return met - self._waiting(met) if self.at_end else met

    def _waiting(self, met: frozenset[int]) -> frozenset[int]:
        """Returns the end-anchored constraints while any other is unmet, since they count only after that."""
        return self.at_end if len(met | self.at_end) < len(self.required) else frozenset()

    def ends_tied(self, state: MatchState) -> bool:
        """Returns whether the output ends in an end-anchored avoided phrase, or in a space that could hide one."""
        if not self.anchors_end:
            return False
        is_space = self.spelling.by_character and state.last == SPACE
        return is_space or any((node, END) in self.tries[trie].edges for trie, node in state.avoiding)

    def satisfied(self, state: MatchState) -> bool:
        """Returns whether the whole output may end here."""
        return len(self.met(state)) == len(self.required) and not (self.ends_avoided(state) or self.ends_tied(state))

    def read(self, state: MatchState, symbols: Symbols) -> MatchState | None:
        """Returns the state after these symbols, or None if they would complete an avoided phrase."""
        for symbol in symbols:
            if self.spelling.by_character and symbol == state.last == SPACE:
                continue
            boundary = not (self.spelling.joins(state.last) and self.spelling.joins(symbol))
            if boundary and self.ends_avoided(state):
                return None
            met = self.met(state) - self.at_end if boundary else state.met
            nodes = [*state.avoiding, *((trie, 0) for trie in range(len(self.tries)) if boundary)]
            if state.is_start:
                nodes += [(t, trie.edges[0, START]) for t, trie in enumerate(self.tries) if (0, START) in trie.edges]
            avoiding = {(t, self.tries[t].edges[n, symbol]) for t, n in nodes if (n, symbol) in self.tries[t].edges}
            beginning = self.by_first_symbol.get(symbol, ()) if boundary else ()
            counts = [*state.begun, *((k, 0) for k in beginning if state.is_start or k not in self.at_start)]
            begun = {(k, n + 1) for k, n in counts if k not in met and self.required[k][n : n + 1] == (symbol,)}
            state = MatchState(symbol, frozenset(avoiding), frozenset(begun), met, is_start=False)
            if not self.spelling.joins(symbol) and self.ends_avoided(state):
                return None
        return state

    def _moved(self, state: MatchState, symbols: Symbols) -> MatchState | None:
        moved = self.read(state, symbols)
        if moved and not moved.is_start and self.at_start - moved.met - {k for k, _ in moved.begun}:
            return None  # a constraint that is anchored at the start can no longer be met
        return moved

    def after(self, state: MatchState, token: int) -> MatchState | None:
        if (state, token) not in self._moves:
            self._moves[state, token] = self._moved(state, self.spelling.of_token(token))
        return self._moves[state, token]

    def after_label(self, state: MatchState, label: int, source_token: str) -> MatchState | None:
        labels = self.spelling.codec.labels
        assert labels
        return self._moved(state, self.spelling.of_tokens(labels.decode([source_token], [label])))

    def _stage(self, state: MatchState, k: int) -> int:
        """Returns constraint k's stage: 0 inside another word, 1 at a word boundary, then 1 + symbols matched."""
        count = max((count for other, count in state.begun if other == k), default=0)
        return count + 1 if count or not self.spelling.joins(state.last) else 0

    def progress(self, state: MatchState) -> int:
        """Returns a number that rises with each step of the shortest way to meet every constraint."""
        met = self.met(state)
        if met not in self._weights:
            self._weights[met] = sum(len(self.required[k]) + 2 for k in met)
        stages = [count + 1 for k, count in state.begun if k not in met | self._waiting(met)]
        may_begin = len(met) < len(self.required) and not self.spelling.joins(state.last)
        return self._weights[met] + max(stages, default=int(may_begin))

    def _next_tokens(self, state: MatchState, k: int) -> Iterator[int]:
        """Yields tokens that could advance constraint k, starting with those that the tokenizer would use."""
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

    def _constraints_to_try(self, state: MatchState, logprobs: np.ndarray) -> set[int]:
        """Returns the unmet constraints that have begun or must come first, or whose first tokens are likeliest."""
        met = self.met(state)
        closed = met | self._waiting(met)
        unmet = (k for k in np.argsort(-logprobs[self.first_tokens], kind="stable").tolist() if k not in closed)
        begun = (k for k, _ in state.begun if k not in closed)
        return {*itertools.islice(unmet, MAX_OFFERED), *begun, *(self.at_start - met)}

    def useful_tokens(self, state: MatchState, logprobs: np.ndarray) -> set[int]:
        """Returns one allowed token to start or continue each constraint that is worth trying now."""
        found = set[int]()
        for k in self._constraints_to_try(state, logprobs):
            allowed = (token for token in self._next_tokens(state, k) if self.after(state, token))
            found.update(itertools.islice(allowed, 1))
        return found
