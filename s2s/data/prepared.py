"""The prepared-data folder: a corpus's arrays, to be memory-mapped, with its vocabularies and tokenizers."""

import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from s2s.config.data import TextConfig
from s2s.config.documents import dump_yaml, read_yaml
from s2s.config.kinds import COUNT, integer, pair
from s2s.config.options import require
from s2s.data.building import TrainingData
from s2s.data.codec import Codec
from s2s.data.corpus import Corpus, Side
from s2s.errors import InputError
from s2s.storage import make_folder, remove_file, write_file

FORMAT, VERSION = "s2s-data", 1
MANIFEST = "data.yaml"  # written last, so an interrupted preparation has none
_ARRAYS = ("source.ids.npy", "source.offsets.npy", "target.ids.npy", "target.offsets.npy")


@dataclass(frozen=True)
class Prepared:
    data: TrainingData
    max_seq_len: tuple[int, int]


def _npy(array: np.ndarray) -> Iterator[bytes | memoryview]:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(array))
    yield header.getvalue()
    yield array.data


def check_destination(folder: Path) -> None:
    for name in ("config.yaml", "config"):
        require(
            not ((folder / name).exists() and (folder / "vocab.src.0.json").exists()),
            f"--output {folder} holds a model, whose vocabularies would be lost; choose another folder",
        )


def save_prepared(folder: Path, prepared: Prepared) -> None:
    data, corpus = prepared.data, prepared.data.corpus
    make_folder(folder)
    remove_file(folder / MANIFEST)
    for name, content in data.codec.files().items():
        write_file(folder / name, content)
    arrays = corpus.source.ids, corpus.source.offsets, corpus.target.ids, corpus.target.offsets
    checksums = {}
    for name, array in zip(_ARRAYS, map(np.ascontiguousarray, arrays), strict=True):
        write_file(folder / name, _npy(array))
        checksums[name] = zlib.crc32(array.data)
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "text": data.codec.config.values(),
        "source_factors": data.codec.factor_count,
        "max_seq_len": list(prepared.max_seq_len),
        "digests": data.digests,
        "dropped": data.dropped,
        "crc32": checksums,
    }
    write_file(folder / MANIFEST, dump_yaml(manifest))


def load_prepared(folder: Path) -> Prepared:
    cure = "run python -m s2s.prepare_data on the text"
    require(
        (folder / MANIFEST).exists() or not (folder / "data.version").exists(),
        f"--prepared-data {folder} was made by Sockeye; {cure}",
    )
    require((folder / MANIFEST).exists(), f"--prepared-data {folder} holds no finished preparation; {cure}")
    manifest = read_yaml(folder / MANIFEST)
    try:
        version = COUNT.convert(manifest["version"])
        require(version <= VERSION, f"{folder} has format version {version}, from a later s2s; upgrade s2s")
        codec = Codec.load(folder, TextConfig.build(manifest["text"]), integer().convert(manifest["source_factors"]))
        arrays = [np.load(folder / name, mmap_mode="r", allow_pickle=False) for name in _ARRAYS]
        for name, array in zip(_ARRAYS, arrays, strict=True):
            require(zlib.crc32(array.data) == int(manifest["crc32"][name]), f"{folder / name} is damaged; {cure}")
        corpus = Corpus(Side(*arrays[:2]), Side(*arrays[2:]))
        largest = [*corpus.source.ids.max(0), corpus.target.ids.max()]
        for top, vocab in zip(largest, (*codec.source_vocabs, codec.target_vocab), strict=True):
            require(top < len(vocab), f"the vocabularies in {folder} do not match its token ids; {cure}")
        dropped = {reason: int(count) for reason, count in manifest["dropped"].items()}
        data = TrainingData(corpus, codec, dict(manifest["digests"]), dropped)
        return Prepared(data, pair(COUNT).convert(manifest["max_seq_len"]))
    except (OSError, EOFError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"--prepared-data {folder} is damaged ({error}); {cure}") from None
