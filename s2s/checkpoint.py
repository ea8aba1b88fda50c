"""Loads and saves model folders, whose format is in docs/formats.md."""

import json
import logging
import re
import zlib
from collections.abc import Container, Mapping, Sequence
from dataclasses import MISSING
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from s2s.config.data import TextConfig
from s2s.config.documents import MAX_JSON_BYTES, dump_yaml, read_bytes, read_yaml
from s2s.config.families import family_named
from s2s.config.kinds import COUNT, POSITIVE, integer, number
from s2s.config.model import LengthConfig
from s2s.config.options import Options, require
from s2s.config.training import HIGHER_IS_BETTER
from s2s.data.codec import Codec, restored_columns
from s2s.data.profiles import guessed_profile
from s2s.data.vocab import Vocabulary
from s2s.errors import InputError
from s2s.files.names import KNOWN_WORDS, LEXICON
from s2s.files.storage import DamagedFileError, new_folder, read_tensors, remove_file, write_file, write_tensors
from s2s.model.description import Calibration, Description, Model, Report
from s2s.model.interface import Network
from s2s.sockeye1 import folder as sockeye
from s2s.sockeye1.names import are_sockeye_names, sockeye_name
from s2s.sockeye1.params import read_params
from s2s.system import read_whole
from s2s.text.known import KnownWords
from s2s.text.profile import Profile

logger = logging.getLogger("s2s.checkpoint")

FORMAT, VERSION = "s2s-model", 1
KNOWN_WORDS_VERSION = 2
CONFIG, BEST, METRICS = "config.yaml", "params.best", "metrics"

FINISH_THE_RUN = "wait for its training, or run the training command again"

MetricsRow = dict[str, Any]


def params_path(folder: Path, checkpoint: int | None = None) -> Path:
    return folder / (BEST if checkpoint is None else f"params.{checkpoint:05d}")


def saved_checkpoints(folder: Path) -> list[int]:
    matches = (re.fullmatch(r"params\.([0-9]{5,})", path.name) for path in folder.glob("params.*"))
    return sorted(int(match[1]) for match in matches if match)


def is_s2s_folder(folder: Path) -> bool:
    try:
        return read_yaml(folder / CONFIG).get("format") == FORMAT
    except InputError:
        return False


def is_model_folder(folder: Path) -> bool:
    return is_s2s_folder(folder) or sockeye.is_sockeye_folder(folder)


def write_description(folder: Path, description: Description) -> None:
    """Writes everything but the weights. The config comes first, since it marks the folder as an s2s model."""
    config = {
        "format": FORMAT,
        "version": VERSION,
        "architecture": description.model.values(),
        "source_factors": description.codec.factor_count,
        **description.codec.stored_columns(),
        "vector_size": description.codec.vector_size,
        "text": description.codec.config.values(),
        "lengths": description.lengths.values(),
        "profile": description.profile.to_plain(),
    }
    if calibration := description.calibration:
        margin = {"beam_margin": calibration.beam_margin} if calibration.beam_margin else {}
        config["calibration"] = {"scale": calibration.scale, "rival": calibration.outside_logit} | margin
    if description.report:
        config["report"] = description.report._asdict()
    for name, content in {CONFIG: dump_yaml(config), **description.codec.files()}.items():
        write_file(folder / name, content)
    if description.known:
        stored = {"version": KNOWN_WORDS_VERSION, "rows": description.known.packed()}
        write_file(folder / KNOWN_WORDS, json.dumps(stored).encode())
    else:
        remove_file(folder / KNOWN_WORDS)


def _read_known_words(path: Path) -> KnownWords:
    """Reads the stored training rows. Users may delete the file, so a missing one gives an empty table."""
    if not path.exists():
        return KnownWords()
    try:
        stored = json.loads(read_bytes(path, MAX_JSON_BYTES))
        version = COUNT.convert(stored["version"])
        require(version <= KNOWN_WORDS_VERSION, f"{path} has format version {version}, from a later s2s", "upgrade s2s")
        return KnownWords.from_stored(stored["rows"])
    except (KeyError, ValueError, TypeError, AttributeError, RecursionError, zlib.error):
        raise InputError(f"{path} is damaged", "delete it; `s2s train` with --known-words writes it again") from None


def _restore_section(path: Path, group: type[Options], values: dict[str, Any]) -> Any:
    """Restores a group of options. Only one that was added later may be missing: a default could give a wrong model."""
    for name, spec in group.declared().items():
        if name not in values and spec.earlier is MISSING:
            raise KeyError(name)
    if unknown := values.keys() - group.declared().keys():
        raise InputError(f"{path} has the unknown key {min(unknown)}", "upgrade s2s, or restore the file from a copy")
    try:
        return group.restore(values)
    except InputError as error:
        raise ValueError(error.problem) from None


def read_description(folder: Path) -> Description:
    if sockeye.is_sockeye_folder(folder) and not is_s2s_folder(folder):
        return sockeye.read_description(folder)
    path = folder / CONFIG
    problem = f"it has no {CONFIG}" if folder.is_dir() else "there is no such folder"
    require(path.exists(), f"{folder} is not a model folder ({problem})", "name the --output of a training run")
    config = read_yaml(path)
    require(config.get("format") == FORMAT, f"{path} is not the config of an s2s model", "restore it from a copy")
    calibration = report = None
    try:
        version = COUNT.convert(config["version"])
        require(version <= VERSION, f"{folder} has format version {version}, from a later s2s", "upgrade s2s")
        family = family_named(config["architecture"].get("family"))
        model = _restore_section(path, family.config, config["architecture"])
        text = _restore_section(path, TextConfig, config["text"])
        several_sentences = number(0, 1).convert(config["lengths"].pop("several_sentences", 0))
        profile = Profile.from_plain(config["profile"]) if "profile" in config else None
        lengths = _restore_section(path, LengthConfig, config["lengths"])
        factors = integer().convert(config["source_factors"])
        columns = restored_columns(config)
        vector_size = integer().convert(config.get("vector_size", 0))
        if stored := config.get("calibration"):
            scale, outside_logit = POSITIVE.convert(stored["scale"]), number().convert(stored["rival"])
            margin = number(0).convert(stored.get("beam_margin", 0))
            calibration = Calibration(scale, outside_logit, model.writes_labels, margin)
        if stored := config.get("report"):
            report = Report(list(map(str, stored["lines"])), number(0).convert(stored["schedule_share"]))
            report = report._replace(data=str(stored.get("data", "")), rows=integer().convert(stored.get("rows", 0)))
            report = report._replace(s2s_version=str(stored.get("s2s_version", "")))
    except (KeyError, ValueError, TypeError, AttributeError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is damaged ({problem})", "restore it from a copy") from None
    codec = Codec.load(folder, text, factors, columns, vector_size, model.writes_labels)
    profile = profile or guessed_profile(codec, model, lengths, several_sentences)
    return Description(model, lengths, codec, profile, calibration, _read_known_words(folder / KNOWN_WORDS), report)


def read_weights(path: Path) -> dict[str, Tensor]:
    """Reads an s2s or Sockeye parameter file, detected by its content. The weights keep their stored names."""
    weights = read_params(path)
    if weights is None:
        weights = read_tensors(path)[0]
    for name, weight in weights.items():
        if weight.dtype == torch.uint8 and weight.dim() == 1:  # packed counts
            continue
        if not (weight.is_floating_point() and weight.numel() and torch.stack(weight.aminmax()).isfinite().all()):
            raise DamagedFileError(path, f"{name} does not hold finite numbers")
    return weights


def read_named_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Returns the arrays by stored name and, for an s2s file, a map from Sockeye's names to the stored ones.

    `path` is a parameter file or a model folder. The map is empty unless the file is inside a model folder.
    """
    file = params_path(path) if path.is_dir() else path
    arrays = {name: weight.float().numpy() for name, weight in read_weights(file).items()}
    if are_sockeye_names(arrays) or not is_model_folder(file.parent):
        return arrays, {}
    config = read_description(file.parent).model
    return arrays, {other: name for name in arrays if (other := sockeye_name(name, config))}


def match_weights(
    network: Network, weights: Mapping[str, Tensor], path: Path, cure: str, grown: Container[str] = ()
) -> tuple[dict[str, Tensor], list[str], list[str]]:
    """Returns the weights under the network's names, the names missing from the file, and the unused ones.

    The `grown` parameters may have more rows than the file's.
    """
    is_sockeye, left = are_sockeye_names(weights), dict(weights)
    if is_sockeye:  # a length task's head affects no search that s2s offers
        left = {name: weight for name, weight in left.items() if not name.startswith("length_ratio_layer_")}
    found, missing = {}, []
    for name, parameter in network.named_parameters():
        stored = (is_sockeye and sockeye_name(name, network.config)) or name
        if stored not in left:
            missing.append(stored)
            continue
        found[name] = left.pop(stored)
        needed = parameter[: len(found[name])] if name in grown and found[name].dim() else parameter
        require(
            found[name].shape == needed.shape,
            f"{path}: {stored} has shape {tuple(found[name].shape)} where the model needs {tuple(parameter.shape)}",
            cure,
        )
    for name, _ in network.named_buffers():
        if name in left:
            found[name] = left.pop(name)
        else:
            missing.append(name)
    return found, missing, list(left)


def in_vocabulary_order(
    weights: Mapping[str, Tensor], sources: Sequence[Vocabulary | None], target: Vocabulary | None
) -> dict[str, Tensor]:
    """Reorders the rows of embeddings and output layers whose vocabulary file has another id order than s2s uses."""
    vocabs = {f"embeddings.factors.{k}": vocab for k, vocab in enumerate(sources[1:])}
    vocabs["embeddings.source"] = sources[0]
    vocabs |= dict.fromkeys(("embeddings.target", "output.weight", "output.bias", "output.scale"), target)
    ordered = dict(weights)
    for name, vocab in vocabs.items():
        if name in weights and vocab and vocab.stored_ids:
            ordered[name] = weights[name][vocab.stored_ids]
    return ordered


def load_model(folder: Path, checkpoint: int | None = None) -> Model:
    """Loads an s2s or Sockeye model for inference, without changing its folder."""
    description, path = read_description(folder), params_path(folder, checkpoint)
    if not path.exists():
        numbers = list(filter(None, saved_checkpoints(folder)))
        cure = f"pick one of the checkpoints {numbers[-10:]}" if numbers else FINISH_THE_RUN
        raise InputError(f"{path} does not exist", cure)
    with torch.device("meta"):  # a config that claims a huge model must not allocate it
        network = description.build()
    cure = "the weights, config and vocabularies must come from one model"
    found, missing, unused = match_weights(network, read_weights(path), path, cure)
    require(not missing, f"{path} lacks {', '.join(missing[:3])}", cure)
    require(not unused, f"{path} holds {', '.join(unused[:3])}, which its config does not call for", cure)
    found = in_vocabulary_order(found, description.codec.source_vocabs, description.codec.target_vocab)
    # The weights are copied, since the file is memory-mapped and could be rewritten in place.
    copies = {name: w.to(torch.float32, copy=True) if w.is_floating_point() else w.clone() for name, w in found.items()}
    network.load_weights(copies, assign=True)
    return Model(description, network.requires_grad_(False))


def copy_model(model: Model, old: Path, new: Path) -> None:
    """Creates an s2s folder with only what translating needs: `model` as its best, and any lexicon from `old`."""
    with new_folder(new) as folder:
        write_description(folder, model.description)
        write_tensors(params_path(folder), model.network.state_dict())
        if (old / LEXICON).is_file():
            write_file(folder / LEXICON, read_whole(old / LEXICON))


def format_metrics(rows: Sequence[MetricsRow]) -> bytes:
    lines = ("\t".join([str(n), *(f"{key}={row[key]}" for key in sorted(row))]) for n, row in enumerate(rows, 1))
    return "".join(line + "\n" for line in lines).encode()


def read_metric(folder: Path, metric: str) -> dict[int, float]:
    """Returns a validation metric's value at each checkpoint, from an s2s or Sockeye `metrics` file."""
    path, values = folder / METRICS, {}
    for line_number, line in enumerate(read_bytes(path, 1 << 28).decode("utf-8", "replace").splitlines(), 1):
        try:
            checkpoint, *cells = line.split() or ["0"]
            row = dict(cell.split("=", 1) for cell in cells)
            if f"{metric}-val" in row and row.get("diverged") != "True":
                values[int(checkpoint)] = float(row[f"{metric}-val"])
        except ValueError:
            raise InputError(f"{path}, line {line_number}: not a line of metrics", "correct or delete it") from None
    return values


def ranked(values: Mapping[int, float], metric: str) -> list[int]:
    """Returns the checkpoints from best to worst. In a tie, the earlier one comes first."""
    sign = -1 if HIGHER_IS_BETTER[metric] else 1
    return sorted(values, key=lambda checkpoint: (sign * values[checkpoint], checkpoint))
