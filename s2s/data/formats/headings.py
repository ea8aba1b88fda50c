"""Recognises what a column's name means, and whether a row is a header."""

import functools
import re
from collections.abc import Sequence

_SOURCE = re.compile(r"(source|src|input)s?( .*|text|word)?")
_TARGET = re.compile(r"(target|trg|tgt|output|reference)s?( .*|text|word)?")
_FEATURES = re.compile(r"features?|feats|tags?|msd|morph\w*|labels?|analysis|[ux]?pos|part of speech")
_ANSWER = r"translation|phoneme|phone|ipa|pronunciation|transcription|transliteration|normali[sz](ed|ation)"
_TEXT = re.compile(
    rf"(text|sentence|original|word|token|spelling|orthography|grapheme|lemma|(inflected )?form|inflection|{_ANSWER})s?"
)
_NOTE = re.compile(r"id|no|nr|index|key|count|freq(uency)?|score|comments?|notes?|url|date|split|domain")
_CODE = re.compile(r"([a-z]{2,3})( [a-z]{4})?( [a-z]{2}| \d{3})?")  # with a script or a region
_FILLER = re.compile(r"\b(text|sentence|word|translation|segment|term)s?\b")
_BARE_CODE = re.compile(r"[a-z]{2,3}")


def plain(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.lower()))


@functools.cache
def _languages() -> dict[str, str]:
    """Maps the codes and English names of each language to its two-letter code, if it has one."""
    import pycountry

    codes: dict[str, str] = {}
    for language in pycountry.languages:
        if code := getattr(language, "alpha_2", None):
            names = (getattr(language, key, code) for key in ("alpha_3", "bibliographic", "name", "inverted_name"))
            codes |= {plain(re.split("[,(]", name)[0]): code for name in (code, *names)}
    return codes


def language_of(name: str) -> str | None:
    """Returns the language code for a name like `de`, `deu_Latn`, `de-DE`, `German text` or `German (Austria)`."""
    words = plain(_FILLER.sub("", plain(name.partition("(")[0])))
    if not 0 < len(words) < 30:
        return None
    code = _CODE.fullmatch(words)
    is_code = code and (words == code[1] or re.search("[-_]", name))
    return _languages().get(code[1] if code and is_code else words)


def meaning_of(name: str) -> str | None:
    """Classifies a column's name as "source", "target", "features", "text" (either side), "note" or None."""
    patterns = {"source": _SOURCE, "target": _TARGET, "features": _FEATURES, "text": _TEXT, "note": _NOTE}
    words = plain(name) if name.strip()[-1:] not in ".!?" and len(name.split()) < 4 else ""
    found = next((meaning for meaning, pattern in patterns.items() if pattern.fullmatch(words)), None)
    return found or ("text" if language_of(name) else None)


def names_an_answer(name: str) -> bool:
    return bool(re.fullmatch(f"({_ANSWER})s?", plain(name)))


def find_name(name: str, header: Sequence[str]) -> int | None:
    """Returns the index of the one column with this name, or else of the one column in the language that it names."""
    same = [k for k, other in enumerate(header) if plain(other) == plain(name) != ""]
    if not same and (language := language_of(name)):
        same = [k for k, other in enumerate(header) if language_of(other) == language]
    return same[0] if len(same) == 1 else None


def _are_in_languages(codes: Sequence[str], columns: Sequence[Sequence[str]]) -> bool:
    import py3langid

    ranks = []
    for code, column in zip(codes, columns, strict=True):
        ranked = [language for language, _ in py3langid.rank(" ".join(column[:200]))]
        ranks.append(ranked.index(code) if code in ranked else len(ranked))
    return min(ranks) == 0 or max(ranks) < 5


def is_header(cells: Sequence[str], columns: Sequence[Sequence[str]]) -> bool:
    """Returns whether `cells` look like a header. `columns` has the cells below each of them."""
    meanings = {k: meaning for k, cell in enumerate(cells) if (meaning := meaning_of(cell))}
    if len({plain(cells[k]) for k in meanings}) < 2 and "features" not in meanings.values():
        return False
    filled = [k for k, cell in enumerate(cells) if cell.strip()]
    if len(filled) > 2:
        return True
    if len(meanings) < 2:
        return False
    if not all(_BARE_CODE.fullmatch(plain(cells[k])) and language_of(cells[k]) for k in filled):
        return "note" not in meanings.values()
    # In a list of words, `it` and `es` may be a pair. They are a header if the rest is Italian and Spanish.
    below = [columns[k] for k in filled]
    if not all(below) or all(2 * sum(" " in cell.strip() for cell in column) > len(column) for column in below):
        return True
    return _are_in_languages([str(language_of(cells[k])) for k in filled], below)
