"""Beam search with search.c: the operations that score a step on a tape, and the finished recording of a search."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from s2s.backends.cpu.backward import Value
from s2s.backends.cpu.library import Array
from s2s.backends.cpu.losses import Copying
from s2s.backends.cpu.memory import Block, Rows
from s2s.backends.cpu.program import Recording
from s2s.backends.cpu.sizes import Count, fixed_size, value_of
from s2s.backends.cpu.tape import Picks, Tape
from s2s.backends.lattice import INSERT

WIDEST_BEAM = 64
_STEPS_PER_CALL = 32  # signals are handled between calls

# These two records are laid out as in search.c.
_HYPOTHESIS = np.dtype([("cost", "f4"), ("nll", "f4"), ("done", "i4"), ("token", "i4"), ("row", "i4"), ("node", "i4")])
_SENTENCE = np.dtype([("step", "i4"), ("limit", "i4"), ("expected", "f4")])


class BeamRules(NamedTuple):
    beam_size: int
    stops_at_first: bool
    prune: float
    length_penalties: Sequence[float]  # for an output of 1 token, of 2, and so on up to the longest limit
    brevity_weight: float
    markers: tuple[int, int, int, int]  # padding, start, end and unknown; the same columns in a shortlist
    blank_tokens: Sequence[int]
    blank_columns: Sequence[int]
    margin: float = 0.0

    def arguments(self) -> dict[str, Any]:
        return dict(zip(("pad", "bos", "eos", "unknown"), self.markers, strict=True)) | {
            "size": self.beam_size,
            "stops_at_first": self.stops_at_first,
            "prune": self.prune,
            "margin": self.margin,
            "length_penalties": np.array(self.length_penalties, np.float32),
            "brevity": self.brevity_weight,
            "blanks": len(self.blank_tokens),
            "blank_tokens": np.array(self.blank_tokens, np.int64),
            "blank_columns": np.array(self.blank_columns, np.int64),
        }


class OutputTree(NamedTuple):
    """The prefix tree of the outputs that a batch's search is kept to. search/allowed.py explains it."""

    keys: np.ndarray  # each node's parent and symbol, sorted
    first_children: np.ndarray
    runs: np.ndarray  # (V, n): the symbols that each column writes
    own: np.ndarray  # (B, S, 2): each source token's symbol, and that of its other case

    def arguments(self) -> dict[str, Any]:
        return self._asdict() | {"run_length": self.runs.shape[1], "own_positions": self.own.shape[1]}


class Search(NamedTuple):
    """The job of a recorded search, that is, the inputs of one run."""

    source: Any  # a batch, as the model reads it
    rules: BeamRules
    limits: np.ndarray  # (B,): each sentence's maximum number of steps
    expected: np.ndarray  # (B,): the expected output lengths
    lists: np.ndarray | None = None  # (B, L): shortlists
    tree: OutputTree | None = None


class TapedBeam(NamedTuple):
    """The indices that the search hands to each step, one for each of its rows."""

    tokens: Picks  # the previous token
    fed: Picks  # the same, or the unknown token for a copy that the vocabulary lacks
    parents: Picks
    owners: Picks
    places: Picks  # the step times the number of sentences, plus the owner

    @classmethod
    def on(cls, tape: Tape) -> "TapedBeam":
        rows = tape.size(lambda search: len(search.limits) * search.rules.beam_size)
        return cls._make(Picks(Block(), rows) for _ in cls._fields)


class Scores(NamedTuple):
    """The scores of each row's next token. The last `copied` columns are for copying each source position."""

    value: Value
    normalised: bool  # else they are logits
    copied: Count = 0


def listed_logits(tape: Tape, x: Value, weight: Value, bias: Value, beam: TapedBeam) -> Value:
    """Records the logits of each row's shortlist, as one step of `Backend.loop_shortlists`."""
    assert tape.runtime.fixed_matrix and weight.fixed is not None
    sizes, tensors = tape.runtime.fixed_matrix(weight.fixed).listing()
    fixed = sizes | {name: Block(tensor=tensor) for name, tensor in tensors.items()}
    value, lists = tape.new(x.data, tape.size(lambda search: search.lists.shape[1])), tape.ids(lambda job: job.lists)
    call = partial(tape.program.add, "listed_logits", rows=tape.program.count(x.data), width=value.width, **fixed)
    call(x=x.data, bias=bias.data, lists=lists, owners=beam.owners.block, logits=value.data)
    return value


def mixed(tape: Tape, logits: Value, copying: Copying) -> Scores:
    """Records the log-probabilities of a pointer-generator's mixture, as `Pointer.mix` computes them."""
    positions = copying.attention.width
    value = tape.new(logits.data, logits.width + positions)
    call = partial(tape.program.add, "mix", rows=tape.program.count(value.data), size=logits.width)
    call(**copying.arguments(), logits=logits.data, logprobs=value.data)
    return Scores(value, True, positions)


class EditSource(NamedTuple):
    states: Value  # (B, S, J)
    lengths: Block
    copy_ids: Block  # as in `Lattice`
    positions: Count
    copies: bool


def edit_step(
    tape: Tape, source: EditSource, target: Value, layer: tuple[Value, Value], beam: TapedBeam, eos: int
) -> Scores:
    """Records an edit transducer's scores for the next token, given its decoder's state `target`."""
    packed, moves = tape.packed(layer[0]), fixed_size(layer[0].data.rows)
    rows, positions = beam.owners.rows, source.positions
    size, copied = (moves - INSERT) // 2, positions if source.copies else 0
    value = tape.new(target.data, size + copied)
    call = partial(tape.program.add, "edit_step", rows=tape.program.count(value.data), first_start=rows)
    call = partial(call, positions=positions, width=target.width, size=size, copied=copied, eos=eos)
    call = partial(call, kind=packed.kind, forth=packed.words, scales=packed.scales, bias=layer[1].data)
    call = partial(call, source=source.states.data, lengths=source.lengths, copy_ids=source.copy_ids)
    call = partial(call, tokens=beam.tokens.block, parents=beam.parents.block, owners=beam.owners.block)
    call = partial(call, alphas=Rows.new(rows, positions), passed=Rows.new(rows, positions))
    call(logits=Rows.new(rows, positions * moves), target=target.data, logprobs=value.data)
    return Scores(value, True, copied)


def weighted_sum(tape: Tape, members: Sequence[tuple[Value, Scores]]) -> Scores:
    """Records the weighted sum of the members' log-probabilities. Each member has a weight for each row."""
    (_, first), program = members[0], tape.program
    total = tape.new(first.value.data, first.value.width)
    for number, (weight, (value, normalised, _)) in enumerate(members):
        assert value.width == total.width
        if not normalised:
            program.add("log_softmax", rows=program.count(value.data), size=value.width, logits=value.data)
        program.combine(value.data, total.data, addend=total.data if number else None, scales=weight.data)
    return Scores(total, True, first.copied)


class Found(NamedTuple):
    """The final beams of a batch's search, with their back-pointers."""

    costs: np.ndarray  # (B, K)
    nll: np.ndarray
    history: np.ndarray  # (T, 2, B, K): each step's tokens, and their parents. A search that has ended adds padding


class RecordedSearch:
    """A beam search that is ready to run. Its tape must end with a loop whose body is one search step."""

    def __init__(self, tape: Tape, beam: TapedBeam, scores: Scores, vocabulary: int) -> None:
        self.recording = Recording(tape.program, tape.runtime.workspace, [scores.value.data], will_recur=False)
        self.beam, self.scores, self.vocabulary, self.computed = beam, scores, vocabulary, tape.computed

    def __call__(self, search: Search, poll: Callable[[], object]) -> Found:
        rules, slots, most_steps = search.rules, len(search.limits), int(search.limits.max())
        size, (_, bos, _, _) = rules.beam_size, rules.markers
        assert size <= WIDEST_BEAM and search.limits.min() > 0 and len(rules.length_penalties) >= most_steps
        sentences, beams = np.zeros(slots, _SENTENCE), np.zeros((slots, size), _HYPOTHESIS)
        sentences["limit"], sentences["expected"] = search.limits, search.expected
        beams[:, 0], beams[:, 1:] = (0, 0, False, bos, 0, 0), (np.inf, np.inf, True, 0, 0, 0)
        beams["row"][:, 0] = slots * size + np.arange(slots)
        history = np.empty((slots, most_steps, 2, size), np.int32)
        picks = dict(zip(TapedBeam._fields, np.zeros((len(TapedBeam._fields), slots * size), np.int64), strict=True))
        given: dict[Block, Array] = {indices.block: picks[name] for name, indices in self.beam._asdict().items()}
        given |= {value.data.block: compute(search).contiguous() for compute, value in self.computed}
        with self.recording.ready(search, given) as run:
            run()
            scores, copied = run.array(self.scores.value.data), value_of(self.scores.copied, run.values)
            columns = scores.shape[1] - copied
            assert max((*rules.markers, *rules.blank_columns)) < columns
            call = partial(run.library, "search", **rules.arguments(), **picks, vocabulary=self.vocabulary)
            call = partial(call, slots=slots, most_steps=most_steps, sentences=sentences, beams=beams, history=history)
            call = partial(call, scores=scores, columns=columns, copied=copied, normalised=self.scores.normalised)
            call = partial(call, calls=run.words[-self.recording.last_loop :], call_words=self.recording.last_loop)
            call = partial(call, lists=None if search.lists is None else np.ascontiguousarray(search.lists, np.int64))
            call = partial(
                call, nodes=np.empty(slots * size, np.int64), **search.tree.arguments() if search.tree else {}
            )
            top_shape = slots * size, size
            call = partial(call, values=np.empty(top_shape, np.float32), ids=np.empty(top_shape, np.int64))
            for _ in range(0, most_steps, _STEPS_PER_CALL):
                call(steps=_STEPS_PER_CALL)
                if not sentences["limit"].any():
                    break
                poll()
        history = history[:, : sentences["step"].max()]
        history[np.arange(history.shape[1]) >= sentences["step"][:, None]] = [rules.markers[:1] * size, range(size)]
        return Found(beams["cost"], beams["nll"], history.transpose(1, 2, 0, 3))
