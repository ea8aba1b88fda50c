"""Guesses a profile for a model that was stored without one, from the frequency order of its vocabularies."""

import re

from s2s.text.characters import HAN_AND_KANA, LETTER
from s2s.text.model import TextModel
from s2s.text.profile import ANY_NUMBER, PARAGRAPH_SHARE, Profile

_COMMON = 20  # what shows up among this many most frequent tokens is taken to be part of the model's task
_WORD_LIKE = re.compile(rf"[^\W\d_]{{2}}|[{HAN_AND_KANA}]")


def _has_digit(text: str) -> bool:
    return re.search(r"(?<!&#)\b\d|[A-Za-z]\d", text) is not None


def _commonest(model: TextModel, count: int) -> list[str]:
    return list(map(model.source.tokenizer.spell, model.source.tokens[:count]))


def _reads_sentences(model: TextModel) -> bool:
    if model.source.tokenizer.kind != "char":
        tokens = _commonest(model, 200)
        return 3 * sum(bool(_WORD_LIKE.search(token)) for token in tokens) >= len(tokens)
    is_spaced = " " in _commonest(model, 3) and model.target.tokenizer.kind != "word"
    return model.tags is None and (is_spaced or bool(set("。，、") & set(_commonest(model, _COMMON))))


def _guess_for_sentences(model: TextModel, several_sentences: float) -> Profile:
    common = " ".join(_commonest(model, _COMMON))
    reads_digits, writes_digits = (any(map(str.isdigit, side.alphabet)) for side in (model.source, model.target))
    with_digits = sum(map(_has_digit, _commonest(model, 500)))
    many_numbers = model.source.tokenizer.kind != "char" and 20 * with_digits > len(model.source.tokens[:500])
    is_task = {
        "number": _has_digit(common) or many_numbers or (reads_digits and not writes_digits),
        "markup": "<" in common,
        "placeholder": "{" in common,
    }
    return Profile(
        unit="sentences",
        paragraphs=several_sentences >= PARAGRAPH_SHARE,
        rewrites=tuple(kind for kind, is_rewritten in is_task.items() if is_rewritten),
    )


def _guess_for_words(model: TextModel) -> Profile:
    common = "".join(_commonest(model, _COMMON))
    letters = "".join(LETTER.findall(common))
    writes_text = model.target.tokenizer.kind != "word"
    writes_capitals = writes_text and not model.copies and any(map(str.isupper, model.target.alphabet))
    case_matters = writes_capitals or letters != letters.lower()
    return Profile(
        unit="words",
        reads_wordless=not letters or _has_digit(common) or (writes_text and "," in model.target.alphabet),
        case="upper" if letters.isupper() else "any",
        most_capitals=ANY_NUMBER if case_matters else 1,
        most_words=ANY_NUMBER if " " in common else 1,
    )


def guess_profile(model: TextModel, several_sentences: float = 0.0) -> Profile:
    """Guesses the profile. `several_sentences` is the share of training sources with several sentences, if stored."""
    return _guess_for_sentences(model, several_sentences) if _reads_sentences(model) else _guess_for_words(model)
