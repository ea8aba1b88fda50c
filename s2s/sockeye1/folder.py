"""Reads the `config` and vocabularies of a Sockeye folder into an s2s model description."""

from pathlib import Path
from typing import Any

from s2s.config.data import Columns, TextConfig
from s2s.config.documents import TAG, read_bytes, read_yaml
from s2s.config.kinds import COUNT, SWITCH, integer
from s2s.config.model import LengthConfig
from s2s.config.options import require
from s2s.config.recurrent import RecurrentConfig
from s2s.data.codec import Codec
from s2s.errors import InputError
from s2s.model.description import Description

_FAMILIES = {
    "TransformerConfig": "a Transformer",
    "ConvolutionalEncoderConfig": "a CNN encoder",
    "ConvolutionalDecoderConfig": "a CNN decoder",
    "EmptyEncoderConfig": "--decoder-only",
    "ImageLoadedCnnEncoderConfig": "Sockeye's own image captioning (image-pretrain-cnn)",
}
_SHARED_RNN_KEYS = ("cell_type", "num_hidden", "residual", "first_residual_layer")


def is_sockeye_folder(folder: Path) -> bool:
    return (folder / "config").is_file() and ((folder / "version").exists() or (folder / "vocab.src.0.json").exists())


def _is_enabled(section: dict[str, Any], key: str) -> bool:
    return bool(SWITCH.convert(section.get(key) or False))


def _unsupported(config: dict[str, Any]) -> str | None:
    for part, wanted in (("config_encoder", "RecurrentEncoderConfig"), ("config_decoder", "RecurrentDecoderConfig")):
        if (tag := config[part].get(TAG, wanted)) != wanted:
            return _FAMILIES.get(tag, tag)
    if config["config_encoder"].get("conv_config"):
        return "rnn-with-conv-embed"
    if integer().convert(config.get("num_pointers") or 0):
        return "--attention-based-copying"
    return None


def _architecture(config: dict[str, Any]) -> RecurrentConfig:
    """Converts Sockeye's model config. Keys that older files lack become None, and so get their old defaults."""
    encoder, decoder, source = config["config_encoder"], config["config_decoder"], config["config_embed_source"]
    rnns, attention = (encoder["rnn_config"], decoder["rnn_config"]), decoder["attention_config"]
    coverage = attention.get("config_coverage") or {}
    for key in _SHARED_RNN_KEYS:
        if rnns[0].get(key) != rnns[1].get(key):
            raise ValueError(f"encoder and decoder differ in {key}")
    normalized = {_is_enabled(part, "layer_normalization") for part in (decoder, attention, coverage) if part}
    uses_norm = attention["type"] in ("mlp", "coverage")
    if uses_norm and len(normalized) > 1:
        raise ValueError("decoder and attention differ in layer_normalization")
    lhuc = {"encoder": _is_enabled(rnns[0], "lhuc"), "decoder": _is_enabled(rnns[1], "lhuc")}
    lhuc["state_init"] = _is_enabled(decoder, "state_init_lhuc")
    factor_sizes = [factor["num_embed"] for factor in source.get("factor_configs") or []]
    return RecurrentConfig.restore(
        {
            "num_layers": [rnn["num_layers"] for rnn in rnns],
            "num_embed": [source["num_embed"], config["config_embed_target"]["num_embed"]],
            "rnn_cell_type": rnns[0]["cell_type"],
            "rnn_num_hidden": rnns[0]["num_hidden"],
            "rnn_residual_connections": rnns[0].get("residual"),
            "rnn_first_residual_layer": rnns[0].get("first_residual_layer"),
            "rnn_encoder_reverse_input": encoder.get("reverse_input"),
            "rnn_decoder_state_init": decoder.get("state_init"),
            "rnn_enc_last_hidden_concat_to_embedding": decoder.get("enc_last_hidden_concat_to_embedding"),
            "rnn_context_gating": decoder.get("context_gating"),
            "rnn_attention_type": "dot" if attention["type"] == "dot_scaled" else attention["type"],
            "rnn_attention_num_hidden": attention["num_hidden"],
            "rnn_attention_use_prev_word": attention.get("input_previous_word"),
            "rnn_attention_in_upper_layers": decoder.get("attention_in_upper_layers"),
            "rnn_scale_dot_attention": attention["type"] == "dot_scaled" or attention.get("is_scaled"),
            "rnn_attention_mhdot_heads": attention.get("num_heads"),
            "rnn_attention_coverage_type": coverage.get("type"),
            "rnn_attention_coverage_num_hidden": coverage.get("num_hidden"),
            "rnn_attention_coverage_max_fertility": coverage.get("max_fertility"),
            "source_factors_num_embed": None if source.get("source_factors_combine") == "sum" else factor_sizes,
            "source_factors_combine": source.get("source_factors_combine"),
            "weight_tying": config.get("weight_tying"),
            "weight_tying_type": config.get("weight_tying_type"),
            "layer_normalization": decoder.get("layer_normalization"),
            "weight_normalization": config.get("weight_normalization"),
            "lhuc": [part for part, on in lhuc.items() if on],
        }
    )


def _lengths(config: dict[str, Any]) -> LengthConfig:
    data = config["config_data"]
    statistics, with_eos = data["data_statistics"], _is_enabled(data, "source_with_eos")
    return LengthConfig.restore(
        {
            "source_with_eos": with_eos,
            "max_input_tokens": COUNT.convert(statistics["max_observed_len_source"]) - with_eos,
            "source_positions": config["config_decoder"].get("max_seq_len_source") or data["max_seq_len_source"],
            "length_ratio_mean": statistics["length_ratio_mean"],
            "length_ratio_std": statistics["length_ratio_std"],
        }
    )


def read_description(folder: Path) -> Description:
    path = folder / "config"
    if (folder / "version").exists():
        version = read_bytes(folder / "version", 1000).decode("ascii", "replace").strip()
        require(
            version.startswith("1.18"),
            f"{folder} was made by Sockeye {version}",
            "s2s opens the RNN models of Sockeye 1.18",
        )
    config = read_yaml(path)
    try:
        unsupported = _unsupported(config)
        if not unsupported:
            model, lengths = _architecture(config), _lengths(config)
            factors = config["config_embed_source"].get("factor_configs") or []
            sizes = [config["vocab_source_size"], *(f["vocab_size"] for f in factors), config["vocab_target_size"]]
            sizes = [COUNT.convert(size) for size in sizes]
    except (KeyError, TypeError, ValueError, AttributeError, InputError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is not a whole Sockeye model config ({problem})", "restore it from a copy") from None
    require(
        not unsupported, f"{folder} uses {unsupported}, which s2s does not support", "it runs plain RNN models only"
    )
    codec = Codec.load(folder, TextConfig.restore({"unicode_normalization": "none"}), len(factors), Columns())
    found = [len(vocab) for vocab in (*codec.source_vocabs, codec.target_vocab)]
    require(
        found == sizes, f"the vocab files in {folder} have sizes {found}, but its config says {sizes}", "restore them"
    )
    return Description(model, lengths, codec)
