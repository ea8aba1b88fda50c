"""Finds the parts of a line that are not language: numbers, addresses, placeholders, markup and pictographs."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from s2s.text.characters import UNSPACED

_URL_CHARACTER = rf"""[^\s<>"“”‘«»()\[\]{UNSPACED}]"""
_URL_PART = rf"(?:{_URL_CHARACTER}|\({_URL_CHARACTER}*+\)|\[{_URL_CHARACTER}*+\])"
_URL = rf"(?<![A-Za-z0-9])(?i:(?:https?|ftp)://|www\.){_URL_PART}+(?<![.,;:!?'’])"
_EMAIL_CHARACTER = rf"(?:(?![{UNSPACED}])[\w.+%'-])"
_EMAIL = rf"(?<!{_EMAIL_CHARACTER})'?+(?P<email>{_EMAIL_CHARACTER}++@{_EMAIL_CHARACTER}+\.[A-Za-z]{{2,}})"
_DOMAIN = (
    r"(?<![\w.@-])(?:[A-Za-z\d-]{1,63}\.){1,4}(?:com|org|net|edu|gov|io)\b" + rf"(?:/{_URL_PART}*(?<![.,;:!?'’]))?"
)

_SIGN = r"(?:(?<![^\s(\[>])[-+−±#.])?[$€£¥₹]?"
_GROUPED = r"\d{1,3}(?:[ \xa0\u202f]\d{3}(?!\d))++"  # 1 000 000
_DIGITS = rf"(?:{_GROUPED}|[A-Za-z]*+\d)[A-Za-z\d]*+(?:[.,:/'–-]\d[A-Za-z\d]*+)*+"
_NUMBER = rf"{_SIGN}(?<![A-Za-z\d]){_DIGITS}[%‰°$€£¥]?"

_PRINTF = r"%(?:\d+\$|\(\w+\))?[-+#0]*\d*(?:\.\d+)?(?:hh?|ll?|z)?[sdiufFeEgGxXcr@](?![A-Za-z])"
_BRACES = r"[$%#]?\{\{[^{}]{0,100}\}\}|[$%#]?\{[^{}\s]{0,100}\}"
_VARIABLE = r"(?<!\w)\$[A-Za-z_]\w+|%[A-Za-z_]\w+%|%\d(?![\w$.])"
_ESCAPE = r"&(?:amp|lt|gt|quot|apos|#91|#93|#124);"  # as Moses writes marks, which a model of such text knows
_ENTITY = r"&(?:[A-Za-z]\w{1,30}|#\d+|#x[\dA-Fa-f]+);"

_TAG = r"<(?!unk>)/?\w[\w:.-]*+(?:\s[^<>]{0,2000}+|/)?>|<!--[^<>]{0,2000}-->|\[/?(?:b|i|u|url|quote)(?:=[^\[\]\s]*)?\]"
_PICTOGRAPH = "\xa9\xae\u2122\u2190-\u2bff\U0001f000-\U0001faff"

_PATTERNS = {
    "markup": _TAG,
    "address": f"{_URL}|{_EMAIL}|{_DOMAIN}",
    "escape": _ESCAPE,
    "placeholder": f"{_PRINTF}|{_BRACES}|{_VARIABLE}|{_ENTITY}",
    "number": _NUMBER,
    "bullet": r"^\s*[-*•‣◦▪–—](?=\s)",
    "pictograph": f"[{_PICTOGRAPH}][{_PICTOGRAPH}\ufe0f\u200d]*",
}
_BUILT_IN = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS.items()))
# Every match of `_BUILT_IN` but a bullet contains one of these, which are many times quicker to search for.
_MAY_HOLD_ONE = re.compile(rf"[\d<\[@%{{$&/{_PICTOGRAPH}]|\.[A-Za-z]")

LEARNABLE = ("markup", "address", "placeholder", "number", "bullet")  # the kinds that a model may be trained to change
WITHOUT_STAND_IN = ("markup", "bullet", "pictograph")  # a sentence reads well without them

_BLOCK_TAG = re.compile(
    r"</?(?:p|div|br|hr|li|[uod]l|d[td]|h[1-6]|t[dhr]|table|title|option|section|blockquote|pre)\b", re.IGNORECASE
)


class Span(NamedTuple):
    start: int
    end: int
    kind: str  # a key of `_PATTERNS`, or "pattern" for a match of --protect-pattern


def built_in_spans(line: str) -> list[Span]:
    if not (_MAY_HOLD_ONE.search(line) or (line and not line[0].isalpha())):
        return []
    matches = (match for match in _BUILT_IN.finditer(line) if match.lastgroup != "escape")
    return [Span(*match.span("email" if match["email"] else 0), str(match.lastgroup)) for match in matches]


def pattern_spans(line: str, patterns: Iterable[re.Pattern[str]]) -> list[Span]:
    matches = (match for pattern in patterns for match in pattern.finditer(line))
    return [Span(*match.span(), "pattern") for match in matches if match[0].strip()]


def merged(spans: Sequence[Span]) -> list[Span]:
    """Sorts the spans, and merges those that overlap and adjacent ones whose stand-ins would run together."""
    result: list[Span] = []
    for span in sorted(spans):
        last = result[-1] if result else Span(-1, -1, "")
        run_together = span.start == last.end and not {span.kind, last.kind} & set(WITHOUT_STAND_IN)
        if span.start < last.end or run_together:
            result[-1] = Span(last.start, max(last.end, span.end), last.kind if last.kind == span.kind else "pattern")
        else:
            result.append(span)
    return result


def ends_a_block(line: str, span: Span) -> bool:
    """Returns whether the span is a block-level HTML tag, which no sentence runs across."""
    return span.kind == "markup" and _BLOCK_TAG.match(line, span.start) is not None
