"""Turn a corpus into token arrays once, for s2s.train --prepared-data to map into memory."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from s2s.cli.run import run_command
from s2s.config.commands import PrepareConfig
from s2s.config.data import VocabConfig
from s2s.config.options import flag, require
from s2s.files.logs import log_file
from s2s.files.names import OF_PREPARED_DATA
from s2s.files.overwrites import Inputs
from s2s.helpers.cores import usable_cores

if TYPE_CHECKING:
    from s2s.data.codec import Codec

logger = logging.getLogger("s2s.prepare_data")


def _given_codec(config: PrepareConfig, given: dict[str, Any]) -> "Codec | None":
    from s2s.data.prepare.folder import MANIFEST, load_prepared

    if not config.vocab_from:
        return None
    folder = Path(config.vocab_from)
    if (folder / MANIFEST).exists():
        codec = load_prepared(folder).codec
    else:
        from s2s.checkpoint import read_description

        codec = read_description(folder).codec
    require(not codec.vector_size, f"{folder} reads arrays, which need no preparing", "train from their list")
    expected = VocabConfig.default_values() | codec.config.values()
    for name, value in (config.vocab.values() | config.text.values()).items():
        require(name not in given or value == expected[name], f"--vocab-from settles {flag(name)}", "drop that flag")
    return codec


def _prepare(given: dict[str, Any]) -> None:
    config = PrepareConfig.build(given)

    from s2s.data.prepare.build import encode_text, log_corpus, read_text, warn_of_lacking
    from s2s.data.prepare.folder import check_destination, save_prepared

    folder = Path(config.output)
    check_destination(folder)
    Inputs(PrepareConfig, given).protect_folder(folder, OF_PREPARED_DATA)
    # The output's disk has room for a corpus; TMPDIR often has not.
    scratch = next(path for path in (folder, *folder.absolute().parents) if path.is_dir())
    with log_file(not config.log.no_logfile) as log:
        codec = _given_codec(config, given)
        text = codec.config if codec else config.text
        options = config.corpus, text, config.vocab, config.seed, config.vocab.shared_vocab, codec
        with read_text(config.corpus, text, codec, config.workers or usable_cores(), scratch) as cleaned:
            data = encode_text(cleaned, *options, scratch=scratch)
        log_corpus(data)
        if any(vocab.stored_ids for vocab in (*data.codec.source_vocabs, data.codec.target_vocab)):
            logger.warning(
                "The special symbols were moved to the ids 0 to 3. To train from a parameter file outside a model "
                "folder, give s2s.train the original --source-vocab and --target-vocab too"
            )
        warn_of_lacking(data, "to add them to a model, train from the text with --params")
        save_prepared(folder, data)
        log.open(folder / "log")
        logger.info("Prepared data written to %s", folder)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("prepare_data", __doc__, PrepareConfig, _prepare, argv)


if __name__ == "__main__":
    sys.exit(main())
