"""Caches a run's token arrays as prepared data, so that resuming need not tokenize again."""

import hashlib
import json
import logging
import os
import shutil
import stat
import time
from dataclasses import replace
from pathlib import Path

from s2s.config.data import CorpusConfig
from s2s.data.codec import Codec
from s2s.data.prepare.build import TrainingData
from s2s.data.prepare.folder import MANIFEST, load_prepared, save_prepared
from s2s.data.reader import STDIN
from s2s.errors import InputError, WriteError
from s2s.files.storage import write_file

logger = logging.getLogger("s2s.data")

SETTLED = 2.0  # seconds; a file changed more recently could change again within one tick of a coarse clock
_STAMP = "stamp"


def _file_stats(config: CorpusConfig) -> list | None:
    """Returns values that change whenever the files or reading options do, or None if stats cannot be trusted."""
    values: list = [config.read.values(), config.table.values(), len(config.pairs), len(config.source)]
    for path in (path for files in config.files() for path in files.paths):
        try:
            info = os.stat(path)
        except OSError:  # reading reports it
            return None
        if path == STDIN or not stat.S_ISREG(info.st_mode) or time.time() - max(info.st_ctime, info.st_mtime) < SETTLED:
            return None
        # On Unix, ctime changes with the file and cannot be set back, unlike mtime.
        values.append([info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns])
    return values


class Cache:
    """The cached arrays of a run. Create this before reading the text, so that changes during reading are noticed."""

    def __init__(self, folder: Path, config: CorpusConfig) -> None:
        self.folder = folder
        self.max_seq_len = config.max_seq_len
        self.stats = _file_stats(config)
        self.found: TrainingData | None = None

    def open(self, codec: Codec) -> TrainingData | None:
        """Returns the cached arrays if they are intact and match the codec and length limit, whatever their text."""
        if not os.path.exists(self.folder / MANIFEST):
            return None
        try:
            prepared = load_prepared(self.folder)
        except InputError:
            logger.warning("The token arrays in %s cannot be used; tokenizing the text again", self.folder)
            return None
        theirs = prepared.codec
        if (prepared.max_seq_len, theirs.config, theirs.files()) == (self.max_seq_len, codec.config, codec.files()):
            self.found = replace(prepared, codec=codec)
        return self.found

    def _stamp(self, data: TrainingData) -> bytes:
        """Hashes the files' stats with the text's digests, so that a stamp is valid for these arrays only."""
        return hashlib.sha256(json.dumps([self.stats, data.digests], sort_keys=True).encode()).hexdigest().encode()

    def is_text_untouched(self) -> bool:
        """Returns whether the text files are unchanged since the opened arrays were made, without reading them."""
        try:
            return bool(self.found and self.stats and (self.folder / _STAMP).read_bytes() == self._stamp(self.found))
        except OSError:
            return False

    def save(self, data: TrainingData) -> None:
        """Saves the arrays. The cache is optional, so a write error only deletes it, and training goes on."""
        try:
            is_stored = self.found and data.corpus is self.found.corpus and (self.folder / MANIFEST).exists()
            if not is_stored:
                save_prepared(self.folder, data)
                self.found = data
            if self.stats and not self.is_text_untouched():
                write_file(self.folder / _STAMP, self._stamp(data))
        except WriteError as error:
            shutil.rmtree(self.folder, ignore_errors=True)
            logger.warning("%s; a resumed run will tokenize the text again", error.problem)
