"""Implements --extend-vocab: adds new tokens to a codec. Old ids stay, and old text is tokenized as before."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from s2s.config.data import VocabConfig
from s2s.data.codec import Codec
from s2s.data.prepare.cleaning import CleanText
from s2s.data.subwords import learn_subwords, piece_scores, with_pieces
from s2s.data.vocab import SPECIALS, Vocabulary
from s2s.files.logs import log_quoting
from s2s.text.tokenizers import SubwordTokenizer, Tokenizer

logger = logging.getLogger("s2s.data")

_WORDS_PER_SUBWORD = 20  # more subwords would each be seen too rarely to be learnt


def _characters(cleaned: CleanText, sides: Sequence[int]) -> list[str]:
    found: set[str] = set()
    for chunk in cleaned:
        for side in sides:
            found.update(chunk[side].decode())
    return sorted(found - {" ", "\n"})


def _extended_subwords(
    tokenizer: SubwordTokenizer, characters: Sequence[str], lines: Sequence[str], most: int
) -> SubwordTokenizer:
    """Adds a piece for each new character, and learns longer pieces from words made only of new characters."""
    known = set(tokenizer.inventory())
    new = [character for character in characters if not known.issuperset(tokenizer.split(character))]
    if not new:
        return tokenizer
    scores = {tokenizer.split(character)[-1]: -20.0 for character in new}
    whole_word = re.compile(rf"(?<!\w)[{re.escape(''.join(new))}]{{2,}}(?!\w)")
    words = [word for line in lines for word in whole_word.findall(line)]
    if count := min(most, len(words) // _WORDS_PER_SUBWORD):
        text = [" ".join(words[start : start + 50]) for start in range(0, len(words), 50)]
        scores |= piece_scores(learn_subwords(tokenizer.kind, text, len(SPECIALS) + 1 + len(new) + count))
    return with_pieces(tokenizer, {piece: score for piece, score in scores.items() if piece not in known})


def extended_tokenizers(
    codec: Codec, config: VocabConfig, cleaned: CleanText, sample: Sequence[Sequence[str]]
) -> list[Tokenizer]:
    """Returns the source and target tokenizers with new subwords, learnt from `sample`, some lines of each side."""
    tokenizers = [codec.source_tokenizer, codec.target_tokenizer]
    for sides in [(0, 1)] if tokenizers[0].model == tokenizers[1].model else [(0,), (1,)]:
        first, old = sides[0], tokenizers[sides[0]]
        if isinstance(old, SubwordTokenizer):
            lines = [line for side in sides for line in sample[side]]
            new = _extended_subwords(old, _characters(cleaned, sides), lines, config.subword_vocab_size[first])
            tokenizers = [new if side in sides else tokenizer for side, tokenizer in enumerate(tokenizers)]
    return tokenizers


def _extended(vocab: Vocabulary, counts: Counter[str], config: VocabConfig, side: int, name: str) -> Vocabulary:
    lacking = {token: counts[token] for token in vocab.lacking(counts)}
    added = Vocabulary.build(lacking, config.num_words[side], config.word_min_count[side]).entries[len(SPECIALS) :]
    if added:
        message = f"The vocabulary grows by {len(added)} {name} tokens"
        log_quoting(logger, logging.INFO, message, f"{message}: {' '.join(added[:10])}", brief=True)
    return Vocabulary([*vocab.entries, *added])


def extended_codec(
    codec: Codec, config: VocabConfig, tokenizers: Sequence[Tokenizer], counts: list[Counter[str]]
) -> Codec:
    """Adds the new tokens. `counts` are for the source, the target, and then each factor or the tags."""
    for side, old in enumerate((codec.source_tokenizer, codec.target_tokenizer)):
        counts[side].update(dict.fromkeys(tokenizers[side].inventory()[len(old.inventory()) :], 0))
    source, *factors = codec.source_vocabs
    if source == codec.target_vocab:
        counts[0].update(counts[1])
        source = target = _extended(source, counts[0], config, 0, "shared")
    else:
        source = _extended(source, counts[0], config, 0, "source")
        target = _extended(codec.target_vocab, counts[1], config, 1, "target")
    factors = [_extended(vocab, counts[2 + k], config, 0, "factor") for k, vocab in enumerate(factors)]
    return replace(
        codec,
        source_tokenizer=tokenizers[0],
        target_tokenizer=tokenizers[1],
        source_vocabs=(source, *factors),
        target_vocab=target,
        feature_vocab=codec.feature_vocab and _extended(codec.feature_vocab, counts[2], VocabConfig(), 0, "tag"),
    )


def lacking_tokens(codec: Codec, counts: Sequence[Counter[str]]) -> list[str]:
    """Returns the counted tokens that the codec's vocabularies lack, most frequent first."""
    vocabs = [codec.source_vocabs[0], codec.target_vocab, *codec.source_vocabs[1:], codec.feature_vocab]
    lacking = Counter[str]()
    for vocab, stream in zip(filter(None, vocabs), counts, strict=True):
        lacking.update({token: stream[token] for token in vocab.lacking(stream) if stream[token]})
    return [token for token, _ in lacking.most_common()]
