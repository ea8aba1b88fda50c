"""A `WholeDecoder` and `SearchingDecoder` on the C kernels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from s2s.backends.cpu.arena import empty
from s2s.backends.cpu.backward import Value
from s2s.backends.cpu.kernels import TANH_CODE
from s2s.backends.cpu.loops import Carried, PackedCell, run_loop
from s2s.backends.cpu.pool import CpuBeamPool, Recorded
from s2s.backends.cpu.program import width
from s2s.backends.cpu.tape import Runtime, Tape
from s2s.backends.protocols import BeamPool, BeamPoolPlan, DecoderPlan, HeadPlan, LayerMasks, Sources, Step, pack_norms


@dataclass
class _Recording:
    """`StepOperations` that write to a tape."""

    decoder: "CpuDecoder"
    tape: Tape
    sources: Sources
    states: Sequence[Sequence[Carried]]
    masks: Sequence[LayerMasks]
    result: Value  # where the output goes
    top_masks: Tensor | None = None
    owners: Tensor | None = None  # in a search, each row's sentence
    keeps_attention: bool = False

    def layer(self, index: int, inputs: Sequence[Value]) -> Value:
        cell, masks = self.decoder.cells[index], self.masks[index]
        mapped = self.tape.product(self.tape.join(inputs, masks.inputs), cell.input_weight, cell.input_bias)
        return cell.record(self.tape, mapped, self.states[index], masks)

    def add(self, x: Value, y: Value) -> Value:
        return self.tape.add(x, y)

    def attend(self, query: Sequence[Value]) -> tuple[Value, Value]:
        mapped = self.tape.product(self.tape.join(query, None), self.decoder.plan.query_weight)
        return self.tape.attention(mapped, self.sources, self.decoder.scorer, self.owners, self.keeps_attention)

    def output(self, top: Value, context: Value) -> Value:
        plan = self.decoder.plan
        mapped = self.tape.product(self.tape.join([top, context], self.top_masks), plan.top_weight, plan.top_bias)
        self.tape.cell(TANH_CODE, [mapped], None, None, self.decoder.top_norm, [self.result])
        return self.result


class CpuDecoder:
    def __init__(self, runtime: Runtime, plan: DecoderPlan) -> None:
        self.runtime = runtime
        self.plan = plan
        self.size = len(plan.top_weight)
        self.cells = [PackedCell.of(cell) for cell in plan.cells]
        self.scorer = torch.stack([plan.score_vector, *(plan.score_norm or ())])
        self.top_norm = pack_norms([plan.top_norm] if plan.top_norm else [])

    def follow(
        self, sources: Sources, words: Tensor, masks: Sequence[LayerMasks], top_masks: Tensor | None, attention: bool
    ) -> Sequence[Tensor]:
        plan = self.plan

        def record(tape: Tape) -> Sequence[Value]:
            fed, output = tape.state(self.size, None, kept=True)
            states = [[tape.state(width(part), part) for part in state] for state in sources.start]
            recording = _Recording(self, tape, sources, states, masks, output, top_masks, keeps_attention=attention)
            step = plan.step(recording, tape.given(words), fed)
            return [step.output, step.attention] if attention else [step.output]

        given = [words, *sources[:2], plan.query_weight, self.scorer, plan.top_weight, plan.top_bias, self.top_norm]
        given += [part for cell, state in zip(self.cells, sources.start, strict=True) for part in (*cell[1:], *state)]
        return run_loop(self.runtime, words.shape[0], words.shape[1], record, given)

    def _search_step(
        self, tape: Tape, sources: Sources, embeddings: Tensor, picks: np.ndarray
    ) -> tuple[Sources, Step[Value]]:
        """The start states are moved to rows after the tape's own. Returns them so, and the step."""
        tokens, parents, owners = map(torch.from_numpy, picks)

        def carried(start: Tensor) -> tuple[Carried, Tensor]:
            rows = empty(tape.rows + len(sources.lengths), width(start))
            return (tape.picked([(rows, parents)]), Value(rows)), rows[tape.rows :].copy_(start)

        suffix = [] if sources.word_suffix is None else [(sources.word_suffix, owners)]
        word = tape.picked([(embeddings, tokens), *suffix])
        (fed, output), _ = carried(embeddings.new_zeros(self.size))
        states, start = zip(*(zip(*map(carried, state), strict=True) for state in sources.start), strict=True)
        recording = _Recording(self, tape, sources, states, [LayerMasks()] * len(states), output, owners=owners)
        return sources._replace(start=start), self.plan.step(recording, word, fed)

    def pool(self, plan: BeamPoolPlan, embeddings: Tensor, head: HeadPlan) -> BeamPool:
        most = plan.slots * plan.beam_size
        suffix = width(self.cells[0].input_weight) - self.size - width(embeddings)
        tape = Tape(self.runtime, None, most, training=False)
        picks = np.zeros((3, most), np.int64)
        blank = Sources(
            empty(plan.slots, plan.positions, width(self.scorer)),
            empty(plan.slots, plan.positions, width(self.plan.top_weight) - self.size),
            torch.zeros(plan.slots, dtype=torch.int64, device="cpu"),
            [tuple(map(embeddings.new_zeros, cell.state_sizes)) for cell in self.plan.cells],
            empty(plan.slots, suffix) if suffix else None,
            torch.zeros(plan.slots, plan.positions, dtype=torch.int64, device="cpu") if head.gate else None,
        )
        sources, step = self._search_step(tape, blank, embeddings, picks)
        x = step.output if head.projection is None else tape.product(step.output, head.projection)
        lists = np.zeros((plan.slots, plan.list_length), np.int64) if plan.list_length else None
        if lists is None:
            logits = tape.product(x, head.weight, head.bias)
        else:
            logits = tape.listed(x, head.weight, head.bias, torch.from_numpy(lists), torch.from_numpy(picks[2]))
        gates = None
        if head.gate:
            gates = tape.product(tape.join([step.word, step.output, step.context], None), *head.gate).data
        recorded = Recorded(tape.program, picks, sources, most, lists, logits.data, gates, step.attention.data)
        return CpuBeamPool(plan, recorded, len(embeddings))
