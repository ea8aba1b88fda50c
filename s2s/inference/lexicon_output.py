"""The output types that make a pronunciation lexicon: a word's variants, the likeliest first."""

import logging
import re
from collections.abc import Iterable
from dataclasses import replace

from s2s.config.options import require
from s2s.inference.results import Request, Translation
from s2s.text.characters import squeeze
from s2s.text.known import BY_MODEL
from s2s.text.model import TextModel

logger = logging.getLogger("s2s.inference")

LEAST_WEIGHT = 0.01  # the smallest that MFA accepts
# Kaldi and PocketSphinx keep <s>, <eps>, #0 and their like for themselves. The others read as a comment or a variant.
_RESERVED = re.compile(r"<\S+>|#\d+|(##|;;).*|.+\(.*\)")


def require_spaced_phones(model: TextModel, kind: str) -> None:
    """Refuses a model whose outputs have no spaces, since a lexicon's reader would take each for one phone."""
    target = model.target
    require(
        target.tokenizer.kind != "char" or " " in map(target.tokenizer.spell, target.tokens[:3]),
        f"--output-type {kind} needs phones with spaces between them, and the model writes none",
        "drop the flag, or train on spaced phones",
    )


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


class LexiconWriter:
    """Makes the entries of one lexicon, in which each word comes once."""

    def __init__(self, kind: str, mass: float) -> None:
        self.kind, self.mass = kind, mass
        self.seen: set[str] = set()

    def _headword(self, text: str) -> str:
        return "_".join(squeeze(text).split())

    def new_words(self, requests: Iterable[Request]) -> list[Request]:
        """Returns a request for each word that needs entries. MFA knows no phrases, so it gets their words."""
        words = []
        for request in requests:
            is_split = self.kind == "mfa" and not request.factors
            for text in squeeze(request.text).split() if is_split else [request.text]:
                headword = self._headword(text)
                if _RESERVED.fullmatch(headword):
                    logger.info("Line %d gets no entry for a word that a lexicon's readers reserve", request.line)
                elif headword and headword not in self.seen:
                    words.append(replace(request, text=text))
                self.seen.add(headword)
        return words

    def lines(self, text: str, result: Translation) -> list[str]:
        """Returns a word's lines. It has none if the model could read only a part of it."""
        word, lines = self._headword(text), []
        for number, (phones, weight) in enumerate([] if result.is_partial else _variants(result, self.mass), 1):
            probability = f"{weight:.2f}".replace("1.00", "1.0")
            if self.kind == "cmudict":
                lines.append(f"{word}({number})  {phones}" if number > 1 else f"{word}  {phones}")
            else:
                lines.append(("\t" if self.kind == "mfa" else " ").join([word, probability, phones]))
        return lines
