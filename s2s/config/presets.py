"""Named sets of training options. Flags and --config files override them.

`small` was tuned on Multi30k, and `char` on the pronunciation data. Neither can know how long a run should be, so the
learning rate falls on plateaus and training stops early. `inflection` always adds many synthetic rows, so a fixed
number of epochs suits it.
"""

from typing import Any

_COMMON = {
    "num_layers": "1:1",
    "rnn_decoder_state_init": "avg",
    "rnn_forget_bias": 1.0,
    "layer_normalization": True,
    "optimizer": "adamw",
    "gradient_clipping_type": "norm",
    "learning_rate_reduce_factor": 0.5,
    "checkpoint_interval": "1e",
    "min_checkpoint_interval": 50,
    "min_updates": 1000,
    "keep_last_params": 4,
}

PRESETS: dict[str, dict[str, Any]] = {
    "small": _COMMON
    | {
        "tokenizer": "bpe",
        "subword_vocab_size": 6000,
        "shared_vocab": True,
        "num_embed": 256,
        "rnn_num_hidden": 320,
        "rnn_attention_num_hidden": 192,
        "weight_tying": True,
        "weight_tying_type": "src_trg_softmax",
        "output_projection": True,
        "weight_init_xavier_factor_type": "in",
        "embed_dropout": 0.35,
        "word_dropout": "0.05:0.1",
        "encoder_output_dropout": 0.1,
        "rnn_decoder_hidden_dropout": 0.3,
        "output_dropout": 0.15,
        "batch_size": 2000,
        "optimizer_params": "beta2:0.98",
        "weight_decay": 0.1,
        "weight_average_decay": 0.998,
        "initial_learning_rate": 0.004,
        "learning_rate_warmup": 200,
        "learning_rate_reduce_num_not_improved": 2,
        "max_num_checkpoint_not_improved": 6,
    },
    "char": _COMMON
    | {
        "tokenizer": "char",
        "num_embed": 64,
        "rnn_num_hidden": 256,
        "rnn_attention_num_hidden": 128,
        "embed_dropout": 0.2,
        "encoder_output_dropout": 0.2,
        "rnn_decoder_hidden_dropout": 0.3,
        "output_dropout": 0.1,
        "batch_size": 400,
        "weight_decay": 0.1,
        "weight_average_decay": 0.995,
        "initial_learning_rate": 0.004,
        "learning_rate_warmup": 100,
        "optimized_metric": "ser",
        "learning_rate_reduce_num_not_improved": 4,
        "max_num_checkpoint_not_improved": 12,
    },
    "inflection": _COMMON
    | {
        "tokenizer": "char",
        "usual_columns": "source,target,features",
        "copy": True,
        "hallucinate": 10000,
        "rnn_cell_type": "lnlstm",
        "num_embed": 64,
        "rnn_num_hidden": 128,
        "rnn_attention_num_hidden": 64,
        "embed_dropout": 0.25,
        "encoder_output_dropout": 0.2,
        "rnn_decoder_hidden_dropout": 0.3,
        "copy_unknown_rate": 0.05,
        "batch_size": 300,
        "weight_decay": 0.1,
        "weight_average_decay": 0.995,
        "initial_learning_rate": 0.004,
        "learning_rate_warmup": 100,
        "learning_rate_scheduler_type": "linear",
        "learning_rate_decay_length": "7e",
        "optimized_metric": "ser",
        "decode_and_evaluate": 1000,
    },
}

# The presets are made for adamw. Any other optimiser would put their weight decay into the gradient, where it is far
# too strong, and most need another learning rate.
FOR_OTHER_OPTIMIZERS: dict[str, dict[str, Any]] = {
    "adam": {"weight_decay": 0.0},
    "nadam": {"weight_decay": 0.0},
    "rmsprop": {"weight_decay": 0.0, "initial_learning_rate": 0.01},
    "adagrad": {"weight_decay": 0.0, "initial_learning_rate": 0.1},
    "adadelta": {"weight_decay": 0.0},
    "sgd": {"weight_decay": 0.0, "initial_learning_rate": 0.4, "momentum": 0.9},
    "nag": {"weight_decay": 0.0, "initial_learning_rate": 0.4, "momentum": 0.9},
}
