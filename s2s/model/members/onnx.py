"""The ensemble in an ONNX graph. It follows `predictor.py`."""

import itertools
from collections.abc import Sequence

from s2s.backends.onnx_graph import FLOAT, INT, Carried, Symbol
from s2s.config.members import Member, MembersConfig
from s2s.data.vocab import BOS, EOS, PAD
from s2s.model.onnx_decoder import GraphInputs, OnnxDecoder


class GraphMembers(OnnxDecoder):
    """The ensemble's ONNX decoder. Its state is the searching members' states, one after another."""

    def __init__(
        self, inputs: GraphInputs, members: Sequence[tuple[Member, OnnxDecoder]], config: MembersConfig
    ) -> None:
        first = members[0][1]
        super().__init__(inputs, first.vocab_size, first.copies, first.beam_size)
        is_long = inputs.lengths > config.ensemble_attention_reach
        weights = [self.graph.where(is_long, long, usual) for usual, long in zip(*config.weights(), strict=True)]
        weighted = [(weight, *member) for weight, member in zip(weights, members, strict=True)]
        self.searchers = [(weight, decoder) for weight, member, decoder in weighted if member.searches]
        self.rescorers = [(weight, member, decoder) for weight, member, decoder in weighted if not member.searches]
        self.search_weight = self.graph.op("Sum", *(weight for weight, _ in self.searchers))
        self.step_weights = [(weight / self.search_weight).unsqueeze(1) for weight, _ in self.searchers]
        self.starts = [decoder.first_state() for _, decoder in self.searchers]

    def first_state(self) -> list[Symbol]:
        return list(itertools.chain(*self.starts))

    def step(self, tokens: Symbol, state: Sequence[Symbol], owners: Symbol) -> tuple[Symbol, Symbol, list[Symbol]]:
        parts, logprobs, attention, next_state = iter(state), [], [], []
        for (_, decoder), weight, start in zip(self.searchers, self.step_weights, self.starts, strict=True):
            step = decoder.step(tokens, [next(parts) for _ in start], owners)
            weight = weight.take(owners)
            logprobs.append(step[0] * weight)
            attention.append(step[1] * weight)
            next_state += step[2]
        return self.graph.op("Sum", *logprobs), self.graph.op("Sum", *attention), next_state

    def _score(self, decoder: OnnxDecoder, target: Symbol, owners: Symbol) -> Symbol:
        """Teacher-forces padded targets (N, T), and returns their total log-probabilities (N,)."""
        graph = self.graph

        def step(number: Symbol, carried: list[Symbol]) -> tuple[Symbol, list[Symbol]]:
            total, last, *state = carried
            logprobs, _, state = decoder.step(last, state, owners)
            tokens = target.op("Gather", number, axis=1)
            gold = logprobs.op("GatherElements", tokens.unsqueeze(1), axis=1).op("Squeeze", [1])
            keep_going = ((tokens > PAD) & ~tokens.equals(EOS)).any(0)
            return keep_going, [total + graph.where(tokens > PAD, gold, 0.0), tokens, *state]

        zeros = owners * 0
        start = [Carried(zeros.to(FLOAT), FLOAT, 1), Carried(zeros + BOS, INT, 1)]
        start += [Carried(part.take(owners), FLOAT, 2) for part in decoder.first_state()]
        return graph.loop(step, target.size(1), start)[0]

    def rescored(self, outputs: Symbol, searched: Symbol, owners: Symbol) -> Symbol | None:
        if not self.rescorers:
            return None
        lengths, widened = (outputs > PAD).to(INT).sum(1), outputs.op("Pad", [0, 0, 0, 1])
        flipped = widened.op("ReverseSequence", lengths.op("Max", 1), batch_axis=0, time_axis=1)
        is_end = self.graph.arange(widened.size(1)).equals(lengths.unsqueeze(1))
        total = searched * self.search_weight.take(owners)
        for weight, member, decoder in self.rescorers:
            target = self.graph.where(is_end, EOS, flipped if member.backward else widened)
            total = total + self._score(decoder, target, owners) * weight.take(owners)
        return total
