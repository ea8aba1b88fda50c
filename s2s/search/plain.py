"""The reference search, which faster ones must match. A sentence's result does not depend on the rest of its batch."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from s2s.config.search import SearchConfig
from s2s.data.vocab import BOS, EOS, PAD
from s2s.model.ensemble import Ensemble
from s2s.search.allowed import forbid_unlisted, nodes_after
from s2s.search.beam import Beam, Choice, choose_cheapest
from s2s.search.guided import Guide
from s2s.search.penalties import final_cost
from s2s.search.task import Poll, SearchResult, Task, never_cancel, shortlists_of, traced_back, tree_of


class PlainSearch:
    def __init__(self, ensemble: Ensemble, tasks: Sequence[Task], config: SearchConfig, with_attention: bool) -> None:
        self.ensemble = ensemble
        self.tasks = tasks
        self.config = config
        self.with_attention = with_attention
        self.limits = np.array([task.limit for task in tasks])
        self.expected = np.array([task.expected_length for task in tasks], np.float32)
        self.guides = [Guide(config, task.rules) if task.rules else None for task in tasks]
        # For each task, by step: the tokens and their parents, and the attention (W, S).
        self.choices: list[list[tuple[list[int], list[int]]]] = [[] for _ in tasks]
        self.attention: list[list[np.ndarray]] = [[] for _ in tasks]
        self.lists, self.blank_columns = shortlists_of(ensemble, tasks)
        self.tree = tree_of(tasks)

    def run(self, poll: Poll = never_cancel) -> list[list[SearchResult]]:
        """Returns each task's best hypotheses, lowest cost first."""
        predictor, lists = self.ensemble.predictor(self.config.cost), self.lists
        sources = self.ensemble.batches([task.source for task in self.tasks], lists)
        state = predictor.start(sources, None if lists is None else self._tensor(lists))
        beam = Beam.start(len(self.tasks))
        results: list[list[SearchResult]] = [[] for _ in self.tasks]
        for step in range(1, self.limits.max() + 1):
            poll()
            live = self._tensor(np.flatnonzero(~beam.done)) if beam.done.any() else None
            logprobs, attention, state = predictor.step(state, self._tensor(beam.tokens.ravel()), live)
            self._forbid(beam, logprobs, step)
            choice = self._choose(beam, logprobs, step)
            self._record(beam, choice, attention.cpu().numpy() if self.with_attention else None)
            rows = choice.parents + beam.done.shape[1] * np.arange(len(beam.done))[:, None]
            beam = self._advance(beam, choice, step)
            ended = self._ended(beam, step)
            for row in np.flatnonzero(ended):
                results[beam.sentences[row]] = self._collect(beam, int(row))
            if ended.all():
                break
            kept = np.flatnonzero(~ended) if ended.any() else None
            if kept is not None:
                beam, rows = beam.select(kept), rows[kept]
            if kept is not None or self.config.beam_size > 1:
                state = state.reorder(self._tensor(rows.ravel()), None if kept is None else self._tensor(kept))
        return results

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.ensemble.device)

    def _forbid(self, beam: Beam, logprobs: Tensor, step: int) -> None:
        """Masks out padding, the start marker, and any token that would leave the output empty, blank or unlisted."""
        logprobs[:, PAD] = logprobs[:, BOS] = -math.inf
        blanks = self.blank_columns
        if step == 1:
            if self.config.beam_size == 1:  # in a wider beam, an empty output wastes a slot instead, as in Sockeye
                logprobs[:, EOS] = -math.inf
            if blanks and self.limits.min() == 1:
                logprobs[np.flatnonzero(self.limits == 1)[:, None], blanks] = -math.inf
        elif step == 2 and blanks:
            only_space = np.flatnonzero(np.isin(beam.tokens[~beam.done], self.ensemble.blank_tokens))
            logprobs[only_space[:, None], [*blanks, EOS]] = -math.inf
        if self.tree:
            on_host = logprobs.cpu()
            forbid_unlisted(self.tree, beam.nodes[~beam.done], beam.owners(), step - 1, on_host.numpy())
            logprobs.copy_(on_host)

    def _choose(self, beam: Beam, logprobs: Tensor, step: int) -> Choice:
        count = min(self.config.beam_size, logprobs.shape[1])
        best, ids = (part.cpu().numpy() for part in self.ensemble.backend.top(logprobs, count))
        size = len(self.ensemble.codec.target_vocab)
        columns = None  # with shortlists, the token id of each column, for each sentence
        if self.lists is not None:
            copied = size + np.arange(logprobs.shape[1] - self.lists.shape[1])
            columns = np.concatenate([self.lists, np.tile(copied, (len(self.lists), 1))], 1)
            ids = np.maximum(columns[beam.owners()[:, None], ids], PAD)
        choice = choose_cheapest(beam, best, ids, self.config.beam_size)
        if not any(self.guides):
            return choice
        spare = self.config.beam_size - choice.costs.shape[1]  # a tiny vocabulary may not fill the beam at once
        parents, tokens = (np.pad(part, ((0, 0), (0, spare))) for part in choice[:2])
        costs = np.pad(choice.costs, ((0, 0), (0, spare)), constant_values=np.inf)
        values, rows = logprobs.cpu().numpy(), beam.live_rows()
        if columns is not None:  # the shortlists' padding, -1, goes to a spare last column
            listed = values
            values = np.full((len(listed), size + len(copied) + 1), -np.inf, np.float32)
            np.put_along_axis(values, columns[beam.owners()], listed, 1)
            values = values[:, :-1]
        for row, sentence in enumerate(beam.sentences):
            if guide := self.guides[sentence]:
                # Drop the copy columns past this source's length, or sampling would depend on the rest of the batch.
                trimmed = values[:, : size + self.ensemble.copied_positions(self.tasks[sentence].source)]
                by_slot = [None if done else trimmed[k] for k, done in zip(rows[row], beam.done[row], strict=True)]
                parents[row], tokens[row], costs[row] = 0, PAD, np.inf
                for slot, chosen in enumerate(guide.choose(beam.costs[row], by_slot, step, self.limits[sentence])):
                    parents[row, slot], tokens[row, slot], costs[row, slot] = chosen
        return Choice(parents, tokens, costs)

    def _advance(self, beam: Beam, choice: Choice, step: int) -> Beam:
        parents = np.arange(len(beam.done))[:, None], choice.parents
        was_done, ending = beam.done[parents], choice.tokens == EOS
        nll, costs = np.where(was_done, beam.nll[parents], choice.costs), choice.costs
        if ending.any():
            # From here on, the length-normalised cost competes with the raw costs of live hypotheses.
            expected = self.expected[beam.sentences, None]
            normalized = final_cost(costs, step - 1, expected, self.config.cost) if step > 1 else np.inf
            costs = np.where(ending, normalized, costs).astype(np.float32)
        done = was_done | ending
        if self.config.beam_margin:  # a hypothesis that meets a constraint is meant to be unlikely
            likeliest = np.where(np.isfinite(costs), nll, np.inf).min(1, keepdims=True)
            is_free = np.array([[self.guides[sentence] is None] for sentence in beam.sentences])
            costs = np.where(is_free & (nll > likeliest + self.config.beam_margin), np.float32(np.inf), costs)
        if self.config.beam_prune:
            best = np.where(done, costs, np.inf).min(1, keepdims=True)
            costs = np.where(costs > best + self.config.beam_prune, np.float32(np.inf), costs)
        done, nodes = done | ~np.isfinite(costs), beam.nodes[parents]
        if self.tree:
            owners = beam.sentences[np.nonzero(~done)[0]]
            nodes[~done] = nodes_after(self.tree, nodes[~done], owners, step - 1, choice.tokens[~done])
        return Beam(beam.sentences, nll, costs, done, choice.tokens, nodes)

    def _ended(self, beam: Beam, step: int) -> np.ndarray:
        ended = beam.done.all(1) | (self.limits[beam.sentences] <= step)
        if self.config.beam_search_stop == "first":
            ended |= (beam.done & np.isfinite(beam.costs)).any(1)
        return ended

    def _record(self, beam: Beam, choice: Choice, attention: np.ndarray | None) -> None:
        sentences = beam.sentences.tolist()
        for sentence, tokens, parents in zip(sentences, choice.tokens.tolist(), choice.parents.tolist(), strict=True):
            self.choices[sentence].append((tokens, parents))
        if attention is None:
            return
        with_eos = self.ensemble.lengths[0].source_with_eos
        for sentence, weights in zip(sentences, attention.reshape(*beam.done.shape, -1), strict=True):
            self.attention[sentence].append(weights[:, : len(self.tasks[sentence].source.tokens) + with_eos])

    def _collect(self, beam: Beam, row: int) -> list[SearchResult]:
        sentence = beam.sentences[row]
        costs, states = beam.costs[row].copy(), None
        if guide := self.guides[sentence]:
            states = [candidate.state for candidate in guide.slots]
            for slot, state in enumerate(states):
                if not guide.may_end(state):
                    costs[slot] = np.inf
        attention = self.attention[sentence] if self.with_attention else None
        limit, count = self.tasks[sentence].limit, self.config.nbest_size
        return traced_back(costs, beam.nll[row], self.choices[sentence], limit, count, attention, states)
