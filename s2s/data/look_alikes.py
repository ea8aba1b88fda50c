"""Finds the letters that look like those of an alphabet, by Unicode's data on confusables (UTS #39)."""

import functools
import unicodedata

from s2s.text.model import LookAlikes

_LAST_COMPOSED = 0x2000  # nearly all letters with accents come before this code point


@functools.cache
def _prototypes() -> dict[str, str]:
    """Maps each confusable character to one that stands for its whole class."""
    from confusable_homoglyphs.confusables import confusables_data

    # The data links each character to its prototype, in both directions, and puts marks around right-to-left ones.
    links = {
        character.strip("\u200e"): [other["c"].strip("\u200e") for other in others]
        for character, others in confusables_data.items()
    }
    return {
        character: min([character, *others], key=lambda text: (-len(links.get(text, ())), text))
        for character, others in links.items()
        if len(character) == 1
    }


def _skeleton(character: str) -> str:
    prototypes = _prototypes()
    return "".join(prototypes.get(part, part) for part in unicodedata.normalize("NFD", character))


def _script(character: str) -> str:
    return unicodedata.name(character, "").partition(" ")[0]


def _is_letter_or_accent(character: str) -> bool:
    return unicodedata.category(character)[0] in "LM"


@functools.lru_cache(maxsize=8)
def look_alikes_of(alphabet: frozenset[str]) -> LookAlikes:
    """Maps letters outside the alphabet to letters in it. Two ASCII letters, such as I and l, are never alike."""
    by_skeleton: dict[str, list[str]] = {}
    for known in sorted(filter(_is_letter_or_accent, alphabet)):
        by_skeleton.setdefault(_skeleton(known), []).append(known)
    found = LookAlikes({}, {})
    for character in sorted({*_prototypes(), *map(chr, range(_LAST_COMPOSED))} - alphabet):
        alike = by_skeleton.get(_skeleton(character), []) if _is_letter_or_accent(character) else []
        alike = [known for known in alike if not (character + known).isascii()]
        if same := [known for known in alike if _script(known) == _script(character)]:
            found.in_its_script[character] = same[0]
        elif alike:
            found.in_another_script[character] = alike[0]
    return found
