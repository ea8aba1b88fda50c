from dataclasses import dataclass

from s2s.config.kinds import COUNT
from s2s.config.model import Architecture
from s2s.config.options import option


@dataclass(frozen=True)
class BagConfig(Architecture):
    """A model without recurrence."""

    bag_size: int = option(16, COUNT, "size of its embeddings")
