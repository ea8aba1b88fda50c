"""The output types that make a pronunciation lexicon: a word's variants, the likeliest first."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from s2s.config.options import require
from s2s.config.translation import TranslateConfig
from s2s.inference.results import Request, Translation
from s2s.inference.transcripts import words_of
from s2s.text.characters import normalize, squeeze
from s2s.text.known import BY_MODEL
from s2s.text.model import TextModel
from s2s.text.reading import LineReader
from s2s.text.words import with_words_apart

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

    def __init__(self, config: TranslateConfig, reader: LineReader, is_running_text: bool) -> None:
        self.kind, self.mass, self.only_new = config.output_type, config.probability_mass, config.new_words
        self.reader, self.is_running_text = reader, is_running_text
        self.seen: set[str] = set()
        self.is_in_capitals = False  # the first lines of running text decide
        problem = "--new-words: the model has no table of its training words, or it is turned off"
        require(reader.known or not self.only_new, problem, "give your lexicon as --dictionary")

    def _headword(self, text: str) -> str:
        return "_".join(squeeze(text).split())

    def _is_known(self, word: str) -> bool:
        spellings = word, " ".join(map(self.reader.speller.read, word.split()))
        return self.reader.known.find([self.reader.first.cleaned(squeeze(text)) for text in spellings], ()) is not None

    def _in_running_text(self, line: str) -> Iterator[str]:
        """Yields a line's words in one case, except for those that the known words have in their own, like `Paris`."""
        speller, known = self.reader.speller, self.reader.known
        for word in words_of(normalize(line, "nfc"), self._is_known):
            small, capitals = speller.lower(word), speller.upper(word)
            has_own_case = word not in (small, capitals) and not speller.lowercases
            if has_own_case and known.find([self.reader.first.cleaned(word)], ()):
                yield word
            else:
                yield capitals if self.is_in_capitals else small

    def _words(self, request: Request) -> Iterable[str]:
        """MFA knows no phrases, so it gets their words."""
        if request.factors or not (self.is_running_text or self.kind == "mfa"):
            return [request.text]
        return self._in_running_text(request.text) if self.is_running_text else squeeze(request.text).split()

    def to_translate(self, requests: Sequence[Request]) -> list[Request]:
        """Returns a request for each word that needs entries."""
        if self.is_running_text and not self.seen:
            self.is_in_capitals = with_words_apart(" ".join(request.text for request in requests)).isupper()
        words = []
        for request in requests:
            for text in self._words(request):
                headword = self._headword(text)
                if not headword or headword in self.seen:
                    continue
                self.seen.add(headword)
                if _RESERVED.fullmatch(headword):
                    logger.info("Line %d gets no entry for a word that a lexicon's readers reserve", request.line)
                elif not (self.only_new and self._is_known(text)):
                    words.append(replace(request, text=text))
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
