"""A `WholeDecoder` on the C kernels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from s2s.backends.native.arena import empty
from s2s.backends.native.backward import Value
from s2s.backends.native.kernels import TANH_CODE
from s2s.backends.native.loops import Carried, PackedCell, run_loop
from s2s.backends.native.pool import NativeBeamPool, Recorded
from s2s.backends.native.program import width
from s2s.backends.native.tape import Runtime, Tape
from s2s.backends.protocols import BeamPool, BeamPoolPlan, DecoderPlan, LayerMasks, Sources, pack_norms


class NativeDecoder:
    def __init__(self, runtime: Runtime, plan: DecoderPlan) -> None:
        self.runtime, self.plan, self.size = runtime, plan, len(plan.top_weight)
        self.cells = [PackedCell.of(cell) for cell in plan.cells]
        self.scorer = torch.stack([plan.score_vector, *(plan.score_norm or ())])
        self.top_norm = pack_norms([plan.top_norm] if plan.top_norm else [])

    def _step(
        self,
        tape: Tape,
        sources: Sources,
        word: Value,
        output: Carried,
        states: Sequence[Sequence[Carried]],
        masks: Sequence[LayerMasks],
        top_masks: Tensor | None = None,
        owners: Tensor | None = None,
    ) -> None:
        """Record one step, as `Decoding.step` defines it."""
        plan, x, context = self.plan, output[0], list[Value]()
        for index, (cell, state, mask) in enumerate(zip(self.cells, states, masks, strict=True)):
            inputs = tape.join([x, *context] if index else [word, x], mask.inputs)
            h = cell.record(tape, tape.product(inputs, cell.input_weight, cell.input_bias), state, mask)
            x = tape.add(x, h) if plan.residual[index] else h
            if index == plan.attends_after:
                query = tape.product(tape.join([word, x] if plan.query_has_word else [x], None), plan.query_weight)
                context.append(tape.attention(query, *sources[:3], self.scorer, owners))
        top = tape.product(tape.join([x, *context], top_masks), plan.top_weight, plan.top_bias)
        tape.cell(TANH_CODE, [top], None, None, self.top_norm, [output[1]])

    def follow(self, sources: Sources, words: Tensor, masks: Sequence[LayerMasks], top_masks: Tensor | None) -> Tensor:
        def record(tape: Tape) -> Value:
            output = tape.state(self.size, None, kept=True)
            states = [[tape.state(self.size, part) for part in state] for state in sources.start]
            self._step(tape, sources, tape.given(words), output, states, masks, top_masks)
            return output[1]

        plan = self.plan
        given = [words, *sources[:2], plan.query_weight, self.scorer, plan.top_weight, plan.top_bias, self.top_norm]
        given += [part for cell, state in zip(self.cells, sources.start, strict=True) for part in (*cell[1:], *state)]
        return run_loop(self.runtime, words.shape[0], words.shape[1], record, given)

    def _search_step(
        self, tape: Tape, sources: Sources, embeddings: Tensor, picks: np.ndarray
    ) -> tuple[Sources, Value]:
        """The start states are moved to rows after the tape's own. Returns them so, and the output."""
        tokens, parents, owners = map(torch.from_numpy, picks)

        def carried(start: Tensor) -> tuple[Carried, Tensor]:
            rows = empty(tape.rows + len(sources.lengths), self.size)
            return (tape.picked([(rows, parents)]), Value(rows)), rows[tape.rows :].copy_(start)

        suffix = [] if sources.word_suffix is None else [(sources.word_suffix, owners)]
        word, (output, _) = tape.picked([(embeddings, tokens), *suffix]), carried(embeddings.new_zeros(()))
        states, start = zip(*(zip(*map(carried, state), strict=True) for state in sources.start), strict=True)
        self._step(tape, sources, word, output, states, [LayerMasks()] * len(states), owners=owners)
        return sources._replace(start=start), output[1]

    def pool(
        self, plan: BeamPoolPlan, embeddings: Tensor, projection: Tensor | None, weight: Tensor, bias: Tensor
    ) -> BeamPool:
        most, suffix = plan.slots * plan.beam_size, width(self.cells[0].input_weight) - self.size - width(embeddings)
        tape, picks = Tape(self.runtime, None, most, training=False), np.zeros((3, most), np.int64)
        blank = Sources(
            empty(plan.slots, plan.positions, width(self.scorer)),
            empty(plan.slots, plan.positions, self.size),
            torch.zeros(plan.slots, dtype=torch.int64, device="cpu"),
            [(embeddings.new_zeros(()),) * cell.kind.states for cell in self.cells],
            empty(plan.slots, suffix) if suffix else None,
        )
        sources, x = self._search_step(tape, blank, embeddings, picks)
        x = x if projection is None else tape.product(x, projection)
        lists = np.zeros((plan.slots, plan.list_length), np.int64) if plan.list_length else None
        if lists is None:
            logits = tape.product(x, weight, bias)
        else:
            logits = tape.listed(x, weight, bias, torch.from_numpy(lists), torch.from_numpy(picks[2]))
        return NativeBeamPool(plan, Recorded(tape.program, picks, sources, most, lists, logits.data))
