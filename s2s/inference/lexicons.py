"""The output types that make a pronunciation lexicon: a word's variants, the likeliest first."""

from s2s.inference.results import Translation
from s2s.text.known import BY_MODEL

LEAST_WEIGHT = 0.01  # that MFA takes


def _variants(result: Translation, mass: float) -> list[tuple[str, float]]:
    """The fewest that hold this share of the candidates' probability, each with its weight. Known ones all count."""
    found = [(other.text, other.probability) for other in result.alternatives if other.text]
    if not found or not found[0][1]:  # nothing says how likely the others are
        return [(text, 1.0) for text, _ in found[:1]]
    chances = [chance or 0.0 for _, chance in found]
    variants: list[tuple[str, float]] = []
    for rank, (text, _) in enumerate(found):
        if rank and result.answered_by == BY_MODEL and sum(chances[:rank]) >= mass * sum(chances):
            break
        variants.append((text, min(1.0, max(LEAST_WEIGHT, chances[rank] / chances[0]))))
    return variants


def lexicon_lines(kind: str, word: str, result: Translation, mass: float) -> list[str]:
    """None for a word that cannot be read. Where spaces end a word, those inside it become underscores."""
    word = (" " if kind == "mfa" else "_").join(word.split())
    lines = []
    for number, (phones, weight) in enumerate(_variants(result, mass), 1):
        probability = f"{weight:.2f}".replace("1.00", "1.0")
        if kind == "cmudict":
            lines.append(f"{word}({number})  {phones}" if number > 1 else f"{word}  {phones}")
        else:
            lines.append(("\t" if kind == "mfa" else " ").join([word, probability, phones]))
    return lines
