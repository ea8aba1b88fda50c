"""Maps s2s's parameter names to Sockeye's."""

import re
from collections.abc import Iterable

from s2s.config.cells import CELLS, CellKind
from s2s.config.model import Architecture
from s2s.config.recurrent import RecurrentConfig

_CELLS = {
    r"encoder\.rightward\.": "encoder_birnn_forward_l0_",
    r"encoder\.leftward\.": "encoder_birnn_reverse_l0_",
    r"(encoder|decoder)\.layers\.(\d+)\.": r"\1_rnn_l\2_",
    r"decoder\.attention\.coverage\.cell\.": "cov_gru",
}
_COVERAGE = {
    "fertility": "e2f",
    "source": "e2h",
    "query": "i2h",
    "attention": "a2h",
    "previous": "prev2h",
    "norm": "norm",
}
_MLP = {"key": "e2h", "query": "q2h", "score": "h2s", "covered": "c2h", "norm": "norm"}
_ATTENTION = {
    "mlp": _MLP,
    "coverage": _MLP,
    "dot": {"key": "s2h", "query": "t2h"},
    "mhdot": {"key": "s2h", "query": "t2h"},
    "bilinear": {"key": "s2t"},
    "location": {"location": "loc"},
}
_DECODER = {
    "hidden": "hidden",
    "norm": "hidden_norm",
    "gate": "gate",
    "gated_output": "mapped_rnn_output",
    "gated_context": "mapped_context",
}
_PRODUCTS = {"input": "i2h", "recurrent": "h2h"}
_GATE_NORMS = {"i": "i", "f": "f", "g": "c", "o": "o", "c": "s", "r": "r", "z": "z", "n": "o"}
_LEAVES = {"weight": "weight", "bias": "bias", "lhuc": "lhuc", "gain": "gamma", "offset": "beta", "scale": "wn_scale"}


def _in_cell(name: str, kind: CellKind) -> str:
    match name.split("."):
        case ["norms", block, leaf] if kind.norm == "gate":
            # In the per-gate cells Sockeye's names are swapped: `shift` is the gain.
            return _GATE_NORMS[block] + {"gain": "_shift", "offset": "_scale"}[leaf]
        case ["norms", block, leaf]:
            return (_PRODUCTS | {"c": "c"})[block] + {"gain": "_scale", "offset": "_shift"}[leaf]
        case [product, leaf]:
            return f"{_PRODUCTS[product]}_{_LEAVES[leaf]}"
        case ["lhuc"]:
            return name
    raise KeyError(name)


def _outside_cells(name: str, config: RecurrentConfig) -> str:
    match name.split("."):
        case ["embeddings", "factors", index]:
            return f"source_embed_factor{index}_weight"
        case ["embeddings", "source" | "target" as side]:
            return f"{'source_target' if config.ties('src') else side}_embed_weight"
        case ["output", "projection", "weight"]:
            return "target_output_projection_weight"
        case ["output", leaf]:
            return f"target_output_{_LEAVES[leaf]}"
        case ["decoder", "starts", index, "norm", leaf]:
            return f"decoder_rnn_enc2decinit_{index}_norm_{_LEAVES[leaf]}"
        case ["decoder", "starts", index, "linear", leaf] | ["decoder", "starts", index, leaf]:
            return f"decoder_rnn_enc2decinit_{index}_{_LEAVES[leaf]}"
        case ["decoder", "attention", "coverage", part, leaf]:
            return f"cov_{_COVERAGE[part]}_{_LEAVES[leaf]}"
        case ["decoder", "attention", part, leaf]:
            return f"decoder_rnn_att_{_ATTENTION[config.rnn_attention_type][part]}_{_LEAVES[leaf]}"
        case ["decoder", part, leaf]:
            return f"decoder_rnn_{_DECODER[part]}_{_LEAVES[leaf]}"
    raise KeyError(name)


def sockeye_name(name: str, config: Architecture) -> str | None:
    """Returns Sockeye's name for a parameter, or None if Sockeye has no such parameter."""
    if not isinstance(config, RecurrentConfig):
        return None
    try:
        for pattern, prefix in _CELLS.items():
            if match := re.match(pattern, name):
                kind = CELLS["lnggru"] if prefix == "cov_gru" else config.cell_kind
                return match.expand(prefix) + _in_cell(name[match.end() :], kind)
        return _outside_cells(name, config)
    except KeyError:
        return None


def are_sockeye_names(names: Iterable[str]) -> bool:
    """Returns whether the parameter names are Sockeye's, which never contain a dot. Those of s2s always do."""
    return not any("." in name for name in names)
