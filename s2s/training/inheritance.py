"""What a run takes over from a parent model, from prepared data or from its own past, and what may not differ."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from s2s import checkpoint
from s2s.config.commands import TrainConfig
from s2s.config.data import VocabConfig
from s2s.config.options import flag, require, spell
from s2s.data.building import TrainingData
from s2s.data.codec import Codec
from s2s.data.vocab import Vocabulary
from s2s.errors import InputError
from s2s.model.description import Description
from s2s.model.seq2seq import Seq2Seq

logger = logging.getLogger("s2s.training")

_VOCAB_FILES = ("source_vocab", "target_vocab", "source_factor_vocabs")


def weights_file(params: str) -> Path:
    path = Path(params)
    return checkpoint.params_path(path) if path.is_dir() else path


def read_parent(params: str, output: Path) -> Description | None:
    """The model whose folder --params points into, if it does."""
    path = weights_file(params)
    require(path.is_file(), f"--params {params}: there is no such file; check the path")
    require(
        output.resolve() not in (path.parent.resolve(), path.resolve().parent),
        f"--params {params} lies in the --output folder, and would be overwritten; choose a new --output",
    )
    folder = next(filter(checkpoint.is_model_folder, (path.parent, path.resolve().parent)), None)
    return checkpoint.read_description(folder) if folder else None


def inherited_options(parent: Description) -> dict[str, Any]:
    longest = parent.lengths.source_positions - parent.lengths.source_with_eos
    lengths = {"max_seq_len": (longest, max(longest, 99))} if parent.longest_source or longest > 99 else {}
    return parent.model.values() | parent.codec.config.values() | lengths


def _meaningful(values: Mapping[str, Any]) -> dict[str, Any]:
    """An architecture's values, with those that have no effect made equal."""
    kind, values = values["rnn_attention_type"], dict(values)
    values["rnn_attention_num_hidden"] = values["rnn_attention_num_hidden"] or values["rnn_num_hidden"]
    values["lhuc"] = [part for part in ("encoder", "decoder", "state_init") if {part, "all"} & set(values["lhuc"])]
    unused = [name for name in values if "coverage" in name and kind != "coverage"]
    unused += [] if values["weight_tying"] else ["weight_tying_type"]
    unused += ["source_factors_num_embed"] if values["source_factors_combine"] == "sum" else []
    return values | dict.fromkeys(unused)


def require_same(now: Mapping[str, Any], before: Mapping[str, Any], where: str, cure: str) -> None:
    """Keys are option names, or else descriptions of things that have no short value."""
    changes = [
        f"{name} differs" if " " in name else f"{flag(name)} is {spell(now[name])}, not {spell(before[name])}"
        for name in now
        if name in before and now[name] != before[name]
    ]
    if changes:
        raise InputError(f"this does not match {where}: {'; '.join(changes[:4])}. {cure}")


def check_against_parent(config: TrainConfig, parent: Description) -> None:
    where = f"the model of --params {config.tuning.params}"
    text = config.data.text.values()
    if config.data.prepared_data:  # Sockeye's scripts prepare data without this flag, which its models have as none
        del text["unicode_normalization"]
    require_same(text, parent.codec.config.values(), where, "Give the model's value, or drop the flag")
    if not config.tuning.allow_missing_params:
        now = _meaningful(config.model.values())
        del now["lhuc"]
        require_same(now, _meaningful(parent.model.values()), where, "Drop the flag, or give --allow-missing-params")


def check_vocab_files(config: VocabConfig, codec: Codec, owner: str) -> None:
    """Vocabularies that come with a model or with prepared data cannot be replaced."""
    given = [("source_vocab", config.source_vocab), ("target_vocab", config.target_vocab)]
    given += [("source_factor_vocabs", path) for path in config.source_factor_vocabs]
    vocabs = [codec.source_vocabs[0], codec.target_vocab, *codec.source_vocabs[1:]]
    for (name, path), vocab in zip(given, vocabs, strict=False):
        if path:
            require(
                Vocabulary.load(path) == vocab, f"{flag(name)} {path} is not the vocabulary of {owner}; drop the flag"
            )


def load_initial_weights(network: Seq2Seq, config: TrainConfig) -> None:
    assert config.tuning.params
    path, lenient = weights_file(config.tuning.params), config.tuning.allow_missing_params
    cure = "give the flags and vocabularies that it was trained with"
    found, missing, unused = checkpoint.match_weights(network, checkpoint.read_weights(path), path, cure)
    needed = [name for name in missing if not name.endswith("lhuc")]
    require(lenient or not needed, f"{path} lacks {', '.join(needed[:3])}; {cure}, or --allow-missing-params")
    require(lenient or not unused, f"the model has no place for {', '.join(unused[:3])} of {path}; {cure}")
    require(found, f"{path} has no parameter of this model; {cure}")
    network.load_state_dict(found, strict=False)
    logger.info("Loaded %d parameter tensors from %s", len(found), path)
    for names, what in ((missing, "Starting anew"), (unused, "Not used")):
        if names:
            logger.info("%s: %s", what, ", ".join(names))


def option_identity(config: TrainConfig) -> dict[str, Any]:
    """The options that must stay the same when a run resumes."""
    vocab = {name: value for name, value in config.data.vocab.values().items() if name not in _VOCAB_FILES}
    judging = {"optimized_metric": config.checkpoint.optimized_metric}
    rule = {"optimizer": config.optim.optimizer, "the optimiser's `centered`": config.optim.settings().get("centered")}
    lengths = {"max_seq_len": list(config.data.corpus.max_seq_len)}
    return _meaningful(config.model.values()) | config.data.text.values() | vocab | lengths | rule | judging


def data_identity(data: TrainingData, validation_digest: str, frozen: list[str]) -> dict[str, Any]:
    """And the things that must."""
    files = data.codec.files()
    return {
        "the training data (--source)": data.digests["source"],
        "the training data (--target)": data.digests["target"],
        "the training data (--source-factors)": data.digests["factors"],
        "the validation data": validation_digest,
        "a vocabulary or subword model": hashlib.sha256(b"".join(files[name] for name in sorted(files))).hexdigest(),
        "the set of frozen parameters": frozen,
    }
