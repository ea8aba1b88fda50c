"""Lines that hold several sentences: a quick guess at them, and cutting them apart."""

import itertools
import re

import numpy as np

from s2s.data.codec import Codec
from s2s.data.corpus import Corpus
from s2s.errors import InputError

_SAMPLE = 2000  # lines of a corpus

# A sentence's last mark stands alone or follows three small letters, and two more words come after it.
# The pattern begins with one set of characters, for which a search is quickest.
_INNER_END = re.compile(
    r"""[.!?।؟。！？](?:(?<=[。！？])\w|(?<=[.!?।؟])(?:(?<= .)|(?<=[^\W\dA-Z]{3}.))["'”’»)]* +\S+ +\w)"""
)
# The library takes a small letter after ! or ? for the same sentence, but tokenised text may have no capitals.
_TOKENISED_END = re.compile(r" [.!?] +(?=\w)")


def looks_like_several(line: str) -> bool:
    return _INNER_END.search(line) is not None


def share_with_several(corpus: Corpus, codec: Codec) -> float:
    """Of the sources, from an even sample of them."""
    if codec.vector_size:
        return 1.0  # file names are not to be looked at
    rows = np.unique(np.linspace(0, len(corpus) - 1, _SAMPLE).astype(np.int64))
    side, count = corpus.text_source, 0
    for start, end in zip(side.offsets[rows], side.offsets[rows + 1], strict=True):
        tokens = codec.source_vocabs[0].decode(side.ids[start:end, 0].tolist())
        count += looks_like_several(codec.source_tokenizer.join(tokens))
    return count / len(rows)


class SentenceSplitter:
    def __init__(self, language: str) -> None:
        try:
            import sentencex
        except ImportError:
            raise InputError("--split-sentences needs sentencex", "install it, or s2s's `sentences` extra") from None
        self.segment = sentencex.segment
        self.language = language

    def split(self, line: str, at_spaces: bool = False) -> list[str]:
        """They add up to the line. The library only says where to cut, so no text can be lost."""
        starts, end = {0, *(match.end() for match in _TOKENISED_END.finditer(line))}, 0
        for sentence in self.segment(self.language, line):
            start = line.find(sentence, end)
            if start > 0 and (line[start - 1].isspace() or not at_spaces):
                starts.add(start)
            end = max(end, start + len(sentence))
        return [line[start:end] for start, end in itertools.pairwise([*sorted(starts), len(line)])]
