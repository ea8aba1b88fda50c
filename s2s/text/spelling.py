"""Maps a word to the characters and the case that a model knows, and restores the original spelling in copies."""

import difflib
import re
import unicodedata
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from s2s.text.characters import is_invisible, with_accents
from s2s.text.model import TextModel
from s2s.text.profile import capitals_in

APOSTROPHES = "'’‘ʼ`´′"
_SAME_MARKS = (APOSTROPHES, '"“”„«»″', "-‐‑‒–—−")
_PLAIN_MARK = {mark: marks[0] for marks in _SAME_MARKS for mark in marks}
_PLAIN_LETTERS = {"œ": "oe", "æ": "ae", "ß": "ss", "ø": "o", "ł": "l", "đ": "d", "ı": "i"}  # not decomposable
_LONGEST_MATCHED = 200  # characters of a word; matching takes quadratic time


def _without_accents(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))


class Speller:
    """Respells words for one model or an ensemble. A character is replaced only if all the models lack it."""

    def __init__(self, models: Sequence[TextModel]) -> None:
        self.first = models[0]
        self.alphabet = frozenset[str]().union(*(model.source.alphabet for model in models))
        self.copies = any(model.copies for model in models)
        self.vocabularies = [model.source.known for model in models]
        self.by_words = all(model.source.tokenizer.kind == "word" for model in models)
        self.lowercases = all(model.source.lowercase for model in models)
        self.has_dotless_i = "ı" in self.alphabet
        self.decides_case = self.first.profile.unit == "words" and not self.by_words

    def lower(self, text: str) -> str:
        """Lowercases the text in one call, so that a final sigma comes out right."""
        text = text.replace("İ", "i").replace("I\u0307", "i")
        return (text.replace("I", "ı") if self.has_dotless_i else text).lower()

    def upper(self, text: str) -> str:
        return (text.replace("i", "İ") if self.has_dotless_i else text).upper()

    def knows(self, word: str) -> bool:
        return any(word in vocabulary for vocabulary in self.vocabularies)

    def cleaned(self, text: str) -> str:
        return with_accents(text.lower() if self.lowercases else text, self.first.normalization)

    def read(self, typed: str) -> str:
        """Returns one word as the models should read it. Characters with no known equivalent are left as they are."""
        word = self.cleaned(typed)
        if self.by_words:
            return self._as_a_token(word)
        return self._in_alphabet(self._in_usual_case(word) if self.decides_case else word)

    def _as_a_token(self, word: str) -> str:
        """Returns a spelling that is in a vocabulary, or else the word unchanged, for copying and --replace-unknown."""
        if self.knows(word):
            return word
        spelt = self._in_alphabet(word)
        cases = spelt, self.lower(spelt), spelt.capitalize(), self.upper(spelt)
        return next(filter(self.knows, cases), word) if spelt else ""

    def _in_usual_case(self, word: str) -> str:
        profile = self.first.profile
        if profile.case == "upper":
            return self.upper(word)
        if word.islower() and profile.case == "any":
            return word
        return "-".join(map(self._part_in_usual_case, word.split("-")))

    def _part_in_usual_case(self, part: str) -> str:
        profile = self.first.profile
        if capitals_in(part) > profile.most_capitals and (part.isupper() or profile.most_capitals == 1):
            part = self.lower(part)
        if profile.case == "title" and part.islower() and self.upper(part[0]) in self.alphabet:
            part = self.upper(part[0]) + part[1:]
        return part

    def _in_alphabet(self, word: str) -> str:
        if self.alphabet.issuperset(word):
            return word
        small = self.lower(word)
        if len(small) != len(word):
            small = "".join(self.lower(character)[0] for character in word)
        spelt = "".join(map(self.character, word, small))
        letters = {character for character in spelt if character.isalpha()}
        if letters <= self.alphabet or not letters & self.alphabet:
            return spelt
        # A letter of another script stands for the one that it looks like only among the letters of a known word.
        in_one_script = spelt.translate(str.maketrans(self.first.look_alikes().in_another_script))
        return spelt if any(map(str.isalpha, set(in_one_script) - self.alphabet)) else in_one_script

    def character(self, character: str, small: str = "") -> str:
        """Returns a known equivalent, or else the character. `small` is its lowercase form, if context decides that."""
        if character in self.alphabet:
            return character
        if is_invisible(character):
            return ""
        return next(
            filter(self.alphabet.issuperset, self._equivalents(character, small or self.lower(character))), character
        )

    def _equivalents(self, character: str, small: str) -> Iterator[str]:
        yield small
        yield from next((marks for marks in _SAME_MARKS if character in marks), "")
        if not character.isascii() and self.upper(character) not in self.alphabet:
            alike = self.first.look_alikes().in_its_script
            yield from (alike[letter] for letter in (character, small) if letter in alike)
        if self.copies:  # copying a letter is better than capitalising it or dropping its accent
            return
        if len(capital := self.upper(character)) == 1:
            yield capital
        for plain in (unicodedata.normalize("NFKC", character), _without_accents(character), _PLAIN_LETTERS.get(small)):
            is_spelt_out = unicodedata.category(character) == "So" and plain and plain.isalpha()  # as ™ is by TM
            if plain is not None and " " not in plain and not is_spelt_out:
                yield from (plain, self.lower(plain), self.upper(plain))

    def _folded(self, text: str) -> list[str]:
        return [_PLAIN_MARK.get(character) or character.replace("ı", "i").lower()[0] for character in text]

    def _respelt_word(self, typed: str, output: str) -> str:
        """Restores the capitals and typographic marks of the word `typed` wherever the output repeats part of it."""
        if max(len(typed), len(output)) > _LONGEST_MATCHED:
            return output
        characters = list(output)
        matcher = difflib.SequenceMatcher(None, self._folded(typed), self._folded(output), autojunk=False)
        for start, place, size in matcher.get_matching_blocks():
            for k in range(size):
                if not typed[start + k].islower() and (start + k or not place):  # a first capital only at the start
                    characters[place + k] = typed[start + k]
        return "".join(characters)

    def _respelt_words(self, typed: str, output: str) -> str:
        """Respells the n-th copy of each word in the output like that word's n-th occurrence in the source."""
        waiting = defaultdict[str, deque[str]](deque)
        for word in re.findall(r"[\w'’]+", typed):
            waiting["".join(self._folded(word))].append(word)

        def respelt(word: re.Match[str]) -> str:
            spellings = waiting["".join(self._folded(word[0]))]
            return self._respelt_word(spellings.popleft(), word[0]) if spellings else word[0]

        return re.sub(r"[\w'’]+", respelt, output)

    def respelt(self, typed: str, read: str, output: str) -> str:
        """Gives a copying model's output the case and the typographic marks of the original source, `typed`."""
        typed = with_accents(typed, "nfc" if unicodedata.is_normalized("NFC", output) else "nfd")
        output = self._respelt_words(typed, output) if " " in typed else self._respelt_word(typed, output)
        if typed.isupper() and capitals_in(typed) > 1 and not read.isupper():
            return self.upper(output)
        if read.isupper() and not typed.isupper():
            output = self.lower(output) if typed.islower() or typed.istitle() else output
        elif typed[:1].islower() and read[:1].isupper():
            output = self.lower(output[:1]) + output[1:]
        if typed[:1].isupper() and (read.isupper() or not read[:1].isupper()):
            return self.upper(output[:1]) + output[1:]
        return output
