"""A run's own copy of its token arrays, as prepared data, so that resuming need not tokenize."""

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


def _marks(config: CorpusConfig) -> list | None:
    """What any change to the files, or to the way they are read, would alter. None if there is no such thing."""
    marks: list = [config.read.values(), config.table.values(), len(config.pairs), len(config.source)]
    for path in (path for files in config.files() for path in files.paths):
        try:
            info = os.stat(path)
        except OSError:  # reading reports it
            return None
        if path == STDIN or not stat.S_ISREG(info.st_mode) or time.time() - info.st_ctime < SETTLED:
            return None
        # Unlike the time of modification, the time of change cannot be set back.
        marks.append([info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns])
    return marks


class Cache:
    """Make it before the text is read, so that a change during the reading counts as one."""

    def __init__(self, folder: Path, config: CorpusConfig) -> None:
        self.folder = folder
        self.max_seq_len = config.max_seq_len
        self.marks = _marks(config)
        self.found: TrainingData | None = None

    def open(self, codec: Codec) -> TrainingData | None:
        """The arrays, if they are whole and were made with this codec and length limit, from whatever text."""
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
        """It ties files to the text that they held, so it cannot vouch for other arrays."""
        return hashlib.sha256(json.dumps([self.marks, data.digests], sort_keys=True).encode()).hexdigest().encode()

    def is_text_untouched(self) -> bool:
        """Whether the files are the very ones that the opened arrays were made from. It reads none of them."""
        try:
            return bool(self.found and self.marks and (self.folder / _STAMP).read_bytes() == self._stamp(self.found))
        except OSError:
            return False

    def save(self, data: TrainingData) -> None:
        """A run can do without the copy, so a full disk gets its space back and training goes on."""
        try:
            is_stored = self.found and data.corpus is self.found.corpus and (self.folder / MANIFEST).exists()
            if not is_stored:
                save_prepared(self.folder, data)
                self.found = data
            if self.marks and not self.is_text_untouched():
                write_file(self.folder / _STAMP, self._stamp(data))
        except WriteError as error:
            shutil.rmtree(self.folder, ignore_errors=True)
            logger.warning("%s; a resumed run will tokenize the text again", error.problem)
