"""Checks that options and data match those of a resumed run, a parent model or prepared data."""

import hashlib
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from s2s.config.commands import TrainConfig
from s2s.config.data import VocabConfig
from s2s.config.families import family_named
from s2s.config.options import flag, require, spell
from s2s.data.codec import Codec
from s2s.data.prepare.build import TrainingData
from s2s.data.vocab import Vocabulary
from s2s.errors import InputError

NEW_RUN = "restore that to resume, or choose a new --output (with --params to keep the weights)"
_VOCAB_FILES = ("source_vocab", "target_vocab", "source_factor_vocabs")


def require_same(now: Mapping[str, Any], before: Mapping[str, Any], where: str, cure: str) -> None:
    """Raises an error if a shared key's value differs. A key with a space is no option, and its value is not shown."""
    changes = [
        f"{name} differs" if " " in name else f"{flag(name)} is {spell(now[name])}, not {spell(before[name])}"
        for name in now
        if name in before and now[name] != before[name]
    ]
    if changes:
        raise InputError(f"this does not match {where}: {'; '.join(changes[:4])}", cure)


def check_vocab_files(config: VocabConfig, codec: Codec, owner: str) -> None:
    """Refuses vocabulary files that differ from the vocabularies that came with a model or with prepared data."""
    given = [("source_vocab", config.source_vocab), ("target_vocab", config.target_vocab)]
    given += [("source_factor_vocabs", path) for path in config.source_factor_vocabs]
    vocabs = [codec.source_vocabs[0], codec.target_vocab, *codec.source_vocabs[1:]]
    for (name, path), vocab in zip(given, vocabs, strict=False):
        if path:
            require(
                Vocabulary.load(path) == vocab,
                f"{flag(name)} {path} is not the vocabulary of {owner}",
                "drop the flag",
            )


def option_identity(config: TrainConfig) -> dict[str, Any]:
    """Returns the options that must stay the same when a run resumes."""
    vocab = {name: value for name, value in config.data.vocab.values().items() if name not in _VOCAB_FILES}
    training = {
        "max_seq_len": list(config.data.corpus.max_seq_len),
        "validation_split": config.data.validation_split,
        "hallucinate": config.data.hallucinate,
        "hide_tags": config.data.hide_tags,
        "corpus_weights": list(config.data.corpus_weights),
        "extend_vocab": config.tuning.extend_vocab,
        "optimizer": config.optim.optimizer,
        "the optimiser's `centered`": config.optim.settings().get("centered"),
        "optimized_metric": config.checkpoint.optimized_metric,
    }
    return config.model.effective(config.model.values()) | config.data.text.values() | vocab | training


def data_identity(config: TrainConfig, data: TrainingData, validation_digest: str, frozen: list[str]) -> dict[str, Any]:
    """Returns the things besides options that must stay the same when a run resumes."""
    files = data.codec.files()
    offsets = data.corpus.source.offsets
    identity: dict[str, Any] = {"the length of an array": zlib.crc32(offsets.data)} if data.codec.vector_size else {}
    identity |= {"the size of each corpus": list(data.sizes)} if config.data.corpus_weights else {}
    extra_input = "features" if data.codec.feature_vocab else "--source-factors"
    return identity | {
        "the training data (--source)": data.digests["source"],
        "the training data (--target)": data.digests["target"],
        f"the training data ({extra_input})": data.digests["factors"],
        "the validation data": validation_digest,
        "a vocabulary or subword model": hashlib.sha256(b"".join(files[name] for name in sorted(files))).hexdigest(),
        "the set of frozen parameters": frozen,
    }


def require_same_options(options: Mapping[str, Any], stored: Mapping[str, Any], folder: Path) -> None:
    """Checks the options of a resumed run. One that is newer than the run must have its `earlier` value."""
    before = family_named(stored.get("family")).config.effective(TrainConfig.earlier_values() | dict(stored))
    require_same(options, before, f"the run in {folder}", NEW_RUN)
