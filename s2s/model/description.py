"""All that a model is, but for its weights."""

from dataclasses import dataclass

from s2s.config.model import LengthConfig, RecurrentConfig
from s2s.data.codec import Codec
from s2s.model.recurrent.network import RecurrentNetwork
from s2s.text.model import TextModel
from s2s.text.profile import Profile


@dataclass(frozen=True)
class Description:
    model: RecurrentConfig
    lengths: LengthConfig
    codec: Codec
    profile: Profile = Profile()

    def build(self) -> RecurrentNetwork:
        """A network with empty weights."""
        source_sizes = [len(vocab) for vocab in self.codec.source_vocabs]
        tag_count = len(self.codec.feature_vocab or ())
        sizes = source_sizes, len(self.codec.target_vocab), self.lengths.source_positions
        return RecurrentNetwork(self.model, *sizes, tag_count, self.codec.vector_size)

    def text_model(self) -> TextModel:
        return self.codec.text_model(self.model.copy, self.profile)

    @property
    def longest_source(self) -> int | None:
        """The most source tokens that the network can take, if there is a limit."""
        if self.model.rnn_attention_type != "location":
            return None
        return self.lengths.source_positions - self.lengths.source_with_eos


@dataclass(frozen=True)
class Model:
    description: Description
    network: RecurrentNetwork
