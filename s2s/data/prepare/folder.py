"""The prepared-data folder: a corpus's arrays, to be memory-mapped, with its vocabularies and tokenizers."""

import itertools
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from s2s.config.data import TextConfig
from s2s.config.documents import dump_yaml, read_yaml
from s2s.config.kinds import COUNT, integer, many, pair
from s2s.config.options import require
from s2s.data.arrays import blocks, map_npy, npy_header
from s2s.data.codec import Codec, restored_columns
from s2s.data.corpus import Corpus, Side
from s2s.data.prepare.build import TrainingData
from s2s.data.vocab import Vocabulary
from s2s.errors import InputError
from s2s.files.storage import make_folder, remove_file, write_file

FORMAT, VERSION = "s2s-data", 2  # data without features is written as version 1
MANIFEST = "data.yaml"  # written last, so an interrupted preparation has none
_CURE = "run python -m s2s.prepare_data on the text"


def _save_array(path: Path, array: np.ndarray) -> int:
    """Writes a .npy file, and returns the CRC-32 of its data."""
    checksum = 0

    def summed(block: np.ndarray) -> bytes:
        nonlocal checksum
        content = block.tobytes()
        checksum = zlib.crc32(content, checksum)
        return content

    write_file(path, itertools.chain([npy_header(array)], map(summed, blocks(array))))
    return checksum


def _load_side(folder: Path, side: str, checksums: dict[str, int], vocabs: Sequence[Vocabulary]) -> Side:
    """Memory-maps a side's arrays and verifies them in one pass, which also warms the page cache."""
    names = f"{side}.ids.npy", f"{side}.offsets.npy"
    ids, offsets = map_npy(folder / names[0], np.int32, 2), map_npy(folder / names[1], np.int64, 1)
    sums, fits = [0, 0], ids.shape[1] == len(vocabs)
    for block in blocks(ids):
        sums[0] = zlib.crc32(block.data, sums[0])
        fits = fits and all(block[:, k].max() < len(vocab) for k, vocab in enumerate(vocabs))
    for block in blocks(offsets):
        sums[1] = zlib.crc32(block.data, sums[1])
    for name, checksum in zip(names, sums, strict=True):
        require(checksum == int(checksums[name]), f"{folder / name} is damaged", _CURE)
    require(fits, f"the vocabularies in {folder} do not match its token ids", _CURE)
    if (name := f"{side}.unknown.npy") not in checksums:
        return Side(ids, offsets)
    unknown = map_npy(folder / name, np.int64, 2)
    require(zlib.crc32(unknown.ravel().data) == int(checksums[name]), f"{folder / name} is damaged", _CURE)
    return Side(ids, offsets, unknown)


def check_destination(folder: Path) -> None:
    require(folder.is_dir() or not folder.exists(), f"--output {folder} is a file", "name a folder")
    for name in ("config.yaml", "config"):
        require(
            not ((folder / name).exists() and (folder / "vocab.src.0.json").exists()),
            f"--output {folder} holds a model, whose vocabularies would be lost",
            "choose another folder",
        )


def save_prepared(folder: Path, data: TrainingData) -> None:
    corpus = data.corpus
    make_folder(folder)
    remove_file(folder / MANIFEST)
    for name, content in data.codec.files().items():
        write_file(folder / name, content)
    checksums = {}
    for side, part in (("source", corpus.text_source), ("target", corpus.target), ("features", corpus.features)):
        for field, array in vars(part).items() if part else ():
            if array is not None:
                name = f"{side}.{field}.npy"
                checksums[name] = _save_array(folder / name, array)
    manifest = {
        "format": FORMAT,
        "version": VERSION if corpus.features else 1,
        "text": data.codec.config.values(),
        "source_factors": data.codec.factor_count,
        **data.codec.stored_columns(),
        "max_seq_len": list(data.max_seq_len),
        "digests": data.digests,
        "dropped": data.dropped,
        "crc32": checksums,
    }
    if data.sizes:
        manifest["sizes"] = list(data.sizes)
    write_file(folder / MANIFEST, dump_yaml(manifest))


def load_prepared(folder: Path) -> TrainingData:
    require(
        (folder / MANIFEST).exists() or not (folder / "data.version").exists(),
        f"--prepared-data {folder} was made by Sockeye",
        _CURE,
    )
    require((folder / MANIFEST).exists(), f"--prepared-data {folder} holds no finished preparation", _CURE)
    manifest = read_yaml(folder / MANIFEST)
    try:
        version = COUNT.convert(manifest["version"])
        require(version <= VERSION, f"{folder} has format version {version}, from a later s2s", "upgrade s2s")
        factor_count = integer().convert(manifest["source_factors"])
        columns = restored_columns(manifest)
        codec = Codec.load(folder, TextConfig.restore(manifest["text"]), factor_count, columns)
        corpus = Corpus(
            _load_side(folder, "source", manifest["crc32"], codec.source_vocabs),
            _load_side(folder, "target", manifest["crc32"], [codec.target_vocab]),
            _load_side(folder, "features", manifest["crc32"], [codec.feature_vocab]) if codec.feature_vocab else None,
        )
        dropped = {reason: int(count) for reason, count in manifest["dropped"].items()}
        sizes = many(integer()).convert(manifest.get("sizes", ()))
        if sizes and sum(sizes) != len(corpus):
            raise ValueError("its sizes do not add up")
        limits = pair(COUNT).convert(manifest["max_seq_len"])
        return TrainingData(corpus, codec, dict(manifest["digests"]), dropped, limits, sizes=sizes)
    except (OSError, EOFError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"--prepared-data {folder} is damaged ({error})", _CURE) from None
