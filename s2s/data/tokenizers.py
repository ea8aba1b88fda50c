"""Cuts cleaned text into tokens, and joins tokens into text."""

import io
import itertools
import re
from collections.abc import Mapping, Sequence

from s2s.config.kinds import shown
from s2s.data.vocab import BOS, EOS, PAD, SPECIALS, UNK
from s2s.errors import InputError

SPACE = "\u2581"
SUBWORD_KINDS = ("bpe", "unigram")
MAX_NAMED = 5  # tokens in a message
_MAX_LEARNT_CHARS = 1000  # longer lines are learnt from in parts


def _hide(text: str) -> str:
    """Two characters mean something to sentencepiece. They are swapped for white space, which cleaned text lacks."""
    return text.replace(SPACE, "\u2003").replace("\u2585", "\u2002")


def _unhide(text: str) -> str:
    return text.replace("\u2003", SPACE).replace("\u2002", "\u2585")


def _show(text: str) -> str:
    return _unhide(text.replace(SPACE, " "))


def _single_spaced(text: str) -> str:
    if text.isprintable() and "  " not in text:  # no other white space is printable
        return text.strip(" ")
    return " ".join(text.split())


def _name(token: str) -> str:
    if token == SPACE:
        return "a space"
    token = _unhide(token)
    return f"{shown(token)} (U+{ord(token):04X})" if len(token) == 1 else shown(token)


def listing(tokens: Sequence[str]) -> str:
    """For a message."""
    named = ", ".join(map(_name, tokens[:MAX_NAMED]))
    return named if len(tokens) <= MAX_NAMED else f"{named} and {len(tokens) - MAX_NAMED} more"


class Tokenizer:
    """Words between spaces."""

    model: bytes | None = None  # what has to be stored
    separator: tuple[str, ...] = ()  # the tokens that stand between two words

    def split(self, text: str) -> list[str]:
        return text.split()

    def join(self, tokens: Sequence[str]) -> str:
        return _single_spaced(" ".join(tokens))

    def spell(self, token: str) -> str:
        """Its share of the text, with any space."""
        return token + " "

    def starts_word(self, token: str) -> bool:
        return True

    def word_indices(self, tokens: Sequence[str]) -> list[int]:
        """For each token, the word that it is part of. A space belongs to the word after it."""
        return list(itertools.accumulate(int(k > 0 and self.starts_word(token)) for k, token in enumerate(tokens)))

    def inventory(self) -> list[str]:
        """Tokens that it can produce even if the training text does not show them."""
        return []


class CharTokenizer(Tokenizer):
    separator = (SPACE,)

    def split(self, text: str) -> list[str]:
        return list(_hide(text).replace(" ", SPACE))

    def join(self, tokens: Sequence[str]) -> str:
        return _single_spaced(_show("".join(tokens)))

    def spell(self, token: str) -> str:
        return _show(token)

    def starts_word(self, token: str) -> bool:
        return token.startswith(SPACE)


class SubwordTokenizer(CharTokenizer):
    separator = ()  # type: ignore[assignment]

    def __init__(self, model: bytes, origin: object = "the subword model") -> None:
        import sentencepiece

        self.model = model
        self.processor = sentencepiece.SentencePieceProcessor()
        try:
            self.processor.LoadFromSerializedProto(model)
        except (RuntimeError, OSError):
            raise InputError(f"{origin} is damaged", "restore it from a copy") from None

    def split(self, text: str) -> list[str]:
        return self.processor.encode(_hide(text), out_type=str)

    def inventory(self) -> list[str]:
        return [self.processor.id_to_piece(k) for k in range(len(SPECIALS), self.processor.get_piece_size())]

    def scores(self) -> dict[str, float]:
        return {piece: self.processor.get_score(k) for k, piece in enumerate(self.inventory(), len(SPECIALS))}

    def with_pieces(self, scores: Mapping[str, float]) -> "SubwordTokenizer":
        from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

        proto = ModelProto.FromString(self.model)
        for piece, score in scores.items():
            proto.pieces.add(piece=piece, score=score)
        return SubwordTokenizer(proto.SerializeToString())


def plain_tokenizer(kind: str) -> Tokenizer:
    return CharTokenizer() if kind == "char" else Tokenizer()


def learn_subwords(kind: str, lines: Sequence[str], size: int) -> SubwordTokenizer:
    """Learn at most `size` pieces from cleaned lines. Equal lines give an equal model on every machine."""
    import sentencepiece

    parts = [
        _hide(line[start : start + _MAX_LEARNT_CHARS])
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
    return SubwordTokenizer(model.getvalue())
