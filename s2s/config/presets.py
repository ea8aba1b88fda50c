"""Named sets of training options. Flags and --config files win over them."""

from typing import Any

_COMMON = {
    "num_layers": "1:1",
    "rnn_cell_type": "lstm",
    "rnn_forget_bias": 1.0,
    "gradient_clipping_type": "norm",
    "checkpoint_interval": "1e",
    "learning_rate_reduce_factor": 0.5,
    "keep_last_params": 4,
}

PRESETS: dict[str, dict[str, Any]] = {
    "small": _COMMON
    | {
        "tokenizer": "bpe",
        "subword_vocab_size": 6000,
        "shared_vocab": True,
        "weight_tying": True,
        "weight_tying_type": "src_trg_softmax",
        "num_embed": 256,
        "rnn_num_hidden": 256,
        "rnn_decoder_state_init": "avg",
        "layer_normalization": True,
        "embed_dropout": 0.2,
        "rnn_decoder_hidden_dropout": 0.3,
        "batch_size": 1000,
        "initial_learning_rate": 0.003,
        "learning_rate_warmup": 200,
        "learning_rate_reduce_num_not_improved": 1,
        "max_num_checkpoint_not_improved": 5,
    },
    "char": _COMMON
    | {
        "tokenizer": "char",
        "num_embed": 64,
        "rnn_num_hidden": 256,
        "embed_dropout": 0.2,
        "rnn_decoder_hidden_dropout": 0.3,
        "batch_size": 500,
        "initial_learning_rate": 0.003,
        "learning_rate_warmup": 100,
        "optimized_metric": "ser",
        "learning_rate_reduce_num_not_improved": 3,
        "max_num_checkpoint_not_improved": 10,
    },
}
