"""Architectures that between them use every part of the model."""

from s2s.config.cells import CELLS
from s2s.config.recurrent import COVERAGES

DEEP = {"num_layers": "3:3", "rnn_residual_connections": True}
ARCHITECTURES = {
    **{cell: DEEP | {"rnn_cell_type": cell} for cell in CELLS},
    **{f"{cell}-upper": DEEP | {"rnn_cell_type": cell, "rnn_attention_in_upper_layers": True} for cell in CELLS},
    **{
        f"coverage-{kind}{'-norm' * norm}": {
            "rnn_attention_type": "coverage",
            "rnn_attention_coverage_type": kind,
            "rnn_attention_coverage_num_hidden": 1 if kind in ("count", "fertility", "softrelu") else 3,
            "rnn_attention_use_prev_word": norm,
            "layer_normalization": norm,
        }
        for kind in COVERAGES
        for norm in (False, True)
    },
    "mlp-norm": {"layer_normalization": True, "rnn_attention_num_hidden": 5, "rnn_decoder_state_init": "avg"},
    "dot": {"rnn_attention_type": "dot", "rnn_decoder_state_init": "zero"},
    "dot-word": {"rnn_attention_type": "dot", "rnn_attention_use_prev_word": True},
    "dot-scaled": {"rnn_attention_type": "dot", "rnn_attention_num_hidden": 5, "rnn_scale_dot_attention": True},
    "bilinear": {"rnn_attention_type": "bilinear", "rnn_context_gating": True, "rnn_attention_use_prev_word": True},
    "mhdot": {"rnn_attention_type": "mhdot", "rnn_attention_mhdot_heads": 2, "rnn_attention_use_prev_word": True},
    "location": {"rnn_attention_type": "location", "rnn_encoder_reverse_input": True},
    "fixed": {"rnn_attention_type": "fixed", "rnn_enc_last_hidden_concat_to_embedding": True},
    "tied": {
        "num_embed": 8,
        "weight_tying": True,
        "weight_tying_type": "src_trg_softmax",
        "weight_normalization": True,
    },
    "projected": {"weight_tying": True, "output_projection": True},
    "lhuc": DEEP | {"lhuc": "all", "rnn_first_residual_layer": 3, "rnn_encoder_reverse_input": True},
    "factors": {"factors": 2, "source_factors_num_embed": [2, 3]},
    "summed": {"factors": 1, "source_factors_combine": "sum", "weight_tying": True, "weight_tying_type": "src_trg"},
    **{
        f"lstmp-{cell}": DEEP | {"rnn_cell_type": cell, "rnn_projection_size": 4, "lhuc": "all"}
        for cell in ("lstm", "lnlstm", "lnglstm")
    },
    "lstmp-dot": {
        "rnn_projection_size": 6,
        "rnn_attention_type": "dot",
        "rnn_context_gating": True,
        "weight_tying": True,
    },
    "copy": {"copy": True},
    "copy_reversed": {"copy": True, "rnn_encoder_reverse_input": True, "factors": 1, "source_factors_num_embed": [2]},
    "copy_heads": {"copy": True, "rnn_attention_type": "mhdot", "rnn_attention_mhdot_heads": 2},
    "copy_coverage": {"copy": True, "rnn_attention_type": "coverage", "rnn_context_gating": True},
    "tags": {"tags": "XYZ", "features_num_embed": 3, "rnn_attention_type": "dot"},
}

_ALL = {
    "num_layers": (2, 3),
    "rnn_residual_connections": True,
    "rnn_attention_in_upper_layers": True,
    "rnn_attention_use_prev_word": True,
    "rnn_enc_last_hidden_concat_to_embedding": True,
    "rnn_attention_num_hidden": 11,
    "layer_normalization": True,
    "weight_normalization": True,
}
# Those that a backend may run whole.
WHOLE_DECODERS = {
    **{f"{cell}-all": _ALL | {"rnn_cell_type": cell} for cell in CELLS if not cell.startswith("rnn_")},
    "one layer": {"num_layers": 1, "rnn_decoder_state_init": "zero"},
    "stacked": {"num_layers": 3, "rnn_cell_type": "gru"},
    "residual": {"num_layers": 3, "rnn_residual_connections": True, "rnn_decoder_state_init": "avg"},
    "projected": {"weight_tying": True, "weight_tying_type": "trg_softmax", "output_projection": True},
    "copy-all": _ALL | {"copy": True, "tags": "XYZ", "features_num_embed": 3, "rnn_cell_type": "lnlstm"},
    **{
        f"lstmp-{cell}": _ALL | {"rnn_cell_type": cell, "rnn_num_hidden": 18, "rnn_projection_size": 10}
        for cell in ("lstm", "lnlstm", "lnglstm")
    },
    "lstmp-copy": {"rnn_projection_size": 4, "copy": True, "rnn_decoder_state_init": "zero"},
    "copy-projected": {"copy": True, "weight_tying": True, "output_projection": True},
}
RECORDED = {
    **WHOLE_DECODERS,
    **{name: ARCHITECTURES[name] for name in ("tied", "factors", "summed", "copy_reversed")},
    "lhuc encoder": {"lhuc": ["encoder"], "copy": True, "rnn_decoder_state_init": "avg"},
    "transducer": {"family": "transducer", "transducer_num_layers": 1},
    "transducer-all": {"family": "transducer", "transducer_num_layers": 2, "copy": True, "tags": "XYZ"},
}
