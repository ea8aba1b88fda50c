"""Takes an ensemble's decoders through the steps of a search."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from s2s.backends.protocols import Map, Shortlisted
from s2s.config.search import CostConfig
from s2s.model.ensemble import Ensemble, Source
from s2s.model.recurrent.decoder import DecoderState, Decoding


def _owned_by(layer: Shortlisted, owners: Tensor) -> Map:
    return lambda x: layer(x, owners)


class Stepper:
    """An ensemble at work on a batch of sources, each with a shortlist if there are `lists` (B, L).

    The decoders have a row for every slot of the beam, live or not.
    """

    def __init__(
        self, ensemble: Ensemble, sources: Sequence[Source], config: CostConfig, lists: np.ndarray | None = None
    ) -> None:
        self.ensemble = ensemble
        self.config = config
        self.shortlisted: list[Shortlisted] = []
        if lists is not None:
            for weights in ensemble.output_weights:
                self.shortlisted.append(ensemble.backend.loop_shortlists(*weights, self._tensor(lists)))
        self.decodings: list[Decoding] = []
        self.states: list[DecoderState] = []
        for index, model in enumerate(ensemble.models):
            ids, lengths = (part.to(ensemble.device) for part in ensemble.padded(sources, index, lists))
            decoding, state = model.network.start(ensemble.backend, ids, lengths)
            self.decodings.append(decoding)
            self.states.append(state)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.ensemble.device)

    def step(
        self, tokens: np.ndarray, live: np.ndarray, owners: np.ndarray, with_attention: bool
    ) -> tuple[Tensor, np.ndarray | None]:
        """From each row's last token (N,): log-probabilities for the `live` rows, and attention (N, S).

        `owners` holds each live row's sentence.
        """
        self.states, readouts, weights = self.ensemble.step(self.decodings, self.states, self._tensor(tokens))
        if len(live) < len(tokens):
            readouts = [readout.select(self._tensor(live)) for readout in readouts]
        layers = [_owned_by(layer, self._tensor(owners)) for layer in self.shortlisted]
        logprobs = self.ensemble.logprobs(readouts, self.config, layers)
        if not with_attention:
            return logprobs, None
        lengths = self.decodings[0].memory.lengths
        lengths = lengths.repeat_interleave(len(tokens) // len(lengths))
        return logprobs, self.ensemble.attention(weights, lengths).cpu().numpy()

    def reorder(self, rows: np.ndarray, sentences: np.ndarray | None) -> None:
        """Go on from these rows; they belong to these sentences, or to all."""
        self.states = [state.reorder(self._tensor(rows)) for state in self.states]
        if sentences is not None:
            for decoding in self.decodings:
                decoding.keep(self._tensor(sentences))
