"""Chooses one sentence's next hypotheses under sampling, constraints or avoided phrases."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from s2s.config.search import SearchConfig
from s2s.data.vocab import EOS, PAD
from s2s.search.constraints import MatchState, Phrases


class Rules(NamedTuple):
    """What one piece of a line is searched under. Constraints that earlier pieces left unmet fall to the last."""

    phrases: Phrases
    seed: Sequence[int]  # makes its draws, whatever its batch
    is_last: bool
    start: MatchState = MatchState()


class _Offer(NamedTuple):
    cost: float
    parent: int
    token: int
    state: MatchState
    forced: bool = False  # made for the sake of a constraint


def _descending(values: np.ndarray) -> Iterator[int]:
    """Indices of the finite values. Usually the first few are enough, so the rest are sorted only on demand."""
    seen = set[int]()
    for count in (1, 32, len(values)):
        if count == 1:
            largest = values.argmax(0, keepdims=True)
        elif count < len(values):
            largest = np.argpartition(-values, count - 1)[:count]
        else:
            largest = np.arange(len(values))
        for k in largest[np.argsort(-values[largest], kind="stable")].tolist():
            if k not in seen and values[k] > -math.inf:
                seen.add(k)
                yield k


def _gumbel(uniform: np.ndarray) -> np.ndarray:
    """NumPy's own Gumbel draws, several times faster."""
    return -np.log(-np.log(1 - uniform))


def _likeliest(logprobs: np.ndarray, top_k: int | None, top_p: float | None) -> np.ndarray:
    """The `top_k` likeliest tokens, cut down to the fewest that hold `top_p` of their probability.

    Sorting the values alone is many times faster than sorting their indices.
    """
    ranked = np.sort(logprobs)[::-1][: top_k or None]
    if top_p:
        mass = np.cumsum(np.exp(ranked - ranked[0]))
        ranked = ranked[: np.searchsorted(mass, top_p * mass[-1]) + 1]
    enough = np.flatnonzero(logprobs >= ranked[-1])
    if len(enough) == len(ranked):
        return enough
    above = np.flatnonzero(logprobs > ranked[-1])
    tied = np.flatnonzero(logprobs == ranked[-1])
    return np.concatenate([above, tied[: len(ranked) - len(above)]])


class Guide:
    def __init__(self, config: SearchConfig, rules: Rules) -> None:
        self.config, self.phrases = config, rules.phrases
        self.is_last = rules.is_last
        self.owes = rules.is_last and bool(rules.phrases.required)
        self.rng = np.random.default_rng(rules.seed) if config.sampling else None
        self.slots = [_Offer(0.0, 0, PAD, rules.start)]

    def may_end(self, state: MatchState) -> bool:
        return self.phrases.satisfied(state) if self.is_last else not self.phrases.ends_avoided(state)

    def choose(
        self, costs: np.ndarray, logprobs: Sequence[np.ndarray | None], step: int, limit: int
    ) -> list[tuple[int, int, float]]:
        """Parent, token and cost of each next hypothesis. Only live hypotheses have log-probabilities."""
        self.step, self.limit = step, limit
        size, chains = self.config.beam_size, self.config.sampling or self.config.beam_size == 1
        offers: list[_Offer] = []
        for slot, before in enumerate(self.slots):
            parent, values = before._replace(cost=costs[slot], parent=slot, token=PAD), logprobs[slot]
            if values is None:
                offers += [parent] if math.isfinite(parent.cost) else []
            elif chains:
                offers += filter(None, (self._continue(parent, values) for _ in range(size if step == 1 else 1)))
            else:
                offers += self._extensions(parent, values)
        self.slots = offers if chains else self._share_out(offers)
        return [(offer.parent, offer.token, offer.cost) for offer in self.slots]

    def _extend(self, parent: _Offer, values: np.ndarray, token: int, forced: bool = False) -> _Offer | None:
        if token == EOS:
            state = parent.state if self.step > 1 and self.may_end(parent.state) else None
        else:
            state = self.phrases.after(parent.state, token)
        if state is None or values[token] == -math.inf:
            return None
        if self.step == self.limit and (self.phrases.ends_avoided(state) or self.phrases.ends_tied(state)):
            return None
        return _Offer(parent.cost - values[token], parent.parent, token, state, forced)

    def _forced(self, parent: _Offer, values: np.ndarray) -> list[_Offer]:
        tokens = sorted(self.phrases.useful_tokens(parent.state, values)) if self.owes else []
        return [offer for token in tokens if (offer := self._extend(parent, values, token, forced=True))]

    def _furthest(self, offers: Sequence[_Offer]) -> _Offer:
        return min(offers, key=lambda offer: (-self.phrases.progress(offer.state), offer.cost))

    def _preference(self, values: np.ndarray) -> np.ndarray:
        """Adding Gumbel noise and taking the largest is a draw, among any tokens that turn out to be allowed."""
        if self.rng is None:
            return values
        uniform = self.rng.random(len(values))
        if not (self.config.sample or self.config.top_p):
            return values + _gumbel(uniform)
        if self.step == 1:
            values = values.copy()
            values[EOS] = -np.inf
        drawn = _likeliest(values, self.config.sample, self.config.top_p)
        noisy = values[drawn] + _gumbel(uniform[drawn])
        # The others come after these, likeliest first, in case a phrase rules all of these out.
        preference = np.add(values, noisy.min(initial=np.inf) - 1, dtype=np.float64)
        preference[drawn] = noisy
        return preference

    def _continue(self, parent: _Offer, values: np.ndarray) -> _Offer | None:
        """A chain has no rivals: it runs free, and writes what it still owes when it wants or has to end."""
        ranking = _descending(self._preference(values))
        first = next(ranking, EOS)
        due = parent.forced or first == EOS or self.step > self.limit - self.phrases.steps_needed
        if due and (forced := self._forced(parent, values)):
            return self._furthest(forced)
        offers = (self._extend(parent, values, token, parent.forced) for token in itertools.chain([first], ranking))
        kept = self.phrases.met(parent.state) if due else frozenset()  # one more letter would undo a finished word
        return next((offer for offer in offers if offer and kept <= self.phrases.met(offer.state)), None)

    def _extensions(self, parent: _Offer, values: np.ndarray) -> list[_Offer]:
        forced = self._forced(parent, values)
        taken = {offer.token for offer in forced}
        free = (self._extend(parent, values, token) for token in _descending(values) if token not in taken)
        return [*forced, *itertools.islice(filter(None, free), self.config.beam_size)]

    def _share_out(self, offers: list[_Offer]) -> list[_Offer]:
        """Dynamic beam allocation (Post and Vilar, 2018): each stage of meeting the constraints gets slots in turn.

        The offer that has come furthest always survives, so the constraints are met in time.
        """
        offers.sort(key=lambda offer: offer.cost)
        if not (self.owes and offers):
            return offers[: self.config.beam_size]
        banks: dict[tuple[bool, int, bool], list[_Offer]] = {}
        for offer in offers:
            met = self.phrases.met(offer.state)
            midway = offer.forced and met == self.phrases.met(self.slots[offer.parent].state)
            banks.setdefault((offer.token == PAD, len(met), midway), []).append(offer)
        finished = [offer for offer in offers if offer.token == PAD]
        live = [offer for offer in offers if offer.token != PAD]
        turns = itertools.zip_longest(*(banks[key] for key in sorted(banks, reverse=True)))
        ranked = [finished[0] if finished else self._furthest(live), *live[:1], *itertools.chain.from_iterable(turns)]
        return list(dict.fromkeys(offer for offer in ranked if offer))[: self.config.beam_size]
