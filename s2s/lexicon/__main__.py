"""Build or inspect a lexicon: the likely translations of each source token, which make search faster."""

import logging
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from s2s.cli.output import open_output
from s2s.cli.run import run_command
from s2s.config.lexicon import DEFAULT_K, LexiconConfig
from s2s.config.options import require
from s2s.files.names import LEXICON
from s2s.files.overwrites import Inputs

if TYPE_CHECKING:
    from s2s.model.description import Description

logger = logging.getLogger("s2s.lexicon")


def _create(config: LexiconConfig, description: "Description", path: Path, inputs: Inputs) -> None:
    from s2s.files.storage import write_file
    from s2s.lexicon import build
    from s2s.lexicon.file import encode_lexicon, is_lexicon

    require(path.parent.is_dir(), f"there is no folder {path.parent} for {path}", "make it, or change --output")
    require(
        not path.exists() or (path.is_file() and is_lexicon(path)),
        f"{path} exists and is not a lexicon",
        "remove it, or name another --output",
    )
    if path.name != LEXICON:
        inputs.protect_output(path)
    codec = description.codec
    require(not codec.vector_size, f"{config.model} reads arrays, so it has no source words", "do without a lexicon")
    if config.input:
        table = build.read_aligner_table(config.input, config.corpus.read.encoding, codec)
    else:
        table = build.learn_table(config.corpus, codec)
    size, with_eos = len(codec.source_vocabs[0]), description.lengths.source_with_eos
    rows = build.best_rows(table, size, config.k or DEFAULT_K, with_eos)
    write_file(path, encode_lexicon(rows, description))
    logger.info("Wrote %s: up to %d target tokens for each of %d source tokens", path, rows.shape[1], size)


def _listing(label: str, tokens: Sequence[str], ids: Iterable[int]) -> str:
    return " ".join([f"{label:7} n={len(tokens)}", *map("{}({})".format, tokens, ids)])


def _inspect(config: LexiconConfig, description: "Description", path: Path) -> None:
    from s2s.data.reader import STDIN, read_lines
    from s2s.data.vocab import EOS, SPECIALS
    from s2s.lexicon.file import load_lexicon

    codec, rows = description.codec, load_lexicon(path, description, config.k)
    with open_output(None) as write:
        for line in read_lines(STDIN, config.corpus.read.encoding):
            if tokens := codec.source_tokens(line)[0]:
                ids = codec.source_vocabs[0].encode(tokens)
                found = rows[ids + [EOS] * description.lengths.source_with_eos]
                allowed = sorted({*range(len(SPECIALS)), *found.ravel().tolist()})
                outputs = codec.target_vocab.decode(allowed)
                write([_listing("Input:", tokens, ids), _listing("Output:", outputs, allowed), ""])


def _lexicon(given: dict[str, Any]) -> None:
    config = LexiconConfig.build(given)

    from s2s.checkpoint import read_description

    folder = Path(config.model)
    path = Path(config.output or config.lexicon or folder / LEXICON)
    description = read_description(folder)
    if config.action == "inspect":
        return _inspect(config, description, path)
    _create(config, description, path, Inputs(LexiconConfig, given))


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("lexicon", __doc__, LexiconConfig, _lexicon, argv)


if __name__ == "__main__":
    sys.exit(main())
