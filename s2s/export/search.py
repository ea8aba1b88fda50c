"""Builds beam search as one ONNX loop. It follows `search/plain.py`. The decoder sees only live hypotheses."""

import math
from typing import NamedTuple

import numpy as np

from s2s.backends.onnx_graph import BOOL, FLOAT, INT, Carried, Symbol
from s2s.data.vocab import BOS, EOS, PAD
from s2s.inference.translation import TranslationPipeline
from s2s.model.description import REFERENCE_RANK, Calibration
from s2s.model.onnx_decoder import OnnxDecoder
from s2s.search.penalties import length_penalty

_OTHER_STEPS, _FIRST_STEP, _AFTER_LEADING_BLANK = range(3)  # the rows of the table of forbidden tokens


class _Beam(NamedTuple):
    """The N = B * K hypotheses of a batch. An empty slot has an infinite cost."""

    costs: Symbol  # (N,): what hypotheses are ranked by
    nll: Symbol  # (N,)
    finished: Symbol  # (N,): whether each has written the end marker
    tokens: Symbol  # (N,): the last token of each
    history: Symbol  # (N, 1 + steps): all tokens, after a PAD. It is PAD from the end marker on
    alignment: Symbol  # (N, 1 + steps): the source token that each attended to most
    state_rows: Symbol  # (N,): where each finds its decoder state


def _selected(mask: Symbol) -> tuple[Symbol, Symbol]:
    """Returns the indices at which a mask (N,) is true, and each index's place among them. Others get any place."""
    return mask.op("NonZero").reshape(-1), (mask.to(INT).op("CumSum", 0) - 1).op("Max", 0)


class GraphSearch:
    def __init__(self, decoder: OnnxDecoder, pipeline: TranslationPipeline) -> None:
        self.decoder, self.graph = decoder, decoder.graph
        self.size = pipeline.config.beam_size
        self.vocab_size = len(pipeline.codec.output_vocab)
        self.fanout = self.size if pipeline.ensemble.copying else min(self.size, self.vocab_size)
        self.cost_config, self.margin = pipeline.config.cost, pipeline.config.beam_margin
        calibration = pipeline.ensemble.models[0].description.calibration
        self.calibration = calibration if pipeline.gives_probabilities else None
        self.blanks = pipeline.ensemble.blank_tokens
        self.forbidden = decoder.widened(self.graph.constant(self._forbidden()))

        tokens = decoder.lengths
        limits = [0, *(pipeline.runner.limits(count)[0] for count in range(1, pipeline.runner.longest + 1))]
        by_sentence = self.graph.constant(np.array(limits)).op("Gather", tokens.op("Min", pipeline.runner.longest))
        self.owners = self.graph.arange(tokens.size(0) * self.size) / self.size  # (N,): each hypothesis's sentence
        self.limits = by_sentence.take(self.owners)
        self.first_rows = (self.graph.arange(tokens.size(0)) * self.size).unsqueeze(1)  # (B, 1)

    def _forbidden(self) -> np.ndarray:
        """Returns masks (3, V) that forbid padding, the start marker, and outputs that would be blank."""
        table = np.zeros((3, self.vocab_size), np.float32)
        table[:, [PAD, BOS]] = -math.inf
        if self.size == 1:  # a wider beam loses a slot to it instead
            table[_FIRST_STEP, EOS] = -math.inf
        table[_AFTER_LEADING_BLANK, [EOS, *self.blanks]] = -math.inf
        return table

    def _masked(self, logprobs: Symbol, tokens: Symbol, number: Symbol) -> Symbol:
        rows = self.graph.where(number.equals(0), _FIRST_STEP, _OTHER_STEPS)
        if self.blanks:
            after_a_blank = tokens.unsqueeze(1).equals(self.blanks).any(1) & number.equals(1)
            rows = self.graph.where(after_a_blank, _AFTER_LEADING_BLANK, rows)
        return logprobs + self.forbidden.take(rows)

    def _start(self) -> list[Carried]:
        rows = self.graph.arange(self.limits.size(0))
        costs = self.graph.where(rows.op("Mod", self.size).equals(0) & (self.limits > 0), 0.0, math.inf)
        zeros = rows * 0
        return [
            Carried(costs, FLOAT, 1),
            Carried(costs, FLOAT, 1),
            Carried(zeros.to(BOOL), BOOL, 1),
            Carried(zeros + BOS, INT, 1),
            Carried(zeros.unsqueeze(1), INT, 2),
            Carried(zeros.unsqueeze(1), INT, 2),
            Carried(self.owners, INT, 1),
            *(Carried(part, FLOAT, 2) for part in self.decoder.first_state()),
        ]

    def _is_live(self, beam: _Beam, steps_taken: Symbol) -> Symbol:
        return ~beam.finished & (beam.costs < math.inf) & (self.limits > steps_taken)

    def _choose(self, beam: _Beam, live: Symbol, values: Symbol, ids: Symbol) -> tuple[Symbol, Symbol, Symbol]:
        """Returns the next beam's parent rows, tokens and costs. A hypothesis that is not live competes unchanged."""
        graph, live, own_costs = self.graph, live.unsqueeze(1), beam.costs.unsqueeze(1)
        only_itself = [0.0] + [-math.inf] * (self.fanout - 1)
        candidates = (own_costs - graph.where(live, values, only_itself)).reshape(-1, self.size * self.fanout)
        costs, places = graph.ops("TopK", 2, candidates, [self.size], largest=0)
        places = (places + self.first_rows * self.fanout).reshape(-1)
        tokens = graph.where(live, ids, PAD).reshape(-1).take(places)
        return places / self.fanout, tokens, costs.reshape(-1)

    def _normalized(self, costs: Symbol, words: Symbol) -> Symbol:
        """Returns the costs divided by the length penalty for `words` tokens, or infinity for an empty output."""
        return self.graph.where(words > 0, costs / length_penalty(words.to(FLOAT), self.cost_config), math.inf)

    def _step(self, number: Symbol, carried: list[Symbol]) -> tuple[Symbol, list[Symbol]]:
        graph, fields = self.graph, len(_Beam._fields)
        beam = _Beam(*carried[:fields])
        live = self._is_live(beam, number)
        fed, places = _selected(live)
        state_rows, last = beam.state_rows.take(fed), beam.tokens.take(fed)
        state = [part.take(state_rows) for part in carried[fields:]]
        logprobs, attention, state = self.decoder.step(last, state, self.owners.take(fed))
        values, ids = graph.ops("TopK", 2, self._masked(logprobs, last, number), [self.fanout])
        rows, tokens, costs = self._choose(beam, live, values.take(places), ids.take(places))

        ending = tokens.equals(EOS)
        written = graph.where(ending, PAD, tokens).unsqueeze(1)
        beam = _Beam(
            costs=graph.where(ending, self._normalized(costs, number), costs),
            nll=graph.where(live.take(rows), costs, beam.nll.take(rows)),
            finished=beam.finished.take(rows) | ending,
            tokens=tokens,
            history=graph.join([beam.history.take(rows), written]),
            alignment=graph.join([beam.alignment, attention.op("ArgMax", axis=1).take(places)]).take(rows),
            state_rows=places.take(rows),
        )
        beam = self._within_margin(beam) if self.margin else beam
        return self._is_live(beam, number + 1).any(0), [*beam, *state]

    def _within_margin(self, beam: _Beam) -> _Beam:
        nll = self.graph.where(beam.costs < math.inf, beam.nll, math.inf).reshape(-1, self.size)
        is_behind = (nll > nll.op("ReduceMin", axes=[1]) + self.margin).reshape(-1)
        return beam._replace(costs=self.graph.where(is_behind, math.inf, beam.costs))

    def _rescored(self, beam: _Beam) -> _Beam:
        """Returns the beam with its finished hypotheses rescored, as in `search/rescoring.py`."""
        graph, outputs = self.graph, beam.history.op("Slice", [1], [2**62], [1])
        is_whole = beam.finished & (beam.costs < math.inf)
        rows, places = _selected(is_whole | graph.arange(is_whole.size(0)).equals(0))  # a decoder needs a row
        logprobs = self.decoder.rescored(outputs.take(rows), beam.nll.take(rows).op("Neg"), self.owners.take(rows))
        if not logprobs:
            return beam
        nll = logprobs.take(places).op("Neg")
        costs = self._normalized(nll, (outputs > PAD).to(INT).sum(1))
        return beam._replace(costs=graph.where(is_whole, costs, beam.costs), nll=graph.where(is_whole, nll, beam.nll))

    def _probabilities(self, beam: _Beam, calibration: Calibration) -> Symbol:
        """Returns the calibrated probability (N,) that each hypothesis is right."""
        logits = self.graph.where(beam.finished & (beam.costs < math.inf), beam.nll * -calibration.scale, -math.inf)
        logits = logits.reshape(-1, self.size)
        with_outside = logits.op("Pad", [0, 0, 0, 1], calibration.outside_logit)
        if calibration.is_relative:
            reference = self.graph.ops("TopK", 2, logits, [REFERENCE_RANK])[0].op("ReduceMin", axes=[1])
            with_outside = self.graph.join([logits, reference + calibration.outside_logit])
        return with_outside.op("Softmax").split([self.size, 1])[0].reshape(-1)

    def build(self) -> None:
        """Adds the search loop and its outputs to the graph."""
        graph = self.graph
        last = graph.loop(self._step, self.limits.op("ReduceMax", keepdims=0), self._start())
        searched = _Beam(*last[: len(_Beam._fields)])
        beam = self._rescored(searched)
        best = (beam.costs.reshape(-1, self.size).op("ArgMin", axis=1) + self.first_rows).reshape(-1)
        scores, nll, finished, _, history, alignment, _ = (part.take(best) for part in beam)
        found = scores < math.inf
        ids = graph.where(found.unsqueeze(1), history, PAD)
        lengths = (ids > PAD).to(INT).sum(1)
        end = (lengths.op("ReduceMax") + 1).reshape(1)
        cut_off = graph.where(~beam.finished & (beam.costs < math.inf), beam.nll, math.inf).reshape(-1, self.size)

        graph.output("ids", ids.op("Slice", [1], end, [1]), INT, ["B", "T"])
        graph.output("output_lengths", lengths, INT, ["B"])
        graph.output("scores", scores, FLOAT, ["B"])
        graph.output("logprobs", nll.op("Neg"), FLOAT, ["B"])
        graph.output("finished", finished & found, BOOL, ["B"])
        graph.output("outdone", finished & (cut_off < searched.nll.take(best).unsqueeze(1)).any(1), BOOL, ["B"])
        graph.output("alignment", graph.where(ids > PAD, alignment, 0).op("Slice", [1], end, [1]), INT, ["B", "T"])
        if self.calibration:
            graph.output("probabilities", self._probabilities(beam, self.calibration).take(best), FLOAT, ["B"])
