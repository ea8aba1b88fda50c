"""Reads a sentence that is in capitals or in title case in the usual case, and gives the output the same case."""

import functools
import math
import re
from collections.abc import Sequence

from s2s.text.model import TextModel
from s2s.text.profile import TITLE, UPPER
from s2s.text.spelling import Speller

_WORD = re.compile(r"<unk>|&\w+;|(?P<word>[^\W\d_][\w'’\u0300-\u036f]*)")
_LONG_WORD = 4  # letters; a title may leave shorter words small


class Truecaser:
    """Chooses each word's case by the model's own vocabulary, in which usual spellings are frequent tokens."""

    def __init__(self, model: TextModel, speller: Speller) -> None:
        self.model, self.speller = model, speller

    @functools.cached_property
    def costs(self) -> dict[str, float]:
        """Returns each token's negative log-probability under Zipf's law."""
        tokens = self.model.source.tokens
        return {token: math.log(rank * math.log(len(tokens) + 2)) for rank, token in enumerate(tokens, 1)}

    def _cost(self, word: str) -> float:
        return sum(self.costs.get(token, 100.0) for token in self.model.source_tokens(word))

    def usual(self, word: str, is_first: bool) -> str:
        small = self.speller.lower(word)
        capitalised = _WORD.sub(lambda found: self.speller.upper(found[0][0]) + found[0][1:], small, count=1)
        if is_first and self.model.profile.case == TITLE:
            return capitalised
        return min((small, capitalised, word), key=self._cost)

    def _upper(self, text: str) -> str:
        return (text.replace("i", "İ") if "ı" in self.model.target.alphabet else text).upper()

    def restored(self, texts: Sequence[str], case: str, typed: str) -> list[str]:
        """Puts the parts of an output in the `case` of its source, `typed`. Protected text lies between the parts."""
        shortest = 1 if case == UPPER or not any(word[0][0].islower() for word in _WORD.finditer(typed)) else _LONG_WORD

        def recased(found: re.Match[str]) -> str:
            word = found[0]
            if not found["word"] or (len(word) < shortest and found.start()):
                return word
            return self._upper(word) if case == UPPER else self._upper(word[0]) + word[1:]

        return [_WORD.sub(recased, text) for text in texts]
