"""The models that each fast path supports. All others run one primitive at a time."""

from s2s.config import version1
from s2s.config.model import DropoutConfig, RecurrentConfig
from s2s.config.support import Support
from s2s.config.training import BatchConfig

_DROPOUTS = (
    "embed_dropout",
    "rnn_dropout_inputs",
    "rnn_dropout_states",
    "rnn_dropout_recurrent",
    "rnn_decoder_hidden_dropout",
    "word_dropout",
    "encoder_output_dropout",
    "output_dropout",
    "copy_unknown_rate",
)
_IMAGE_ENCODER = ("image_encoder_num_hidden", "image_encoder_global_vector")
_ARCHITECTURE = (*version1.ARCHITECTURE, "copy", "features_num_embed", "rnn_projection_size", *_IMAGE_ENCODER)

# A backend's `WholeDecoder` runs `Decoder.step` with its own layers, attention and output.
WHOLE_DECODER = Support(
    RecurrentConfig,
    DropoutConfig,
    any_value=(
        # It follows these.
        "num_layers",
        "num_embed",
        "rnn_num_hidden",
        "rnn_projection_size",
        "rnn_residual_connections",
        "rnn_first_residual_layer",
        "rnn_enc_last_hidden_concat_to_embedding",
        "rnn_attention_num_hidden",
        "rnn_attention_use_prev_word",
        "rnn_attention_in_upper_layers",
        "layer_normalization",
        "copy",
        "features_num_embed",
        *_DROPOUTS,
        # The backend's kernels list their cells.
        "rnn_cell_type",
        # These act before or after the decoder's loop.
        "encoder",
        *_IMAGE_ENCODER,
        "rnn_encoder_reverse_input",
        "rnn_decoder_state_init",
        "source_factors_num_embed",
        "source_factors_combine",
        "weight_tying",
        "weight_tying_type",
        "output_projection",
        "weight_normalization",
        # These belong to other kinds of attention.
        "rnn_scale_dot_attention",
        "rnn_attention_mhdot_heads",
        "rnn_attention_coverage_type",
        "rnn_attention_coverage_num_hidden",
        "rnn_attention_coverage_max_fertility",
    ),
    only={
        "decoder": ["rnn"],
        "rnn_attention_type": ["mlp"],
        "rnn_context_gating": [False],
        "lhuc": ["encoder", "state_init"],
    },
)

# A `SearchingDecoder`'s `BeamPool` also takes the place of the target embedding and of the head.
BEAM_POOL = Support(RecurrentConfig, any_value=_ARCHITECTURE, only={})

# CUDA graphs run the model's own code. But they pad its batches, and it may read nothing back from the device.
CUDA_GRAPHS = Support(
    RecurrentConfig,
    DropoutConfig,
    BatchConfig,
    any_value=(
        *_ARCHITECTURE,
        *_DROPOUTS,
        "batch_size",
        "batch_type",
        "update_interval",
        "label_smoothing",
        "copy_generator_weight",
        "loss_normalization_type",
    ),
    only={
        "encoder": ["rnn", "image-pretrain-cnn"],
        "decoder": ["rnn"],
        "rnn_attention_type": ["mlp", "dot", "bilinear", "mhdot", "location", "fixed", "coverage"],
        "loss": ["cross-entropy"],
    },
)
