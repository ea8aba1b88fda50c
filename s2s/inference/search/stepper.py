"""Takes an ensemble's decoders through the steps of a search."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from s2s.backends.protocols import Map, SearchStep, Shortlisted
from s2s.config.search import SearchConfig
from s2s.inference.ensemble import Ensemble, Source
from s2s.model.decoder import DecoderState, Decoding
from s2s.model.seq2seq import Seq2Seq


class _ByPrimitives:
    """One model. It has a row for every slot of the beam, live or not."""

    def __init__(self, network: Seq2Seq, decoding: Decoding, state: DecoderState) -> None:
        self.network, self.decoding, self.state = network, decoding, state

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.network.device)

    def step(self, tokens: np.ndarray, live: np.ndarray, owners: np.ndarray) -> tuple[Tensor, Tensor]:
        """The live rows' outputs and attention."""
        (word,) = self.decoding.words(self.network.embeddings.embed_target(self._tensor(tokens)[None]))
        self.state, attention = self.decoding.step(word, self.state)
        if len(live) == len(tokens):
            return self.state.output, attention
        rows = self._tensor(live)
        return self.state.output.index_select(0, rows), attention.index_select(0, rows)

    def reorder(self, rows: np.ndarray, sentences: np.ndarray | None) -> None:
        self.state = self.state.reorder(self._tensor(rows))
        if sentences is not None:
            self.decoding.keep(self._tensor(sentences))


class _AtOnce:
    """The same on a backend that takes a whole step in one call, which only the live rows go through."""

    def __init__(self, whole_step: SearchStep, sentences: int) -> None:
        self.whole_step, self.rows = whole_step, np.arange(sentences)  # each slot's row in the last step

    def step(self, tokens: np.ndarray, live: np.ndarray, owners: np.ndarray) -> tuple[Tensor, Tensor]:
        parents = self.rows[live]
        self.rows[live] = np.arange(len(live))
        return self.whole_step(tokens[live], parents, owners)

    def reorder(self, rows: np.ndarray, sentences: np.ndarray | None) -> None:
        self.rows = self.rows[rows]


def _owned_by(layer: Shortlisted, owners: Tensor) -> Map:
    return lambda x: layer(x, owners)


class Stepper:
    """An ensemble at work on a batch of sources, each with a shortlist if there are `lists` (B, L)."""

    def __init__(
        self, ensemble: Ensemble, sources: Sequence[Source], config: SearchConfig, lists: np.ndarray | None = None
    ) -> None:
        self.ensemble, self.config, beam_size = ensemble, config.cost, config.beam_size
        self.shortlisted = [
            ensemble.backend.loop_shortlists(*weights, self._tensor(lists))
            for weights in ensemble.output_weights
            if lists is not None
        ]
        self.members: list[_ByPrimitives | _AtOnce] = []
        self.lengths: list[np.ndarray] = []
        for index, (model, whole) in enumerate(zip(ensemble.models, ensemble.decoders, strict=True)):
            network, (ids, lengths) = model.network, ensemble.padded(sources, index)
            given = ensemble.backend, ids.to(ensemble.device), lengths.to(ensemble.device)
            if whole:
                step = whole.search_step(network.sources(*given), network.embeddings.target, len(sources) * beam_size)
            self.members.append(
                _AtOnce(step, len(sources)) if whole else _ByPrimitives(network, *network.start(*given))
            )
            self.lengths.append(lengths.numpy())

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.ensemble.device)

    def step(
        self, tokens: np.ndarray, live: np.ndarray, owners: np.ndarray, with_attention: bool
    ) -> tuple[Tensor, np.ndarray | None]:
        """From each row's last token (N,): log-probabilities for the `live` rows, and attention (N, S).

        `owners` holds each live row's sentence.
        """
        outputs, weights = zip(*(member.step(tokens, live, owners) for member in self.members), strict=True)
        layers = [_owned_by(layer, self._tensor(owners)) for layer in self.shortlisted]
        logprobs = self.ensemble.logprobs(outputs, self.config, layers)
        if not with_attention:
            return logprobs, None
        mean = self.ensemble.attention(weights, self._tensor(self.lengths[0][owners])).cpu().numpy()
        attention = np.zeros((len(tokens), mean.shape[1]), mean.dtype)
        attention[live] = mean
        return logprobs, attention

    def reorder(self, rows: np.ndarray, sentences: np.ndarray | None) -> None:
        """Go on from these rows; they belong to these sentences, or to all."""
        for member in self.members:
            member.reorder(rows, sentences)
