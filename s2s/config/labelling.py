"""The architectures of the two families that give each source token a label."""

from dataclasses import dataclass

from s2s.config.kinds import integer
from s2s.config.model import Architecture, DropoutConfig
from s2s.config.options import option, require

_SIZE = integer(1, 2**14)


@dataclass(frozen=True)
class _LabellingConfig(Architecture):
    suits_any_length = True
    usual_length_penalty = 0.0  # because every output has one label for each source token

    @property
    def writes_labels(self) -> bool:
        return True

    def check_training(self, dropout: DropoutConfig, reads_arrays: bool) -> None:
        require(not reads_arrays, f"--family {self.family} reads text, and --source-root makes it arrays", "drop one")


@dataclass(frozen=True)
class LabellerConfig(_LabellingConfig):
    """Labeller."""

    labeller_num_embed: int = option(64, _SIZE, "embedding size of tokens and tags", earlier=64)
    labeller_num_hidden: int = option(128, _SIZE, "state size of each LSTM and direction", earlier=128)
    labeller_num_layers: int = option(2, integer(1, 16), "bidirectional layers", earlier=2)

    @property
    def width(self) -> int:
        return self.labeller_num_hidden


@dataclass(frozen=True)
class NgramConfig(_LabellingConfig):
    """Pair n-gram."""

    is_counted = True

    ngram_order: int = option(
        8, integer(1, 16), "how many pairs of a token and its label are counted together", earlier=8
    )
