"""The networks that are measured: LSTMs with MLP attention and input feeding, under Adam with label smoothing."""

from dataclasses import dataclass, replace

from .data import WORDS

DROPOUT, SMOOTHING, LEARNING_RATE = 0.2, 0.1, 0.003


@dataclass(frozen=True)
class Workload:
    name: str
    layers: int  # in the encoder, and again in the decoder
    size: int  # of states and embeddings
    batch: int  # tokens
    updates: int  # of warm-up, and again of measurement
    deep: bool = False  # layer-normalised cells, and the context as an input of the upper layers

    def work(self, sources_per_target: float) -> float:
        """FLOP for a target token in training: 6 for each weight that it, or its share of the source, meets."""
        square, upper = self.size**2, self.layers - 1
        encoder = 6 * square + upper * 8 * square  # each direction of the first layer has half the units
        decoder = 12 * square + upper * (12 if self.deep else 8) * square
        keys, query, hidden, output = square, square, 2 * square, self.size * (WORDS + 4)
        return 6 * (sources_per_target * (encoder + keys) + decoder + query + hidden + output)


SMALL = Workload("SMALL", layers=2, size=256, batch=2000, updates=10)
LARGE = Workload("LARGE", layers=6, size=512, batch=4000, updates=2)
DEEP = replace(LARGE, name="DEEP", deep=True)
# The models that translate: SMALL after about two epochs, in smaller batches, from which it learns sooner.
LEARNER = replace(SMALL, batch=800, updates=1000)
