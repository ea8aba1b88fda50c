"""Finds where the sentences of a line begin."""

import re

from s2s.text.characters import UNSPACED

# The languages that sentencex has rules for. Given any other code, it silently uses the English rules.
LANGUAGES = (
    *("en", "am", "ar", "bg", "bn", "ca", "cs", "da", "de", "el", "es", "fi", "fr", "gl", "gu", "hi", "hy"),
    *("it", "ja", "kk", "kn", "ml", "mr", "my", "nl", "pa", "pl", "pt", "ru", "sk", "ta", "te", "uk", "zh"),
)

_MAY_END = re.compile(r"""[^\w\s,:'"()/&-]""")
# sentencex never splits inside quotation marks or brackets, so these are hidden from it.
_ENCLOSING = re.compile(r"""["“”„«»‹›()\[\]「」『』（）]|(?<!\w)['‘’]|['’](?!\w)|&(?:quot|apos|#9[13]);""")
# sentencex does not split at ! or ? before a lowercase letter, but tokenised text may have no capitals.
_TOKENISED_END = re.compile(r"(?<![.!?]) [.!?] +(?=\w)")
_SPACED_CLOSERS = re.compile(r"\S*(?:\s+[)\]»”](?=\s))*")
_UNSPACED_CLOSERS = re.compile(r"[^「『（“(\[]*")
_UNSPACED_END = re.compile(f"[{UNSPACED}？]")


def _library_starts(text: str, language: str) -> list[int]:
    import sentencex

    starts, end = [], 0
    for sentence in filter(None, map(str.strip, sentencex.segment(language, text))):
        start = text.find(sentence, end)
        if start >= 0:
            starts.append(start)
            end = start + len(sentence)
    return starts[1:]


def _cut_between(line: str, end: int, start: int) -> int | None:
    """Returns where to cut the spaces, quotation marks and brackets between two sentences, or None for no cut."""
    gap = line[end:start]
    if not any(map(str.isspace, gap)):
        is_unspaced = _UNSPACED_END.match(line, end - 1)  # otherwise it is inside a word, as in Node.JS
        closers = _UNSPACED_CLOSERS.match(gap) if is_unspaced else None
    elif not gap[0].isspace() and line[start].islower():  # "Stop!" he said.
        closers = None
    else:
        closers = _SPACED_CLOSERS.match(gap)
    return end + closers.end() if closers else None


def sentence_cuts(line: str, language: str) -> list[int]:
    """Returns the offsets of the line's sentence boundaries. Only offsets come from sentencex, so no text is lost."""
    if not _MAY_END.search(line.rstrip(" .!?")):
        return []
    masked = _ENCLOSING.sub(lambda match: " " * len(match[0]), line)
    starts = {*_library_starts(masked, language), *(match.end() for match in _TOKENISED_END.finditer(masked))}
    cuts, before = [], 0
    for start in sorted(starts):
        end = before + len(masked[before:start].rstrip())
        if end > before and (cut := _cut_between(line, end, start)):
            cuts.append(cut)
        before = start
    return cuts
