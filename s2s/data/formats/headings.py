"""Recognises what a column's name means, and whether a row is a header."""

import functools
import re
import statistics
from collections.abc import Callable, Sequence

from s2s.data.formats.contents import are_tags, similarity
from s2s.text.characters import script_of

_SOURCE = re.compile(r"(source|src|input)s?( .*|text|word)?|(prompt|question|instruction)s?")
_TARGET = re.compile(r"(target|trg|tgt|output|reference)s?( .*|text|word)?|(completion|answer|response)s?")
_FEATURES = re.compile(r"features?|feats|tags?|msd|morph\w*|labels?|analysis|[ux]?pos|part of speech")
_ANSWER = r"translation|phoneme|phone|ipa|pronunciation|transcription|transliteration|normali[sz](ed|ation)"
_WORD = r"word|token|spelling|orthography|grapheme|lemma|(inflected )?form|inflection"
_TEXT = re.compile(rf"(((original|translated) )?(text|sentence)|original|{_WORD}|{_ANSWER})s?")
_NOTE = re.compile(
    r"(.* )?(id|identifier|lang(uage)?|url|comments?|notes?)|no|nr|index|key|count|freq(uency)?|score|split|domain"
)
_CODE = re.compile(r"([a-z]{2,3})( [a-z]{4})?( [a-z]{2}| \d{3})?")  # with a script or a region
_FILLER = re.compile(r"\b(text|sentence|word|translation|segment|term)s?\b")
_BARE_CODE = re.compile(r"[a-z]{2,3}")
_NAME = re.compile(r"[^\W\d_]{2}[\w-]*( [\w-]{2,}){0,2}")
_COMMON_NAMES = {"punjabi": "pa", "pashto": "ps", "farsi": "fa", "slovene": "sl", "mandarin": "zh", "filipino": "tl"}
_FEWEST_TO_COMPARE = 15  # rows below a possible header


def _last_key(name: str) -> str:
    """Returns `en` for `translation.en`, the name of a nested JSON key."""
    return name.rpartition(".")[2]


def plain(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.lower()))


@functools.cache
def _languages() -> dict[str, str]:
    """Maps the codes and English names of each language to its two-letter code, if it has one."""
    import pycountry

    codes = dict(_COMMON_NAMES)  # which ISO 639 does not use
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
    patterns = {"note": _NOTE, "source": _SOURCE, "target": _TARGET, "features": _FEATURES, "text": _TEXT}
    words = plain(name) if name.strip()[-1:] not in ".!?" and len(name.split()) < 4 else ""
    found = next((meaning for meaning, pattern in patterns.items() if pattern.fullmatch(words)), None)
    if not found and "." in name.strip("."):
        found = meaning_of(_last_key(name))
    if not found and (remark := re.fullmatch(r"(.+) \(.*\)", name)):
        found = meaning_of(remark[1])
    return found or ("text" if language_of(name) else None)


def names_an_answer(name: str) -> bool:
    return bool(re.fullmatch(f"({_ANSWER})s?", plain(name)))


def find_name(name: str, header: Sequence[str]) -> int | None:
    """Returns the index of the one column with this name, or else of the one column in the language that it names."""

    def is_in_its_language(other: str) -> bool:
        are_both_specific = all(re.search("[-_(]", text) for text in (name, other))  # as sr-Latn and sr-Cyrl are
        return not are_both_specific and language_of(name) is not None and language_of(name) == language_of(other)

    tests: list[Callable[[str], bool]] = [
        lambda other: other.strip() == name,
        lambda other: plain(other) == plain(name) != "",
        lambda other: plain(_last_key(other)) == plain(_last_key(name)) != "" and ("." in name) != ("." in other),
        is_in_its_language,
    ]
    for test in tests:
        if same := [k for k, other in enumerate(header) if test(other)]:
            return same[0] if len(same) == 1 else None
    return None


def has_names(header: Sequence[str], names: Sequence[str]) -> bool:
    return bool(names) and all(find_name(name, header) is not None for name in names)


def _are_in_languages(codes: Sequence[str], columns: Sequence[Sequence[str]]) -> bool:
    import py3langid

    ranks = []
    for code, column in zip(codes, columns, strict=True):
        ranked = [language for language, _ in py3langid.rank(" ".join(column[:200]))]
        ranks.append(ranked.index(code) if code in ranked else len(ranked))
    return min(ranks) == 0 or max(ranks) < 5


def _has_known_names(cells: Sequence[str], columns: Sequence[Sequence[str]]) -> bool:
    meanings = {k: meaning for k, cell in enumerate(cells) if (meaning := meaning_of(cell))}
    if len({plain(cells[k]).removesuffix("s") for k in meanings}) < 2 and "features" not in meanings.values():
        return False
    filled = [k for k, cell in enumerate(cells) if cell]
    if len(filled) > 2:
        return True
    if len(meanings) < 2:
        return False
    if not all(_BARE_CODE.fullmatch(plain(cells[k])) and language_of(cells[k]) for k in filled):
        return "note" not in meanings.values()
    # In a list of words, `it` and `es` may be a pair. They are a header if the rest is Italian and Spanish.
    below = [columns[k] for k in filled]
    if not all(below) or all(2 * sum(" " in cell for cell in column) > len(column) for column in below):
        return True
    return _are_in_languages([str(language_of(cells[k])) for k in filled], below)


def _has_digits(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _script(cell: str) -> str:
    return script_of(next(filter(str.isalpha, cell), " "))


Shape = Callable[[str], object]
# An ordinary pair hardly ever differs from all others in these ways. The last finds a name above a constant.
_TELLING_SHAPES: tuple[Shape, ...] = (_has_digits, _script, str)
# It may do so in these, as `Hello` does above whole sentences.
_LESSER_SHAPES: tuple[Shape, ...] = (
    lambda cell: " " in cell,
    lambda cell: cell[0].isupper(),
    lambda cell: cell[-1].isalnum(),
    str.isupper,
)


def _stands_out(cells: Sequence[str], columns: Sequence[Sequence[str]], shapes: Sequence[Shape]) -> bool:
    """Returns whether all of some column has a shape, such as digits or a first capital, that its cell lacks."""
    return any(
        all(shape(other) != shape(cell) and shape(other) == shape(column[0]) for other in column)
        for cell, column in zip(cells, columns, strict=True)
        for shape in shapes
        if cell and len(column) >= _FEWEST_TO_COMPARE
    )


def _is_above_numbers(cell: str, column: Sequence[str]) -> bool:
    has_rows_enough = len(column) > (0 if meaning_of(cell) == "note" else 2)
    return has_rows_enough and not _has_digits(cell) and all(map(_has_digits, column))


def _seems_a_pair(names: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Returns whether two cells are short, or alike, or are found as words on the two sides of a row below."""
    if len(names) != 2 or all(re.search(r"\d|_", name) for name in names):  # as in sentence1 or text_a
        return False
    patterns = [re.compile(rf"\b{re.escape(name)}\b", re.IGNORECASE) for name in names]
    is_repeated = any(len(row) == 2 and all(map(re.Pattern.search, patterns, row)) for row in rows)
    return max(map(len, names)) < 5 or similarity(*names) >= 0.6 or is_repeated


def _is_least_alike(cells: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Returns whether the rows are pairs of similar words, and these two cells are less similar than any of them."""
    if len(cells) != 2 or len(rows) < _FEWEST_TO_COMPARE or min(map(len, cells)) < 4 or similarity(*cells) >= 0.5:
        return False
    others = [similarity(*row) for row in rows if len(row) == 2 and all(row)] or [0.0]
    return similarity(*cells) < min(others) and statistics.median(others) >= 0.6


def is_header(cells: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Returns whether `cells` hold usual names of columns, or could be names and are unlike all the `rows` below."""
    rows = [row for row in rows if row != cells]  # joined files repeat their header
    cells = [cell.strip() for cell in cells]
    columns = [[text for row in rows if k < len(row) and (text := row[k].strip())] for k in range(len(cells))]
    for cell, column in zip(cells, columns, strict=True):
        if are_tags([cell]) and not meaning_of(cell) and (not column or are_tags(column)):
            return False  # `word` and `form` may well be a lemma and its form
        if cell in column and 4 * (len(set(column)) - 1) < len(column):
            return False  # the cell is one of its column's few values
    if _has_known_names(cells, columns):
        return True
    names = list(filter(None, cells))
    if names == list(map(str, range(len(names)))):  # as pandas names columns
        return bool(rows) and not any(cell.isdigit() for cell in rows[0][-len(names) :])
    if len(set(names)) < len(names) or not all(_NAME.fullmatch(name) or meaning_of(name) for name in names):
        return False
    if any(len(cell) < 4 and cell in " ".join(column).split() for cell, column in zip(cells, columns, strict=True)):
        return False  # a word may have a single phone
    if any(map(_is_above_numbers, cells, columns)) or _stands_out(cells, columns, _TELLING_SHAPES):
        return True
    is_unlike = _stands_out(cells, columns, _LESSER_SHAPES) or _is_least_alike(cells, rows)
    return is_unlike and not _seems_a_pair(names, rows)
