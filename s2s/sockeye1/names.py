"""Sockeye's name for each of our parameters."""

import re
from collections.abc import Iterable

from s2s.config.cells import CELLS, CellKind
from s2s.config.model import ModelConfig

_CELLS = {
    r"encoder\.rightward\.": "encoder_birnn_forward_l0_",
    r"encoder\.leftward\.": "encoder_birnn_reverse_l0_",
    r"(encoder|decoder)\.layers\.(\d+)\.": r"\1_rnn_l\2_",
    r"decoder\.attention\.coverage\.cell\.": "cov_gru",
}
_COVERAGE = {"fertility": "e2f", "source": "e2h", "query": "i2h", "attention": "a2h", "previous": "prev2h"}
_MLP = {"key": "e2h", "query": "q2h", "score": "h2s", "covered": "c2h"}
_ATTENTION = {
    "mlp": _MLP,
    "coverage": _MLP,
    "dot": {"key": "s2h", "query": "t2h"},
    "mhdot": {"key": "s2h", "query": "t2h"},
    "bilinear": {"key": "s2t"},
    "location": {"location": "loc"},
}
_DECODER = {"norm": "hidden_norm", "gated_output": "mapped_rnn_output", "gated_context": "mapped_context"}
_LEAVES = {"gain": "gamma", "offset": "beta", "scale": "wn_scale"}


def _in_cell(name: str, kind: CellKind) -> str:
    maps = {"input": "i2h", "recurrent": "h2h"}
    match name.split("."):
        case ["norms", block, leaf] if kind.norm == "gate":
            # In the per-gate cells Sockeye's names are crossed: `shift` is the gain.
            return {"g": "c", "c": "s", "n": "o"}.get(block, block) + ("_shift" if leaf == "gain" else "_scale")
        case ["norms", block, leaf]:
            return maps.get(block, block) + ("_scale" if leaf == "gain" else "_shift")
        case [linear, leaf]:
            return f"{maps[linear]}_{leaf}"
    return name


def sockeye_name(name: str, config: ModelConfig) -> str:
    for pattern, prefix in _CELLS.items():
        if match := re.match(pattern, name):
            kind = CELLS["lnggru"] if prefix == "cov_gru" else config.cell_kind
            return match.expand(prefix) + _in_cell(name[match.end() :], kind)
    *path, leaf = name.split(".")
    leaf = _LEAVES.get(leaf, leaf)
    match path:
        case ["embeddings", "factors"]:
            return f"source_embed_factor{leaf}_weight"
        case ["embeddings"]:
            return f"{'source_target' if config.ties('src') else leaf}_embed_weight"
        case ["output", *part]:
            return "_".join(["target_output", *part, leaf])
        case ["decoder", "starts", index, *part]:
            return f"decoder_rnn_enc2decinit_{index}_{'norm_' if part == ['norm'] else ''}{leaf}"
        case ["decoder", "attention", "coverage", part]:
            return f"cov_{_COVERAGE.get(part, part)}_{leaf}"
        case ["decoder", "attention", part]:
            return f"decoder_rnn_att_{_ATTENTION[config.rnn_attention_type].get(part, part)}_{leaf}"
    return f"decoder_rnn_{_DECODER.get(path[-1], path[-1])}_{leaf}"


def are_sockeye_names(names: Iterable[str]) -> bool:
    """Ours all hold a dot, and none of Sockeye's does."""
    return not any("." in name for name in names)
