"""Splits an over-long source into pieces, and puts the pieces' outputs together again."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from s2s.config.search import SearchConfig
from s2s.data.codec import Codec
from s2s.data.tokenizers import CharTokenizer, Tokenizer
from s2s.data.vocab import UNK, Vocabulary
from s2s.inference.protection import Placed, restore
from s2s.inference.results import Hypothesis
from s2s.inference.search.penalties import final_cost
from s2s.inference.search.task import SearchResult


class Piece(NamedTuple):
    start: int
    end: int
    opens_word: bool  # false where a single word had to be cut


def split(tokens: Sequence[str], tokenizer: Tokenizer, longest: int, span: range | None = None) -> list[Piece]:
    """All tokens, or a `span` of them, in pieces of at most `longest`. They are cut between words if they can be."""
    span = span or range(len(tokens))
    pieces, start, opens_word = [], span.start, True
    while span.stop - start > longest:
        boundary = next((k for k in range(start + longest, start, -1) if tokenizer.starts_word(tokens[k])), None)
        end = boundary or start + longest
        pieces.append(Piece(start, end, opens_word))
        # A character model's sources never start with the space between two words.
        start, opens_word = end + (len(tokenizer.separator) if boundary else 0), bool(boundary)
    return [*pieces, Piece(start, span.stop, opens_word)]


def _source_word(codec: Codec, tokens: Sequence[str], weights: np.ndarray) -> str:
    """The word with the most attention, summed over its tokens. Where <unk> is only a character, the token."""
    if isinstance(codec.target_tokenizer, CharTokenizer):
        return tokens[int(weights[: len(tokens)].argmax())]
    words = np.array(codec.source_tokenizer.word_indices(tokens))
    best = np.bincount(words, weights[: len(tokens)]).argmax()
    return codec.source_tokenizer.join([token for token, word in zip(tokens, words, strict=True) if word == best])


def _written(
    codec: Codec, vocab: Vocabulary, source: Sequence[str], found: SearchResult, config: SearchConfig
) -> tuple[list[str], list[int]]:
    """The output's tokens once unknown ones are dealt with, and the step that made each."""
    steps = [k for k, token in enumerate(found.ids) if token != UNK or not config.strip_unknown_words]
    tokens = vocab.decode(found.ids[k] for k in steps)
    if config.replace_unknown:
        assert found.attention is not None
        for k in (k for k, token in enumerate(found.ids) if token == UNK):
            tokens[k] = _source_word(codec, source, found.attention[k])
    return tokens, steps


def _within(piece: Piece, protected: Sequence[Placed]) -> list[Placed]:
    """Those that begin in the piece, with its positions. They come in the source's order."""
    first, last = (bisect.bisect_left(protected, k, key=lambda placed: placed.tokens.start) for k in piece[:2])
    return [
        Placed(part, slice(tokens.start - piece.start, tokens.stop - piece.start))
        for part, tokens in protected[first:last]
    ]


def assemble(
    codec: Codec,
    source: Sequence[str],
    parts: Sequence[tuple[Piece, Vocabulary, SearchResult]],
    expected_length: float,
    config: SearchConfig,
    columns: int | None,
    protected: Sequence[Placed] = (),
) -> Hypothesis:
    """One output from one hypothesis for each piece. With `columns`, its attention has that many."""
    if len(parts) == 1 and not (columns or protected or config.strip_unknown_words or config.replace_unknown):
        _, vocab, found = parts[0]  # the usual case, in which nothing is to be joined or replaced
        written = vocab.decode(found.ids)
        return Hypothesis(
            codec.target_tokenizer.join(written), tuple(written), found.cost, -found.nll, found.finished, None
        )
    tokens: list[str] = []
    blocks = []
    text = ""  # with the protected parts
    for number, (piece, vocab, found) in enumerate(parts, 1):
        if tokens and piece.opens_word:
            tokens += codec.target_tokenizer.separator
        written, steps = _written(codec, vocab, source[piece.start : piece.end], found, config)
        if protected:
            assert found.attention is not None
            own = _within(piece, protected)
            text += " " * bool(text and piece.opens_word)
            text += restore(codec.target_tokenizer, written, found.attention[steps], own)
        if number == len(parts) and found.finished:
            steps.append(len(found.ids))
        if columns and found.attention is not None:
            blocks.append((len(tokens), piece, found.attention[steps]))
        tokens += written
    results = [found for _, _, found in parts]
    finished = all(found.finished for found in results)
    nll = sum(found.nll for found in results)
    score = results[0].cost
    if len(parts) > 1:
        words = sum(len(found.ids) for found in results)
        score = float(final_cost(nll, words, expected_length, config.cost)) if finished else nll
    attention = np.zeros((len(tokens) + finished, columns), np.float32) if columns else None
    for row, piece, block in blocks:
        assert attention is not None
        block, size = block[: len(attention) - row], piece.end - piece.start
        attention[row : row + len(block), piece.start : piece.end] = block[:, :size]
        # Every piece's end marker is the last column.
        attention[row : row + len(block), len(source) :] = block[:, size:]
    text = text.strip(" ") if protected else codec.target_tokenizer.join(tokens)
    return Hypothesis(text, tuple(tokens), score, -nll, finished, attention)
