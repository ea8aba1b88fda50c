"""The presets of the first release, whose training states do not record them.

They are written as their differences from today's. A test holds them to their values, which must never change.
"""

from typing import Any

from s2s.config import presets

_ADDED_LATER = {"min_checkpoint_interval", "min_updates", "weight_init_xavier_factor_type", "optimizer_params"}
_EARLIER_VALUES: dict[str, dict[str, Any]] = {
    "small": {
        "embed_dropout": 0.25,
        "rnn_decoder_hidden_dropout": 0.25,
        "batch_size": 1200,
        "weight_decay": 0.05,
        "initial_learning_rate": 0.003,
    },
    "char": {},
}
PRESETS = {
    name: {key: value for key, value in presets.PRESETS[name].items() if key not in _ADDED_LATER} | earlier
    for name, earlier in _EARLIER_VALUES.items()
}
