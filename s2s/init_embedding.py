"""Make embeddings for new vocabularies from pretrained rows, for s2s.train --params FILE --allow-missing-params."""

import logging
import sys
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from s2s.cli.run import run_command
from s2s.config.commands import Command
from s2s.config.common import LogConfig
from s2s.config.documents import parse_json
from s2s.config.kinds import ENCODING, FILES, OUTPUT_FILE, TEXT, integer, many, shown
from s2s.config.options import option, require, suggestion
from s2s.data.reader import read_lines
from s2s.data.vocab import Vocabulary
from s2s.errors import InputError
from s2s.files.overwrites import Inputs
from s2s.files.storage import write_tensors

logger = logging.getLogger("s2s.init_embedding")


@dataclass(frozen=True)
class InitEmbeddingCommand(Command):
    """Embeddings. The first four lists go together by position."""

    REQUIRED = ("weight_files", "vocabularies_in", "vocabularies_out", "file")

    log: LogConfig
    weight_files: tuple[str, ...] = option((), FILES, "a .npy or .npz file, a parameter file or a model folder", "-w")
    vocabularies_in: tuple[str, ...] = option((), FILES, "the JSON vocabulary of each one's rows", "-i")
    vocabularies_out: tuple[str, ...] = option((), FILES, "the JSON vocabulary to make rows for", "-o")
    names: tuple[str, ...] = option(
        ("source_embed_weight", "target_embed_weight"), many(TEXT), "each parameter's name", "-n"
    )
    file: str = option("", OUTPUT_FILE, "the parameter file to write", "-f")
    encoding: str = option("utf-8", ENCODING, "encoding of the input vocabularies", "-c")
    seed: int = option(13, integer(0), "fixes the rows of tokens that have no pretrained one")

    def __post_init__(self) -> None:
        counts = [len(self.weight_files), len(self.vocabularies_in), len(self.vocabularies_out), len(self.names)]
        require(len(set(counts)) == 1, f"-w, -i, -o and -n have {counts} entries", "give each the same number")
        require(len(set(self.names)) == len(self.names), "--names holds a name twice", "give each once")
        require(len({"." in name for name in self.names}) == 1, "--names mixes s2s's and Sockeye's", "use one kind")


def _read_array(path: str, name: str) -> np.ndarray:
    if path.endswith((".npy", ".npz")):
        try:
            loaded = np.load(path, allow_pickle=False)
            arrays = {name: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except (ValueError, EOFError, zipfile.BadZipFile):
            raise InputError(
                f"{path} is not a whole NumPy file, or holds a pickle", "save it with numpy.save"
            ) from None
    else:
        from s2s.checkpoint import read_named_arrays

        arrays, aliases = read_named_arrays(Path(path))
        arrays |= {other: arrays[stored] for other, stored in aliases.items()}
    require(name in arrays, f"{path} has no {shown(name)}", suggestion(name, arrays, "correct --names"))
    array = arrays[name]
    is_numbers = array.ndim and array.dtype.kind in "fiu" and np.isfinite(array).all()
    require(is_numbers, f"{path}: {name} does not hold rows of finite numbers", "check the file")
    return array.astype(np.float32)


def _stored_ids(path: str, encoding: str) -> dict[str, int]:
    ids = parse_json("\n".join(read_lines(path, encoding)), path)
    Vocabulary.from_ids(ids, path)  # which checks them
    return ids


def _initialize(given: dict[str, Any]) -> None:
    config = InitEmbeddingCommand.build(given)
    Inputs(InitEmbeddingCommand, given).protect_output(config.file, "--file")

    import torch

    rng, tensors = np.random.default_rng(config.seed), {}
    lists = config.weight_files, config.vocabularies_in, config.vocabularies_out, config.names
    for path, old_path, new_path, name in zip(*lists, strict=True):
        array = _read_array(path, name)
        old = _stored_ids(old_path, config.encoding)
        new = _stored_ids(new_path, "utf-8")
        cure = "give the vocabulary that belongs to it"
        require(len(array) == len(old), f"{path} has {len(array)} rows, and {old_path} has {len(old)} tokens", cure)
        rows = rng.normal(0, array.std(), (len(new), *array.shape[1:])).astype(np.float32)
        shared = [token for token in new if token in old]
        rows[[new[token] for token in shared]] = array[[old[token] for token in shared]]
        tensors[name] = torch.from_numpy(rows)
        logger.info("%s: %d of %d rows come from %s", name, len(shared), len(new), path)
    write_tensors(Path(config.file), tensors)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("init_embedding", __doc__, InitEmbeddingCommand, _initialize, argv)


if __name__ == "__main__":
    sys.exit(main())
