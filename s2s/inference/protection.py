"""--protect: keeps parts of a source as they stand.

Each part is replaced by a *stand-in*, a small number. In the output, the part takes the place of its
stand-in, or else of the word that attended to it. If no word did so clearly, the part is put in beside the nearest.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from s2s.data.codec import Codec
from s2s.data.tokenizers import Tokenizer

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uff00-\uff0f"  # scripts without spaces
_URL_CHARACTER = rf"""[^\s<>"“”‘«»()\[\]{_UNSPACED}]"""
_URL_PART = rf"(?:{_URL_CHARACTER}|\({_URL_CHARACTER}*+\)|\[{_URL_CHARACTER}*+\])"
_URL = rf"(?<![A-Za-z0-9])(?i:(?:https?|ftp)://|www\.){_URL_PART}+(?<![.,;:!?'’])"
_ADDRESS_CHARACTER = rf"(?:(?![{_UNSPACED}])[\w.+%'-])"
_EMAIL = rf"(?<!{_ADDRESS_CHARACTER})'?+(?P<email>{_ADDRESS_CHARACTER}++@{_ADDRESS_CHARACTER}+\.[A-Za-z]{{2,}})"
_SIGN = r"(?:(?<![^\s(\[])[-+−±#.])?[$€£¥₹]?"
_GROUPED = r"\d{1,3}(?:[ \xa0\u202f]\d{3}(?!\d))++"  # 1 000 000
_DIGITS = rf"(?:{_GROUPED}|[A-Za-z]*+\d)[A-Za-z\d]*+(?:[.,:/'–-]\d[A-Za-z\d]*+)*+"
_NUMBER = rf"{_SIGN}(?<![A-Za-z\d]){_DIGITS}[%‰°$€£¥]?"
_ENTITY = r"&#\d+;"  # as Moses writes brackets: no number
_BUILT_IN = re.compile(rf"{_URL}|{_EMAIL}|(?P<entity>{_ENTITY})|{_NUMBER}")

_WORD = re.compile(rf"<unk>|[{_UNSPACED}](?<=\w)|(?:(?![{_UNSPACED}])[\w\u0300-\u036f\u0900-\u0dff])+")
_REST_OF_COMPOUND = re.compile(r"(?:['’-]\w+)+")
_JOINERS = ("-", "/", "_", "&")
_SOME, _CLEAR = 0.1, 0.3  # the attention that a number needs, and any other word, to be taken for a stand-in


class Protected(NamedTuple):
    text: str
    stand_in: str


class Placed(NamedTuple):
    """A protected part, with its stand-in's tokens in the source."""

    part: Protected
    tokens: slice


def _spelt(tokenizer: Tokenizer, tokens: Sequence[str]) -> tuple[str, np.ndarray]:
    """The tokens' text, and the token that each of its characters comes from."""
    texts = list(map(tokenizer.spell, tokens))
    return "".join(texts), np.repeat(np.arange(len(texts)), list(map(len, texts)))


def _tokens_of(match: re.Match[str], owners: np.ndarray) -> slice:
    return slice(int(owners[match.start()]), int(owners[match.end() - 1]) + 1)


def _stand_in_digits(codec: Codec) -> list[str]:
    """Models translate the words around one digit best. Those that both sides know come first."""

    def is_lacking(digit: str) -> bool:
        source, target = codec.source_tokens(digit)[0], codec.target_tokens(digit)
        return bool(codec.source_vocabs[0].lacking(source) or codec.target_vocab.lacking(target))

    return sorted("45678932", key=is_lacking)


class Protector:
    def __init__(self, codec: Codec, built_in: bool, patterns: Sequence[str]) -> None:
        self.codec = codec
        self.patterns = [*map(re.compile, patterns), *[_BUILT_IN] * built_in]
        self.digits = _stand_in_digits(codec)

    def _spans(self, line: str) -> list[tuple[int, int]]:
        """Matches that overlap become one."""
        matches = (match for pattern in self.patterns for match in pattern.finditer(line))
        found = (
            match.span(match.lastgroup or 0) if match.re is _BUILT_IN else match.span()
            for match in matches
            if match[0].strip() and not (match.re is _BUILT_IN and match["entity"])
        )
        spans: list[tuple[int, int]] = []
        for start, end in sorted(found):
            if spans and start <= spans[-1][1]:
                start, earlier_end = spans.pop()
                end = max(end, earlier_end)
            spans.append((start, end))
        return spans

    def _stand_ins(self, line: str) -> Iterator[str]:
        """All different, and none that the line holds already."""
        taken = set(re.findall(r"\d+", line))
        numbers = itertools.chain(self.digits, map(str, itertools.count(10)))
        return (number for number in numbers if number not in taken)

    def hide(self, line: str) -> tuple[str, list[Protected]]:
        """The line with its stand-ins, each a word of its own."""
        texts, parts, done = [], [], 0
        is_one_alone = re.findall(r"\d+", line).count("1") == 1
        for (start, end), stand_in in zip(self._spans(line), self._stand_ins(line), strict=False):
            if line[start:end] == "1" and is_one_alone:  # so that its noun stays singular
                stand_in = "1"
            before = " " * line[start - 1 : start].isalnum()
            after = " " * line[end : end + 1].isalnum()
            texts.append(line[done:start] + before + stand_in + after)
            parts.append(Protected(line[start:end], stand_in))
            done = end
        return "".join(texts) + line[done:], parts

    def locate(self, parts: Sequence[Protected], tokens: Sequence[str]) -> list[Placed]:
        text, owners = _spelt(self.codec.source_tokenizer, tokens)
        numbers = {match[0]: _tokens_of(match, owners) for match in re.finditer(r"\d+", text)}
        return [Placed(part, numbers.get(part.stand_in, slice(0, 1))) for part in parts]


class _Output:
    """An output's words, and the changes to them."""

    def __init__(self, tokenizer: Tokenizer, tokens: Sequence[str]) -> None:
        self.text, owners = _spelt(tokenizer, tokens)
        self.words = list(_WORD.finditer(self.text))
        self.steps = [_tokens_of(word, owners) for word in self.words]
        self.replaced: dict[int, str] = {}  # by the word's number
        self.inserted: list[tuple[int, str]] = []  # each after its offset in the text

    def attention_by_word(self, by_step: np.ndarray) -> list[float]:
        return [float(by_step[steps].max()) for steps in self.steps]

    def replace_copies(self, part: Protected, weights: Sequence[float]) -> bool:
        """If the model has written the stand-in, or the part itself. If it has done so twice, one is deleted."""
        copies = [index for index in self._free() if self.words[index][0] in (part.stand_in, part.text)]
        if not copies:
            return False
        self.replaced |= {index: "" for index in copies if weights[index] > _SOME}
        self.replaced[max(copies, key=weights.__getitem__)] = part.text
        return True

    def place_by_attention(self, part: Protected, weights: Sequence[float]) -> None:
        numbers = [index for index in self._free() if self.words[index][0].isdigit() and weights[index] > _SOME]
        attending = [index for index in self._free() if weights[index] > _CLEAR]
        if numbers or attending:
            self.replaced[max(numbers or attending, key=weights.__getitem__)] = part.text
        elif self.words:
            word = self.words[int(np.argmax(weights))]
            rest = _REST_OF_COMPOUND.match(self.text, word.end())
            self.inserted.append((rest.end() if rest else word.end(), " " + part.text))
        else:
            self.inserted.append((0, " " + part.text))

    def _free(self) -> list[int]:
        return [index for index in range(len(self.words)) if index not in self.replaced]

    def _set_apart(self, start: int, end: int, text: str) -> tuple[int, int, str]:
        """A plain number stays half of a compound if the model wrote a number there. Nothing else does."""
        if not text or (text.isdigit() and self.text[start:end].isdigit()):
            return start, end, text
        before = " " * self.text.endswith(_JOINERS, 0, start)
        after = " " * self.text.startswith(_JOINERS, end)
        return start, end, before + text + after

    def result(self) -> str:
        edits = [self._set_apart(*self.words[index].span(), text) for index, text in self.replaced.items()]
        edits += [(offset, offset, text) for offset, text in self.inserted]
        written, kept, done = "", "", 0
        for start, end, text in sorted(edits, key=lambda edit: edit[:2]):
            kept += self.text[done:start]
            done = end
            if text:
                # Two parts with only a mark between them would read as one, as in 3,5.
                would_merge = written and len(kept) < 2 and not (kept.isalpha() or text.startswith(" "))
                written += re.sub(" +", " ", kept + " " * bool(would_merge)) + text
                kept = ""
        return (written + re.sub(" +", " ", kept + self.text[done:])).strip(" ")


def restore(tokenizer: Tokenizer, tokens: Sequence[str], attention: np.ndarray, parts: Sequence[Placed]) -> str:
    """The output's text with each part in it once. `attention` has a row for each token."""
    output = _Output(tokenizer, tokens)
    weighed = [(part, output.attention_by_word(attention[:, source].sum(1))) for part, source in parts]
    for part, weights in [entry for entry in weighed if not output.replace_copies(*entry)]:
        output.place_by_attention(part, weights)
    return output.result()
