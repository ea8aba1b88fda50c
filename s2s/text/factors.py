"""Reads factors that are written inside a line."""

from s2s.text.characters import squeeze
from s2s.text.notes import Refusal


def split_factors(line: str, count: int) -> tuple[str, tuple[str, ...]]:
    """Splits a line of `word|f1|f2` tokens into the plain text and one line for each factor."""
    if not count:
        return line, ()
    words = [word.rsplit("|", count) for word in squeeze(line).split()]
    for number, parts in enumerate(words, 1):
        if len(parts) != 1 + count or not all(parts):
            raise Refusal(f"word {number} lacks some of the model's {count} factors", "write word|factor|...")
    text, *factors = (" ".join(parts[k] for parts in words) for k in range(1 + count))
    return text, tuple(factors)
