"""The options that all model families share: architecture, dropout, initialisation and lengths."""

from dataclasses import dataclass
from typing import Any, ClassVar

from s2s.config.kinds import COUNT, FRACTION, SWITCH, TEXT, choice, integer, number, pair
from s2s.config.options import Options, option


@dataclass(frozen=True)
class Architecture(Options):
    """Model.

    Each family adds its own options, and overrides the properties that differ for it.
    """

    suits_any_length: ClassVar[bool] = False  # the model generalises to sources longer than those of training
    is_counted: ClassVar[bool] = False  # the model is fitted by `Network.count`, not by gradient descent
    usual_length_penalty: ClassVar[float] = 1.0  # the default of --length-penalty-alpha

    family: str = option("recurrent", TEXT, "the model family", earlier="recurrent")
    copy: bool = option(False, SWITCH, "copy source tokens, even out-of-vocabulary ones", earlier=False)

    @property
    def writes_labels(self) -> bool:
        """Returns whether the model gives each source token a label, instead of writing target tokens freely."""
        return False

    @property
    def has_pointer(self) -> bool:
        """Returns whether the model copies by copy ids. One that writes labels has a label for copying instead."""
        return self.copy and not self.writes_labels

    @property
    def width(self) -> int:
        """Returns a typical layer's size, which decides whether lower precision or splitting a batch pays off."""
        return 1

    @property
    def shares_vocabulary(self) -> bool:
        return False

    @property
    def has_fixed_positions(self) -> bool:
        """Returns whether the model cannot read a source that is longer than the limit in training."""
        return False

    @property
    def marks_end_of_vectors(self) -> bool:
        return False

    def check_training(self, dropout: "DropoutConfig", reads_arrays: bool) -> None:
        """Raises if this architecture cannot be trained with these options."""

    @classmethod
    def effective(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Normalises option values for comparison: those that have no effect become None."""
        return values


@dataclass(frozen=True)
class DropoutConfig(Options):
    """Dropout."""

    embed_dropout: tuple[float, float] = option((0.0, 0.0), pair(FRACTION), "on embeddings, source:target")
    rnn_dropout_inputs: tuple[float, float] = option(
        (0.0, 0.0), pair(FRACTION), "on a cell's input, one mask per sentence, encoder:decoder"
    )
    rnn_dropout_states: tuple[float, float] = option(
        (0.0, 0.0), pair(FRACTION), "on a cell's state, one mask per sentence, encoder:decoder"
    )
    rnn_dropout_recurrent: tuple[float, float] = option(
        (0.0, 0.0), pair(FRACTION), "on the candidate of a plain lstm, encoder:decoder"
    )
    rnn_decoder_hidden_dropout: float = option(0.2, FRACTION, "on the decoder's output joined with the context")
    word_dropout: tuple[float, float] = option((0.0, 0.0), pair(FRACTION), "on whole embeddings, source:target")
    encoder_output_dropout: float = option(0.0, FRACTION, "on the encoder's output")
    output_dropout: float = option(0.0, FRACTION, "on the softmax layer's input")
    copy_unknown_rate: float = option(
        0.2, number(0, 1), "with --copy, the share of pairs in which some copied tokens are made unknown", earlier=0.2
    )


@dataclass(frozen=True)
class InitConfig(Options):
    """Initial weights."""

    weight_init: str = option("xavier", choice("xavier", "uniform"), "how matrices are initialised")
    weight_init_scale: float = option(3.0, number(0, 1e6, above=True), "Xavier's magnitude, or the uniform bound")
    weight_init_xavier_factor_type: str = option(
        "avg", choice("in", "out", "avg"), "scale by fan-in, fan-out or their mean"
    )
    weight_init_xavier_rand_type: str = option("uniform", choice("uniform", "gaussian"), "Xavier's distribution")
    embed_weight_init: str = option("default", choice("default", "normal"), "like other matrices, or Gaussian")
    rnn_h2h_init: str = option(
        "orthogonal", choice("orthogonal", "orthogonal_stacked", "default"), "how recurrent matrices are initialised"
    )
    rnn_forget_bias: float = option(0.0, number(-1e6, 1e6), "initial bias of an LSTM's forget gate")


@dataclass(frozen=True)
class LengthConfig(Options):
    """Length limits and statistics. A model stores these, and they are not flags."""

    source_with_eos: bool = option(True, SWITCH, "whether the source ends in an end marker")
    max_input_tokens: int = option(99, COUNT, "longer inputs are translated in pieces")
    source_positions: int = option(100, COUNT, "positions that location attention can address")
    length_ratio_mean: float = option(1.0, number(0, 1e6), "target length over source length, markers included")
    length_ratio_std: float = option(0.0, number(0, 1e6), "the standard deviation of that ratio")
    length_ratio_max: float = option(0.0, number(0), "the largest such ratio; 0 if unknown", earlier=0.0)
    longest_target: int = option(0, integer(0), "in tokens, with the end marker; 0 if unknown", earlier=0)
