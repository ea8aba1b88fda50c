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
    """The settings for searching one piece of a line. The last piece must meet any constraints that are still unmet."""

    phrases: Phrases
    seed: Sequence[int]  # for sampling, so that the samples do not depend on the batch
    is_last: bool
    start: MatchState = MatchState()
    labelled: Sequence[str] = ()  # the source's tokens, if the model gives each of them a label


class _Candidate(NamedTuple):
    cost: float
    parent: int
    token: int
    state: MatchState
    forced: bool = False  # proposed in order to meet a constraint


def _descending(values: np.ndarray) -> Iterator[int]:
    """Yields the indices of the finite values, largest first. It sorts lazily, since a few are usually enough."""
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
    """Turns uniform samples into the Gumbel samples that NumPy would draw, several times faster."""
    return -np.log(-np.log(1 - uniform))


def _likeliest(logprobs: np.ndarray, top_k: int | None, top_p: float | None) -> np.ndarray:
    """Returns the `top_k` likeliest tokens, cut down to the fewest that hold `top_p` of their probability.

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
        self.is_last, self.labelled = rules.is_last, rules.labelled
        self.must_meet_constraints = rules.is_last and bool(rules.phrases.required)
        self.rng = np.random.default_rng(rules.seed) if config.sampling else None
        self.slots = [_Candidate(0.0, 0, PAD, rules.start)]

    def may_end(self, state: MatchState) -> bool:
        return self.phrases.satisfied(state) if self.is_last else not self.phrases.ends_avoided(state)

    def choose(
        self, costs: np.ndarray, logprobs: Sequence[np.ndarray | None], step: int, limit: int
    ) -> list[tuple[int, int, float]]:
        """Returns each next hypothesis's parent, token and cost. `logprobs` is None for slots that are not live."""
        self.step, self.limit = step, limit
        size, independent = self.config.beam_size, self.config.sampling or self.config.beam_size == 1
        candidates: list[_Candidate] = []
        for slot, before in enumerate(self.slots):
            parent, values = before._replace(cost=costs[slot], parent=slot, token=PAD), logprobs[slot]
            if values is None:
                candidates += [parent] if math.isfinite(parent.cost) else []
            elif independent:
                candidates += filter(None, (self._continue(parent, values) for _ in range(size if step == 1 else 1)))
            else:
                candidates += self._extensions(parent, values)
        self.slots = candidates if independent else self._allocate_beam(candidates)
        return [(candidate.parent, candidate.token, candidate.cost) for candidate in self.slots]

    def _extend(self, parent: _Candidate, values: np.ndarray, token: int, forced: bool = False) -> _Candidate | None:
        if token == EOS:
            state = parent.state if self.step > 1 and self.may_end(parent.state) else None
        elif self.labelled:
            state = self.phrases.after_label(parent.state, token, self.labelled[self.step - 1])
        else:
            state = self.phrases.after(parent.state, token)
        if state is None or values[token] == -math.inf:
            return None
        if self.step == self.limit and (self.phrases.ends_avoided(state) or self.phrases.ends_tied(state)):
            return None
        return _Candidate(parent.cost - values[token], parent.parent, token, state, forced)

    def _forced(self, parent: _Candidate, values: np.ndarray) -> list[_Candidate]:
        """Proposes tokens that bring a constraint nearer. Labels are so few at one position that all are tried."""
        if not self.must_meet_constraints:
            return []
        tokens = _descending(values) if self.labelled else sorted(self.phrases.useful_tokens(parent.state, values))
        found = [candidate for token in tokens if (candidate := self._extend(parent, values, token, forced=True))]
        if not self.labelled:
            return found
        reached = self.phrases.progress(parent.state)
        return [candidate for candidate in found if self.phrases.progress(candidate.state) > reached]

    def _furthest(self, candidates: Sequence[_Candidate]) -> _Candidate:
        return min(candidates, key=lambda candidate: (-self.phrases.progress(candidate.state), candidate.cost))

    def _perturbed_scores(self, values: np.ndarray) -> np.ndarray:
        """Adds Gumbel noise when sampling, so that the argmax over any set of allowed tokens is a sample from it."""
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
        # The tokens outside top-k or top-p rank last, likeliest first, in case a phrase rules out all those inside.
        scores = np.add(values, noisy.min(initial=np.inf) - 1, dtype=np.float64)
        scores[drawn] = noisy
        return scores

    def _continue(self, parent: _Candidate, values: np.ndarray) -> _Candidate | None:
        """Extends a greedy or sampled hypothesis. Unmet constraints are forced once it would or must end."""
        ranking = _descending(self._perturbed_scores(values))
        first = next(ranking, EOS)
        due = parent.forced or first == EOS or self.step > self.limit - self.phrases.steps_needed
        if due and (forced := self._forced(parent, values)):
            return self._furthest(forced)
        candidates = (self._extend(parent, values, token, parent.forced) for token in itertools.chain([first], ranking))
        kept = self.phrases.met(parent.state) if due else frozenset()  # one more letter would undo a finished word
        return next((found for found in candidates if found and kept <= self.phrases.met(found.state)), None)

    def _extensions(self, parent: _Candidate, values: np.ndarray) -> list[_Candidate]:
        forced = self._forced(parent, values)
        taken = {candidate.token for candidate in forced}
        free = (self._extend(parent, values, token) for token in _descending(values) if token not in taken)
        return [*forced, *itertools.islice(filter(None, free), self.config.beam_size)]

    def _allocate_beam(self, candidates: list[_Candidate]) -> list[_Candidate]:
        """Fills the beam by dynamic beam allocation (Post and Vilar, 2018), taking from each bank in turn.

        Until one has finished, the candidate with the most progress always survives, so constraints are met in time.
        """
        candidates.sort(key=lambda candidate: candidate.cost)
        if not (self.must_meet_constraints and candidates):
            return candidates[: self.config.beam_size]
        banks: dict[tuple[bool, int, bool], list[_Candidate]] = {}
        for candidate in candidates:
            met = self.phrases.met(candidate.state)
            midway = candidate.forced and met == self.phrases.met(self.slots[candidate.parent].state)
            banks.setdefault((candidate.token == PAD, len(met), midway), []).append(candidate)
        finished = [candidate for candidate in candidates if candidate.token == PAD]
        live = [candidate for candidate in candidates if candidate.token != PAD]
        turns = itertools.zip_longest(*(banks[key] for key in sorted(banks, reverse=True)))
        ranked = [finished[0] if finished else self._furthest(live), *live[:1], *itertools.chain.from_iterable(turns)]
        return list(dict.fromkeys(candidate for candidate in ranked if candidate))[: self.config.beam_size]
