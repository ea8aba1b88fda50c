"""A `BeamPool` on search.c."""

import ctypes
from typing import NamedTuple

import numpy as np
from torch import Tensor

from s2s.backends.cpu.program import Program
from s2s.backends.protocols import WIDEST_BEAM, BeamPoolPlan, Sources

# These three records are laid out as in search.c.
_HYPOTHESIS = np.dtype([("cost", "f4"), ("nll", "f4"), ("done", "i4"), ("token", "i4"), ("row", "i4")])
_SENTENCE = np.dtype([("step", "i4"), ("limit", "i4"), ("expected", "f4")])


class _Pool(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_long * 13), ("rules", ctypes.c_double * 2), ("arrays", ctypes.c_void_p * 18))


class Recorded(NamedTuple):
    """A decoder's step and output layer. The start of slot s lies in row s of `sources`, which is `first_start` + s."""

    program: Program
    picks: np.ndarray  # (3, N): each hypothesis's last token, its row at the step before, and its sentence
    sources: Sources
    first_start: int
    lists: np.ndarray | None
    logits: Tensor
    gates: Tensor | None  # (N, 1): a pointer-generator's, before the sigmoid
    attention: Tensor


def _arrays(sources: Sources) -> list[np.ndarray]:
    """numpy copies small arrays faster, and without letting go of the interpreter's lock."""
    parts = (
        *sources[:3],
        *(part for state in sources.start for part in state),
        sources.word_suffix,
        sources.copy_columns,
    )
    return [part.numpy() for part in parts if part is not None]


class CpuBeamPool:
    def __init__(self, plan: BeamPoolPlan, step: Recorded, vocabulary: int) -> None:
        rows, columns = step.logits.shape
        assert plan.beam_size <= WIDEST_BEAM and max((*plan.markers, *plan.blank_columns)) < columns
        assert len(plan.length_penalties) >= plan.steps
        self.plan = plan
        self.step = step
        self.sources = _arrays(step.sources)
        self.sentences = np.zeros(plan.slots, _SENTENCE)
        self.beams = np.zeros((plan.slots, plan.beam_size), _HYPOTHESIS)
        self.history = np.empty((plan.slots, plan.steps, 2, plan.beam_size), np.int32)
        blanks = np.array([plan.blank_tokens, plan.blank_columns], np.int64)
        offers = np.empty((rows, plan.beam_size), np.float32), np.empty((rows, plan.beam_size), np.int64)
        pointing = step.gates, step.attention, step.sources.lengths, step.sources.copy_columns
        self.held = (  # C has their addresses
            np.array(plan.length_penalties, np.float32),
            np.frombuffer(step.program.words, np.int64),
            *blanks,
            step.lists,
            self.sentences,
            self.beams,
            self.history,
            *step.picks,
            step.logits.numpy(),
            *offers,
            *(None if part is None else part.numpy() for part in pointing),
        )
        counts = plan.slots, plan.steps, plan.beam_size, columns, plan.stops_at_first, *plan.markers
        copied = 0 if step.gates is None else plan.positions
        self.record = _Pool(
            (*counts, blanks.shape[1], len(step.program.held), vocabulary, plan.unknown, copied),
            (plan.prune, plan.brevity_weight),
            tuple(None if array is None else array.ctypes.data for array in self.held),
        )

    def begin(self, sources: Sources, limits: np.ndarray, expected: np.ndarray, lists: np.ndarray | None) -> None:
        count, sentences, beams = len(limits), self.sentences, self.beams
        assert limits.min() > 0 and limits.max() <= self.plan.steps and len(sources.lengths) == count
        if sources.copy_columns is not None:
            assert sources.copy_columns.max() < self.step.logits.shape[1] + self.plan.positions
        for ours, theirs in zip(self.sources, _arrays(sources), strict=True):
            ours[tuple(map(slice, theirs.shape))] = theirs
        if self.step.lists is not None:
            self.step.lists[:count] = lists
        sentences[:] = 0
        sentences["limit"][:count], sentences["expected"][:count] = limits, expected
        beams[:, 0], beams[:, 1:] = (0, 0, False, self.plan.markers[1], 0), (np.inf, np.inf, True, 0, 0)
        beams["row"][:, 0] = self.step.first_start + np.arange(len(beams))

    def run(self, steps: int) -> bool:
        self.step.program.library("search", ctypes.addressof(self.record), steps)
        return bool(self.sentences["limit"].any())

    def result(self, slot: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.beams["cost"][slot], self.beams["nll"][slot], self.history[slot, : self.sentences["step"][slot]]
