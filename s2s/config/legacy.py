"""Sockeye 1 flags that mean nothing in s2s: accepted and ignored, or refused."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Legacy:
    """`ignored` maps a flag to Sockeye's default, as typed. `refused` maps a flag to the feature that s2s lacks."""

    ignored: dict[str, Any] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)


def is_default(value: Any, default: Any) -> bool:
    """Compares as Sockeye would: `512` equals `512:512` and `[512, 512]`, and `1` equals `1.0`."""

    def parts(item: Any) -> list[float | str]:
        words = (
            item if isinstance(item, list | tuple) else [] if item is None else str(item).replace(" ", ":").split(":")
        )
        found: list[float | str] = []
        for word in map(str, words):
            try:
                found.append(float(word))
            except ValueError:
                found.append(word.lower())
        return found

    given, usual = parts(value), parts(default)
    return given == usual or (len(given) == 1 and set(usual) == set(given))


_LOCKING = {"disable_device_locking": False, "lock_dir": "/tmp"}
_BUCKETS = {"no_bucketing": False, "bucket_width": "10"}
_IMAGE_CNN = {
    "source_image_size": [3, 224, 224],
    "image_encoder_model_path": None,
    "image_encoder_model_epoch": "0",
    "image_encoder_layer": "stage4_unit3_conv3",
}
_IMAGE_FILES = {"extract_image_features": "extracting features from images"}

TRAIN = Legacy(
    ignored={
        **_LOCKING,
        **_BUCKETS,
        "monitor_pattern": None,
        "monitor_stat_func": "mx_default",
        "conv_embed_output_dim": None,
        "conv_embed_max_filter_width": "8",
        "conv_embed_num_filters": "200:200:250:250:300:300:300:300",
        "conv_embed_pool_stride": "5",
        "conv_embed_num_highway_layers": "4",
        "conv_embed_add_positional_encodings": False,
        "conv_embed_dropout": "0.0",
        "cnn_kernel_width": "3:3",
        "cnn_num_hidden": "512",
        "cnn_activation_type": "glu",
        "cnn_positional_embedding_type": "learned",
        "cnn_project_qkv": False,
        "cnn_hidden_dropout": "0.2",
        "transformer_model_size": "512:512",
        "transformer_attention_heads": "8:8",
        "transformer_feed_forward_num_hidden": "2048:2048",
        "transformer_activation_type": "relu",
        "transformer_positional_embedding_type": "fixed",
        "transformer_preprocess": "n:n",
        "transformer_postprocess": "dr:dr",
        "transformer_dropout_attention": "0.1",
        "transformer_dropout_act": "0.1",
        "transformer_dropout_prepost": "0.1",
        "length_task": None,
        "length_task_weight": "1.0",
        "length_task_layers": "1",
        **_IMAGE_CNN,
        "image_encoder_conv_map_size": "49",
        "image_positional_embedding_type": "none",
        "load_all_features_to_memory": False,
        "kvstore": "device",
        "gradient_compression_type": None,
        "gradient_compression_threshold": "0.5",
        "decode_and_evaluate_use_cpu": False,
        "decode_and_evaluate_device_id": None,
        "stop_training_on_decoder_failure": False,
    },
    refused={
        "attention_based_copying": "pointer tokens",
        "decoder_only": "training the decoder alone",
        **_IMAGE_FILES,
    },
)
TRANSLATE = Legacy(ignored={**_LOCKING, **_IMAGE_CNN, "skip_topk": False}, refused=_IMAGE_FILES)
SCORE = Legacy(
    ignored={
        **_LOCKING,
        "source_vocab": None,
        "target_vocab": None,
        "source_factor_vocabs": [],
        "shared_vocab": False,
        "num_words": "0:0",
        "word_min_count": "1:1",
        "pad_vocab_to_multiple_of": None,
        "batch_type": "word",
        **_IMAGE_CNN,
        "max_output_length": None,
    },
    refused=_IMAGE_FILES,
)
PREPARE_DATA = Legacy(ignored={**_BUCKETS, "num_samples_per_shard": "1000000", "min_num_shards": "1"})
