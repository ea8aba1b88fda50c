"""Vocabulary shortlists: for each sentence, the few target tokens that a lexicon allows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from s2s.config.options import require
from s2s.config.search import SearchConfig
from s2s.data.vocab import BOS, EOS, PAD, UNK
from s2s.files.names import LEXICON
from s2s.lexicon.file import load_lexicon
from s2s.model.ensemble import Ensemble, Source

SPECIAL = sorted((PAD, UNK, BOS, EOS))  # every list starts with these, so each one's column is its id
MIN_REDUCTION = 4  # --fast uses the model's lexicon only if a typical shortlist is this many times smaller
TYPICAL_SOURCE_LENGTH = 15  # tokens


def _paths_by_key(entries: Sequence[str]) -> dict[str | None, Path]:
    if len(entries) == 1 and (":" not in entries[0] or Path(entries[0]).exists()):
        return {None: Path(entries[0])}
    pairs = [entry.partition(":") for entry in entries]
    require(
        all(key and path for key, _, path in pairs) and len({key for key, _, _ in pairs}) == len(pairs),
        f"--restrict-lexicon {' '.join(entries)} is not understood",
        "give one file that exists, or KEY:FILE for each, with different keys",
    )
    return {key: Path(path) for key, _, path in pairs}


class Shortlists:
    """The loaded lexicons. If they have keys, a line picks one by its JSON field `restrict_lexicon`, or gets none."""

    def __init__(self, ensemble: Ensemble, config: SearchConfig) -> None:
        self.ensemble, self.count = ensemble, config.restrict_lexicon_topk
        self.fixed = np.array([*SPECIAL, *ensemble.blank_tokens])
        self.tables = {key: self._load(path) for key, path in _paths_by_key(config.restrict_lexicon).items()}
        supported = all(predictor.takes_shortlists for predictor in ensemble.predictors)
        require(supported or not self.tables, "--restrict-lexicon: this family of models takes none", "drop the flag")
        bundled = ensemble.folder / LEXICON if ensemble.folder and supported else None
        if config.fast and not self.tables and bundled and bundled.exists():
            table = self._load(bundled)
            typical = np.unique(table[np.linspace(EOS, len(table) - 1, TYPICAL_SOURCE_LENGTH).astype(int)])
            if MIN_REDUCTION * len(typical) <= len(ensemble.codec.target_vocab):
                self.tables[None] = table

    def _load(self, path: Path) -> np.ndarray:
        loaded, key = self.ensemble.lexicons, (path.absolute(), self.count)
        if key not in loaded:
            loaded[key] = load_lexicon(path, self.ensemble.models[0].description, self.count)
        return loaded[key]

    def knows(self, key: object) -> bool:
        return key is None or None in self.tables or not self.tables or (isinstance(key, str) and key in self.tables)

    def words(self, source: Source, key: str | None) -> np.ndarray | None:
        """Returns the source's shortlist, if it has a lexicon: the ids in `fixed`, then the rest in rising order."""
        table = self.tables.get(None if None in self.tables or not self.tables else key)
        if table is None:
            return None
        allowed = np.zeros(len(self.ensemble.codec.target_vocab), bool)
        allowed[table[[*source.ids[0][0], EOS]]] = True
        for member in self.ensemble.copying:
            allowed[[index for index in source.copy_ids[member] if index < len(allowed)]] = True
        allowed[self.fixed] = False
        return np.concatenate([self.fixed, np.flatnonzero(allowed)])
