"""The architecture of the recurrent encoder-decoder with attention."""

from dataclasses import dataclass
from typing import Any

from s2s.config.cells import CELLS, CellKind
from s2s.config.kinds import COUNT, SWITCH, choice, integer, many, pair
from s2s.config.model import Architecture, DropoutConfig
from s2s.config.options import option, require

ATTENTIONS = ("mlp", "dot", "bilinear", "mhdot", "location", "fixed", "coverage")
COVERAGES = ("count", "fertility", "gru", "tanh", "sigmoid", "relu", "softrelu")
_OTHER_ENCODERS = ("rnn-with-conv-embed", "transformer", "transformer-with-conv-embed", "cnn")
IMAGE_ENCODER = "image-pretrain-cnn"
_SIZE = integer(1, 2**20)


@dataclass(frozen=True)
class RecurrentConfig(Architecture):
    """Recurrent architecture."""

    encoder: str = option(
        "rnn", choice("rnn", IMAGE_ENCODER, refused=_OTHER_ENCODERS), "the image encoder maps each vector separately"
    )
    decoder: str = option("rnn", choice("rnn", refused=("transformer", "cnn")), "decoder family")
    num_layers: tuple[int, int] = option((6, 6), pair(integer(1, 256)), "layers, encoder:decoder")
    num_embed: tuple[int, int] = option((512, 512), pair(_SIZE, unset=512), "embedding size, source:target")
    rnn_cell_type: str = option("lstm", choice(*CELLS), "cell type; ln adds layer norms, lng adds one per gate")
    rnn_num_hidden: int = option(1024, _SIZE, "state size; each direction of the first encoder layer gets half")
    rnn_projection_size: int = option(
        0, integer(0, 2**20), "project each LSTM's output to this size, which the layers then pass on", earlier=0
    )
    rnn_residual_connections: bool = option(False, SWITCH, "add each upper layer's input to its output")
    rnn_first_residual_layer: int = option(2, integer(2), "lowest layer, from 1, that has a residual connection")
    rnn_encoder_reverse_input: bool = option(False, SWITCH, "read the source backwards")
    rnn_decoder_state_init: str = option(
        "last", choice("zero", "last", "avg"), "the encoder summary that initialises the decoder's state"
    )
    rnn_enc_last_hidden_concat_to_embedding: bool = option(
        False, SWITCH, "append the last encoder output to every target embedding"
    )
    rnn_context_gating: bool = option(False, SWITCH, "blend decoder output and context with a learnt gate")
    rnn_attention_type: str = option("mlp", choice(*ATTENTIONS), "how source positions are scored")
    rnn_attention_num_hidden: int | None = option(
        None, _SIZE, "hidden size of mlp, coverage and dot attention (default: a layer's output size)"
    )
    rnn_attention_use_prev_word: bool = option(False, SWITCH, "put the previous word's embedding in the query")
    rnn_attention_in_upper_layers: bool = option(
        False, SWITCH, "attend after the first decoder layer and give the context to those above"
    )
    rnn_scale_dot_attention: bool = option(False, SWITCH, "scale dot scores by 1/sqrt(attention size)")
    rnn_attention_mhdot_heads: int | None = option(None, COUNT, "heads of mhdot attention")
    rnn_attention_coverage_type: str = option("count", choice(*COVERAGES), "how coverage is updated")
    rnn_attention_coverage_num_hidden: int = option(1, _SIZE, "size of each source position's coverage")
    rnn_attention_coverage_max_fertility: int = option(2, COUNT, "largest fertility of a source word")
    source_factors_num_embed: tuple[int, ...] = option((), many(_SIZE), "embedding size of each appended factor")
    source_factors_combine: str = option(
        "concat", choice("concat", "sum"), "append factor embeddings to the word's, or add them", "-sfc"
    )
    weight_tying: bool = option(False, SWITCH, "share the matrices that --weight-tying-type names")
    weight_tying_type: str = option(
        "trg_softmax", choice("trg_softmax", "src_trg", "src_trg_softmax"), "which matrices are tied"
    )
    output_projection: bool = option(
        False, SWITCH, "map the decoder's output to the embedding size, so that a wider decoder can be tied"
    )
    layer_normalization: bool = option(
        False, SWITCH, "normalise attention and the decoder's initial state and hidden layer (not the cells)"
    )
    weight_normalization: bool = option(False, SWITCH, "give output rows unit length and a learnt scale")
    features_num_embed: int = option(64, _SIZE, "embedding size of the tags in a features column", earlier=64)
    image_encoder_num_hidden: int = option(512, _SIZE, f"output size of the encoder {IMAGE_ENCODER}", earlier=512)
    image_encoder_global_vector: bool = option(
        False, SWITCH, "give the image encoder one more output, made from the mean of the others", earlier=False
    )
    lhuc: tuple[str, ...] = option(
        (),
        many(choice("encoder", "decoder", "state_init", "all")),
        "add a scale to each hidden unit of these parts, and train only those scales",
    )

    def __post_init__(self) -> None:
        hidden, heads = self.rnn_num_hidden, self.rnn_attention_mhdot_heads
        require(hidden % 2 == 0, f"--rnn-num-hidden {hidden}: the bidirectional layer halves it", "give an even size")
        if projection := self.rnn_projection_size:
            require(self.cell_kind.family == "lstm", "--rnn-projection-size is for LSTM cells", "drop it, or use those")
            require(
                projection % 2 == 0 and projection < hidden,
                f"--rnn-projection-size {projection} must be even, and less than --rnn-num-hidden {hidden}",
                "change one",
            )
        require(
            self.rnn_attention_type != "mhdot" or (heads and self.source_size % heads == 0),
            "mhdot attention needs --rnn-attention-mhdot-heads",
            f"give a divisor of the encoder's output size, {self.source_size}",
        )
        require(
            not (self.rnn_context_gating and self.rnn_attention_in_upper_layers),
            "--rnn-context-gating does not combine with --rnn-attention-in-upper-layers",
            "drop one",
        )
        require(
            self.rnn_attention_type != "coverage"
            or self.rnn_attention_coverage_type not in ("count", "fertility")
            or self.rnn_attention_coverage_num_hidden == 1,
            f"{self.rnn_attention_coverage_type} coverage is one number",
            "set --rnn-attention-coverage-num-hidden 1",
        )
        require(
            not self.ties("softmax") or self.num_embed[1] == self.output_size,
            f"--weight-tying of the output layer needs the target's --num-embed ({self.num_embed[1]}) "
            f"to equal {'--rnn-projection-size' if projection else '--rnn-num-hidden'} ({self.layer_size})",
            "change one, or add --output-projection",
        )
        require(
            not self.ties("src") or self.num_embed[0] == self.num_embed[1],
            "--weight-tying of both embeddings needs one size",
            "give --num-embed a single value",
        )

    def check_training(self, dropout: DropoutConfig, reads_arrays: bool) -> None:
        require(
            self.cell_kind.drops_candidates or not any(dropout.rnn_dropout_recurrent),
            "--rnn-dropout-recurrent works with --rnn-cell-type lstm only",
            "use --rnn-dropout-states",
        )
        require(reads_arrays or self.encoder == "rnn", f"--encoder {self.encoder} reads arrays", "give --source-root")
        cure = "give --weight-tying-type trg_softmax"
        require(not (reads_arrays and self.ties("src")), "with --source-root there is no source embedding to tie", cure)

    @classmethod
    def effective(cls, values: dict[str, Any]) -> dict[str, Any]:
        kind, values = values["rnn_attention_type"], dict(values)
        layer_size = values["rnn_projection_size"] or values["rnn_num_hidden"]
        values["rnn_attention_num_hidden"] = values["rnn_attention_num_hidden"] or layer_size
        values["lhuc"] = [part for part in ("encoder", "decoder", "state_init") if {part, "all"} & set(values["lhuc"])]
        unused = [name for name in values if "coverage" in name and kind != "coverage"]
        unused += [] if values["weight_tying"] else ["weight_tying_type"]
        unused += ["source_factors_num_embed"] if values["source_factors_combine"] == "sum" else []
        unused += [name for name in values if name.startswith("image_encoder") and values["encoder"] == "rnn"]
        return values | dict.fromkeys(unused)

    @property
    def width(self) -> int:
        return self.rnn_num_hidden

    @property
    def shares_vocabulary(self) -> bool:
        return self.ties("src")

    @property
    def has_fixed_positions(self) -> bool:
        return self.rnn_attention_type == "location"

    @property
    def marks_end_of_vectors(self) -> bool:
        """Returns whether a source of vectors gets an end marker, whose position the global vector takes."""
        return self.encoder == IMAGE_ENCODER and self.image_encoder_global_vector

    def ties(self, matrix: str) -> bool:
        """Returns whether `matrix`, "src" or "softmax", is tied to the target embedding."""
        return self.weight_tying and matrix in self.weight_tying_type.split("_")

    def has_lhuc(self, part: str) -> bool:
        return part in self.lhuc or "all" in self.lhuc

    def is_residual(self, layer: int) -> bool:
        """Returns whether the layer, counted from 0, has a residual connection."""
        return self.rnn_residual_connections and layer + 1 >= self.rnn_first_residual_layer

    @property
    def cell_kind(self) -> CellKind:
        return CELLS[self.rnn_cell_type]

    @property
    def layer_size(self) -> int:
        """Returns the output size of each recurrent layer, and of the decoder."""
        return self.rnn_projection_size or self.rnn_num_hidden

    @property
    def source_size(self) -> int:
        """Returns the encoder's output size."""
        return self.image_encoder_num_hidden if self.encoder == IMAGE_ENCODER else self.layer_size

    @property
    def reverses_source(self) -> bool:
        return self.rnn_encoder_reverse_input and self.encoder == "rnn"

    @property
    def attention_size(self) -> int:
        return self.rnn_attention_num_hidden or self.layer_size

    @property
    def output_size(self) -> int:
        return self.num_embed[1] if self.output_projection else self.layer_size

    def factor_sizes(self, count: int) -> tuple[int, ...]:
        if self.source_factors_combine == "sum":
            return (self.num_embed[0],) * count
        require(
            len(self.source_factors_num_embed) == count,
            f"--source-factors-num-embed has {len(self.source_factors_num_embed)} sizes for {count} source factors",
            "give one for each file of --source-factors",
        )
        return self.source_factors_num_embed
