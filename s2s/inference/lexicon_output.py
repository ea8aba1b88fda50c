"""The output types that make a pronunciation lexicon: a word's variants, the likeliest first."""

from s2s.inference.results import Translation
from s2s.text.known import BY_MODEL

LEAST_WEIGHT = 0.01  # the smallest that MFA accepts


def _variants(result: Translation, mass: float) -> list[tuple[str, float]]:
    """Returns the fewest variants that hold `mass` of the probability, with weights. Looked-up ones are all kept."""
    found = [(other.text, other.probability) for other in result.alternatives if other.text]
    if not found or not found[0][1]:  # nothing says how likely the others are
        return [(text, 1.0) for text, _ in found[:1]]
    probs = [prob or 0.0 for _, prob in found]
    variants: list[tuple[str, float]] = []
    for rank, (text, _) in enumerate(found):
        if rank and result.answered_by == BY_MODEL and sum(probs[:rank]) >= mass * sum(probs):
            break
        variants.append((text, min(1.0, max(LEAST_WEIGHT, probs[rank] / probs[0]))))
    return variants


def lexicon_lines(kind: str, word: str, result: Translation, mass: float) -> list[str]:
    """Returns a word's lexicon lines, if it has any. Except for MFA, spaces inside the word become underscores."""
    word = (" " if kind == "mfa" else "_").join(word.split())
    lines = []
    for number, (phones, weight) in enumerate(_variants(result, mass), 1):
        probability = f"{weight:.2f}".replace("1.00", "1.0")
        if kind == "cmudict":
            lines.append(f"{word}({number})  {phones}" if number > 1 else f"{word}  {phones}")
        else:
            lines.append(("\t" if kind == "mfa" else " ").join([word, probability, phones]))
    return lines
