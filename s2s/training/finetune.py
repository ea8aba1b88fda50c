"""Fine-tunes a parent model: takes over its options and weights, and freezes parameters."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from s2s import checkpoint
from s2s.config.commands import TrainConfig
from s2s.config.data import VocabConfig
from s2s.config.kinds import shown
from s2s.config.members import MembersConfig
from s2s.config.options import require, suggestion
from s2s.config.training import TuningConfig
from s2s.data.vocab import Vocabulary
from s2s.model.description import Description
from s2s.model.interface import Network
from s2s.sockeye1.names import sockeye_name
from s2s.training.identity import require_same

logger = logging.getLogger("s2s.training")


def weights_file(params: str) -> Path:
    path = Path(params)
    return checkpoint.params_path(path) if path.is_dir() else path


def read_parent(params: str, output: Path) -> Description | None:
    """Returns the description of the model that --params points to, or None if the file is in no model folder."""
    path = weights_file(params)
    is_unfinished = checkpoint.is_s2s_folder(path.parent) and path.name == checkpoint.BEST and not path.exists()
    require(not is_unfinished, f"--params {params}: that run is unfinished", checkpoint.FINISH_THE_RUN)
    require(path.is_file(), f"--params: there is no such file as {path}", "name a model folder or a parameter file")
    require(
        output.resolve() not in (path.parent.resolve(), path.resolve().parent),
        f"--params {params} lies in the --output folder, and would be overwritten",
        "choose a new --output",
    )
    folder = next(filter(checkpoint.is_model_folder, (path.parent, path.resolve().parent)), None)
    return checkpoint.read_description(folder) if folder else None


def inherited_options(parent: Description, with_architecture: bool) -> dict[str, Any]:
    lengths = {"max_seq_len": (parent.longest_source, 0)} if parent.longest_source else {}
    model = parent.model.values() if with_architecture else {"copy": parent.model.copy}
    return model | parent.codec.config.values() | lengths


def check_against_parent(members: Sequence[TrainConfig], parent: Description, is_ensemble: bool) -> None:
    config, architectures = members[0], [parent.model]
    where = f"the model of --params {config.tuning.params}"
    text = config.data.text.values()
    if config.data.prepared_data:  # Sockeye's scripts prepare data without these flags, which its models have off
        del text["unicode_normalization"], text["keep_no_break_spaces"]
    require_same(text, parent.codec.config.values(), where, "give the model's value, or drop the flag")
    if is_ensemble and isinstance(parent.model, MembersConfig):
        architectures = [member.model for member in parent.model.ensemble_members]
        require(len(members) <= len(architectures), f"{where} has fewer members", "drop the list of members")
    elif config.tuning.allow_missing_params:
        return
    for member, architecture in zip(members, architectures, strict=False):
        now, before = (model.effective(model.values()) for model in (member.model, architecture))
        now.pop("lhuc", None)
        require_same(now, before, where, "drop the flag" + ", or give --allow-missing-params" * (not is_ensemble))


def _local_name(name: str) -> str:
    """Returns a parameter's name without the prefix that it has in an ensemble."""
    return re.sub(r"^members\.\d+\.", "", name)


def _vocabulary_parameters(network: Network) -> dict[str, Tensor]:
    """Returns the parameters that have a row for each token."""
    weights = network.named_parameters()
    return {name: w for name, w in weights if re.fullmatch(r"embeddings\..+|output\.\w+", _local_name(name))}


def _with_new_rows(old: Tensor, fresh: Tensor) -> Tensor:
    """Appends rows for new tokens. They start near the old rows' mean, so the old probabilities hardly change."""
    noise = fresh.detach()[len(old) :] if fresh[0].numel() > 1 else torch.zeros_like(fresh[len(old) :])
    return torch.cat([old, old.mean(0) + noise])


def _stored_vocabs(
    config: VocabConfig, parent: Description | None, shared: bool
) -> tuple[list[Vocabulary | None], Vocabulary | None]:
    """Returns the source and target vocabularies that order the rows of --params, where they are known."""
    if parent:
        return list(parent.codec.source_vocabs), parent.codec.target_vocab
    paths = config.target_vocab, config.source_vocab, *config.source_factor_vocabs
    target, source, *factors = (Vocabulary.load(path) if path else None for path in paths)
    if shared:  # either file serves both sides
        source = target = source or target
    return [source, *factors], target


def load_initial_weights(network: Network, config: TrainConfig, parent: Description | None, extended: bool) -> None:
    assert config.tuning.params
    path, lenient = weights_file(config.tuning.params), config.tuning.allow_missing_params
    cure = "give the flags and vocabularies that it was trained with"
    grown = _vocabulary_parameters(network) if extended else {}
    found, missing, unused = checkpoint.match_weights(network, checkpoint.read_weights(path), path, cure, grown)
    shared = config.data.vocab.shared_vocab or config.model.shares_vocabulary
    found = checkpoint.in_vocabulary_order(found, *_stored_vocabs(config.data.vocab, parent, shared))
    found |= {name: _with_new_rows(found[name], fresh) for name, fresh in grown.items() if name in found}
    needed = [name for name in missing if not name.endswith("lhuc")]
    require(lenient or not needed, f"{path} lacks {', '.join(needed[:3])}", f"{cure}, or --allow-missing-params")
    require(lenient or not unused, f"the model has no place for {', '.join(unused[:3])} of {path}", cure)
    require(found, f"{path} has no parameter of this model", cure)
    network.load_weights(found, strict=False)
    logger.info("Loaded %d parameter tensors from %s", len(found), path)
    for names, what in ((missing, "Starting anew"), (unused, "Not used")):
        if names:
            logger.info("%s: %s", what, ", ".join(names))


def _trained_prefixes(network: Network, strategy: str | None) -> tuple[str, ...]:
    """Returns the prefixes of the parameters that a strategy leaves to be trained."""
    layers = re.findall(r"\w+coder\.layers\.\d+\.", " ".join(network.state_dict()))
    last = {layer.partition(".")[0]: layer for layer in layers}  # of the encoder and of the decoder
    return {
        None: ("",),
        "all_except_decoder": ("decoder.",),
        "all_except_outer_layers": ("encoder.rightward.", "encoder.leftward.", "decoder.layers.0.", *last.values()),
        "all_except_embeddings": ("embeddings.",),
        "all_except_output_proj": ("output.",),
    }[strategy]


def freeze(network: Network, config: TuningConfig, only_lhuc: bool) -> None:
    """Turns off the gradients of the parameters that are not to be trained."""
    weights = dict(network.named_parameters())
    known = {sockeye_name(name, network.config) or name: name for name in weights} | {name: name for name in weights}
    for name in config.fixed_param_names:
        advice = suggestion(name, known, "--dry-run lists them")
        require(name in known, f"--fixed-param-names: the model has no {shown(name)}", advice)
    named = {known[name] for name in config.fixed_param_names}
    prefixes = _trained_prefixes(network, config.fixed_param_strategy)
    trained = (n for n in weights if _local_name(n).startswith(prefixes) and (n.endswith(".lhuc") or not only_lhuc))
    kept = set(trained) - named
    require(kept, "every parameter is frozen", "relax --fixed-param-names, its strategy, or --lhuc")
    for name in weights.keys() - kept:
        weights[name].requires_grad_(False)
