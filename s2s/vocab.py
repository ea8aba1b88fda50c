"""Count the words of text files, and write one vocabulary."""

import logging
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from s2s.cli.run import run_command
from s2s.config.commands import Command
from s2s.config.common import LogConfig, ReadConfig
from s2s.config.kinds import ALL_FILES, COUNT, OUTPUT_FILE, choice, integer, pair
from s2s.config.legacy import Legacy
from s2s.config.options import flag, option, require
from s2s.data.parallel import read_side
from s2s.data.vocab import Vocabulary
from s2s.files.logs import log_file
from s2s.files.overwrites import Inputs
from s2s.files.storage import write_file
from s2s.text.characters import normalize

logger = logging.getLogger("s2s.vocab")


@dataclass(frozen=True)
class VocabCommand(Command):
    """Vocabulary."""

    LEGACY = Legacy({"source_vocab": None, "target_vocab": None, "source_factor_vocabs": [], "shared_vocab": False})
    REQUIRED = ("inputs", "output")

    read: ReadConfig
    log: LogConfig
    inputs: tuple[str, ...] = option((), ALL_FILES, "text files, whose counts are pooled", "-i")
    output: str = option("", OUTPUT_FILE, "the JSON file to write, with a log beside it", "-o")
    num_words: tuple[int, int] = option((0, 0), pair(integer(0)), "keep the N most frequent words; 0 keeps all")
    word_min_count: tuple[int, int] = option((1, 1), pair(COUNT), "leave rarer words out")
    pad_vocab_to_multiple_of: int | None = option(
        None, integer(1, 2**20), "pad the vocabulary's size to a multiple of this"
    )
    unicode_normalization: str = option("nfc", choice("nfc", "nfd", "none"), "the form that training will use")

    def __post_init__(self) -> None:
        for name in ("num_words", "word_min_count"):
            require(len(set(getattr(self, name))) == 1, f"{flag(name)}: there is one vocabulary", "give one value")
        require(self.output != "-", "a vocabulary cannot go to standard output", "name a file")


def _write(given: dict[str, Any]) -> None:
    config = VocabCommand.build(given)
    Inputs(VocabCommand, given).protect_results(config.output, not config.log.no_logfile)
    with log_file(not config.log.no_logfile) as log:
        counts = Counter[str]()
        for path in config.inputs:
            for line in read_side(path, config.read):
                counts.update(normalize(line, config.unicode_normalization).split())
        require(counts, f"there are no words in {', '.join(config.inputs)}", "check the files")
        vocab = Vocabulary.build(counts, config.num_words[0], config.word_min_count[0], config.pad_vocab_to_multiple_of)
        write_file(Path(config.output), vocab.to_json())
        log.open_beside(config.output)
        logger.info("Wrote %s: %d entries, from %d different words", config.output, len(vocab), len(counts))


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("vocab", __doc__, VocabCommand, _write, argv)


if __name__ == "__main__":
    sys.exit(main())
