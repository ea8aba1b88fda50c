"""Learns, opens and extends sentencepiece models."""

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from s2s.config.documents import MAX_JSON_BYTES, read_bytes
from s2s.data.vocab import BOS, EOS, PAD, SPECIALS, UNK
from s2s.errors import InputError
from s2s.text.tokenizers import SubwordTokenizer, hide_reserved

_MAX_LEARNT_CHARS = 1000  # longer lines are split into parts for training


def read_subwords(kind: str, path: Path) -> SubwordTokenizer:
    tokenizer = SubwordTokenizer(kind, read_bytes(path, MAX_JSON_BYTES))
    try:
        tokenizer.split("")
    except (RuntimeError, OSError):
        raise InputError(f"{path} is damaged", "restore it from a copy") from None
    return tokenizer


def piece_scores(tokenizer: SubwordTokenizer) -> dict[str, float]:
    return {piece: tokenizer.processor.get_score(k) for k, piece in enumerate(tokenizer.inventory(), len(SPECIALS))}


def with_pieces(tokenizer: SubwordTokenizer, scores: Mapping[str, float]) -> SubwordTokenizer:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    proto = ModelProto.FromString(tokenizer.model)
    for piece, score in scores.items():
        proto.pieces.add(piece=piece, score=score)
    return SubwordTokenizer(tokenizer.kind, proto.SerializeToString())


def learn_subwords(kind: str, lines: Sequence[str], size: int) -> SubwordTokenizer:
    """Learns at most `size` pieces from cleaned lines. A unigram model also depends on sentencepiece's version."""
    import sentencepiece

    parts = [
        hide_reserved(line[start : start + _MAX_LEARNT_CHARS])
        for line in lines
        for start in range(0, len(line), _MAX_LEARNT_CHARS)
    ]
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(parts),
            model_writer=model,
            model_type=kind,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            pad_id=PAD,
            unk_id=UNK,
            bos_id=BOS,
            eos_id=EOS,
            # The trainer cuts these pieces out of its input, so they must be ones that cleaned text cannot hold.
            pad_piece="<\u2004pad>",
            unk_piece="<\u2004unk>",
            bos_piece="<\u2004s>",
            eos_piece="<\u2004/s>",
            num_threads=2,  # the result depends on it
            minloglevel=2,
        )
    except RuntimeError as error:
        needed = re.search(r"required_chars\. \d+ vs (\d+)", str(error))
        if needed is None:
            raise InputError(f"--tokenizer {kind} cannot learn from this text ({error})", "try char") from None
        raise InputError(
            f"--subword-vocab-size {size} cannot hold the text's characters", f"give at least {needed[1]}"
        ) from None
    return SubwordTokenizer(kind, model.getvalue())
