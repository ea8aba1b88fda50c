"""The architecture of the edit transducer."""

from dataclasses import dataclass

from s2s.config.kinds import integer
from s2s.config.model import Architecture, DropoutConfig
from s2s.config.options import option, require

_SIZE = integer(1, 2**14)


@dataclass(frozen=True)
class TransducerConfig(Architecture):
    """Edit transducer."""

    suits_any_length = True
    usual_length_penalty = 0.0  # because a transducer cannot end before it has read the whole source

    transducer_num_embed: int = option(64, _SIZE, "embedding size of tokens and tags", earlier=64)
    transducer_num_hidden: int = option(128, _SIZE, "state size of each LSTM and direction", earlier=128)
    transducer_num_layers: int = option(1, integer(1, 16), "bidirectional layers that read the source", earlier=1)
    transducer_num_joint: int = option(128, _SIZE, "size of the layer that joins source and output", earlier=128)

    @property
    def width(self) -> int:
        return self.transducer_num_hidden

    def check_training(self, dropout: DropoutConfig, reads_arrays: bool) -> None:
        require(not reads_arrays, "--family transducer reads text, and --source-root makes it arrays", "drop one")
