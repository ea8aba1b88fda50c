"""Maps tokens to ids and back."""

import heapq
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from s2s.config.documents import read_json
from s2s.errors import InputError

PAD, UNK, BOS, EOS = range(4)
SPECIALS = ("<pad>", "<unk>", "<s>", "</s>")
# In text these symbols are ordinary words. Their vocabulary entries start with a space, which no word does.
_ESCAPED = {symbol: " " + symbol for symbol in SPECIALS if symbol != "<unk>"}
_UNESCAPED = {entry: symbol for symbol, entry in _ESCAPED.items()}


class Vocabulary:
    def __init__(self, entries: Sequence[str]) -> None:
        self.entries = list(entries)
        self.tokens = [_UNESCAPED.get(entry, entry) for entry in entries]
        self.stored_ids: list[int] | None = None  # each entry's id in its file, if the file has another order
        self._ids = {token: index for index, token in enumerate(self.tokens) if index >= len(SPECIALS)}

    def __len__(self) -> int:
        return len(self.entries)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.entries == other.entries

    def encode(self, tokens: Iterable[str]) -> list[int]:
        """Returns the tokens' ids. No text maps to the id of padding or of a start or end marker."""
        return list(map(self._ids.get, tokens, itertools.repeat(UNK)))

    def lacking(self, tokens: Iterable[str]) -> list[str]:
        """Returns the out-of-vocabulary tokens, not counting a literal `<unk>`."""
        return [token for token in tokens if token not in self._ids and token != SPECIALS[UNK]]

    def decode(self, ids: Iterable[int]) -> list[str]:
        return [self.tokens[index] for index in ids]

    @classmethod
    def build(
        cls, counts: Mapping[str, int], most: int = 0, min_count: int = 1, multiple: int | None = None
    ) -> "Vocabulary":
        """Builds a vocabulary in Sockeye's order: by falling count, with ties in reverse string order."""
        least = min(heapq.nlargest(most + 1, counts.values()), default=0) if most else 0  # <unk> may be among them
        ranked = [token for token, count in counts.items() if count >= least and max(count, 1) >= min_count]
        ranked.sort(reverse=True)
        ranked.sort(key=counts.__getitem__, reverse=True)
        kept = [_ESCAPED.get(token, token) for token in ranked if token != "<unk>"]
        entries = [*SPECIALS, *kept[: most or None]]
        filler = range(len(entries), len(entries) + -len(entries) % (multiple or 1))
        return cls(entries + [f"<pad{k}>" + " " * (f"<pad{k}>" in counts) for k in filler])

    @classmethod
    def load(cls, path: Path | str) -> "Vocabulary":
        return cls.from_ids(read_json(path), path)

    @classmethod
    def from_ids(cls, ids: Any, path: Path | str) -> "Vocabulary":
        """Builds a vocabulary from a token-to-id map. Special symbols move to the front; Sockeye allows other ids."""
        if not (isinstance(ids, dict) and all(type(index) is int for index in ids.values())):
            raise InputError(f"{path} is not a vocabulary", "give a JSON object from tokens to ids")
        if sorted(ids.values()) != list(range(len(ids))):
            raise InputError(f"{path}: ids repeat or have gaps", f"number the tokens from 0 to {len(ids) - 1}")
        if not ids.keys() >= set(SPECIALS) or ids[SPECIALS[PAD]] != PAD:
            raise InputError(f"{path}: wrong special symbols", f"give it {', '.join(SPECIALS)}, with <pad> at 0")
        entries = [*SPECIALS, *(entry for entry in sorted(ids, key=ids.__getitem__) if entry not in SPECIALS)]
        try:
            "".join(entries).encode()
        except UnicodeEncodeError:
            raise InputError(f"{path}: a token contains an unpaired surrogate", "remove it") from None
        vocab = cls(entries)
        if [ids[symbol] for symbol in SPECIALS] != [PAD, UNK, BOS, EOS]:
            vocab.stored_ids = [ids[entry] for entry in entries]
        return vocab

    def to_json(self) -> bytes:
        return json.dumps({entry: k for k, entry in enumerate(self.entries)}, indent=4, ensure_ascii=False).encode()
