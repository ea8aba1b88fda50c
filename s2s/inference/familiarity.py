"""Measures how much some text resembles the sources that a model was trained on."""

from collections import Counter
from collections.abc import Sequence

from s2s.text.characters import squeeze
from s2s.text.model import TextModel
from s2s.text.spelling import Speller

_MOST_CELLS, _MOST_CHARS = 200, 200


def familiarity(model: TextModel, cells: Sequence[str]) -> float:
    """Returns the overlap, from 0 to 1, between the cells' distribution of tokens and that of the training sources.

    A model keeps only the order of its tokens by frequency, so their distribution is taken from Zipf's law.
    """
    speller = Speller([model])
    texts = (" ".join(map(speller.read, squeeze(cell[:_MOST_CHARS]).split())) for cell in cells[:_MOST_CELLS])
    counts = Counter(token for text in texts for token in model.source_tokens(text))
    weights = {token: 1 / rank for rank, token in enumerate(model.source.tokens, 3)}
    total = sum(weights.values())
    return sum(min(count / counts.total(), weights.get(token, 0) / total) for token, count in counts.items() if total)
