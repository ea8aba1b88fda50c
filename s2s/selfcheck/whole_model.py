"""The self-check: a backend's primitives, then a whole model of the architecture that it is to run."""

import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from s2s.backends.protocols import BeamPoolPlan
from s2s.backends.reference import Backend
from s2s.config.cells import CELLS
from s2s.config.model import DropoutConfig, RecurrentConfig
from s2s.data.batches import Batch
from s2s.data.vocab import BOS, EOS, PAD, UNK
from s2s.model.description import Description, Model
from s2s.model.recurrent.encoder import ImageEncoder
from s2s.model.recurrent.network import RecurrentNetwork
from s2s.rnn import Cell
from s2s.selfcheck import passed
from s2s.selfcheck.compare import FROZEN, MODES, VALIDATION, Case, Draw, Shape, compare
from s2s.selfcheck.fallback import LOOPS, Candidate, candidates, first_sound
from s2s.selfcheck.primitives import RELU_GAIN, clear_of_zero, primitives

logger = logging.getLogger("s2s.backends")

_LAYERS = 2  # those above run the same code
_WAVEFRONT_LAYERS = 3  # so that two upper layers run together
_NARROWEST = 16
_WORDS = 203
_TAGS = 4
_BEAM = 3
_MORE_SHAPES = [Shape(1, 1, 1, 10, 5), Shape(19, 21, 3, 190, 1031)]


def _tame(config: RecurrentConfig, layers: int) -> RecurrentConfig:
    """An architecture with the same primitives, and without what magnifies rounding.

    That is depth, the kink of a ReLU, and a layer norm over a few units.
    """
    factor, coverage = (
        -(-_NARROWEST // min(config.layer_size, config.source_size)),
        config.rnn_attention_coverage_num_hidden,
    )
    attention, activation = config.rnn_attention_num_hidden, config.rnn_attention_coverage_type
    return dataclasses.replace(
        config,
        num_layers=(min(config.num_layers[0], layers), min(config.num_layers[1], layers)),
        num_embed=(factor * config.num_embed[0], factor * config.num_embed[1]),
        rnn_num_hidden=factor * config.rnn_num_hidden,
        rnn_projection_size=factor * config.rnn_projection_size,
        image_encoder_num_hidden=factor * config.image_encoder_num_hidden,
        rnn_attention_num_hidden=attention and max(factor * attention, _NARROWEST),
        rnn_attention_coverage_num_hidden=1 if activation in ("count", "fertility") else max(coverage, _NARROWEST),
        rnn_attention_coverage_type="softrelu" if activation == "relu" else activation,
    )


def _input_kinds(description: Description) -> tuple[int, bool, int]:
    """The number of source vocabularies, whether there are tags, and the size of a source's vectors."""
    codec = description.codec
    return len(codec.source_vocabs), bool(codec.feature_vocab), codec.vector_size


@torch.no_grad()
def _stand_in(description: Description, device: torch.device, layers: int) -> RecurrentNetwork:
    """Its weights are its own, so the verdict cannot depend on the model's."""
    vocabularies, has_tags, vector_size = _input_kinds(description)
    config = _tame(description.model, layers)
    network = RecurrentNetwork(config, [_WORDS] * vocabularies, _WORDS, 32, _WORDS * has_tags, vector_size)
    network.to(device)
    draw = Draw(device, training=False)
    draw.begin(0)
    for name, weight in network.named_parameters():
        if weight.dim() < 2:
            scale = 0.2
        elif name.startswith("embeddings."):
            scale = 0.5
        else:
            scale = weight.shape[1] ** -0.5
        mean = 1 if name.endswith((".gain", ".scale")) else 0
        weight.copy_(draw.noise(*weight.shape) * scale + mean)
    for cell in network.modules():
        if isinstance(cell, Cell) and cell.kind.activation == "relu":
            for weight in (*cell.input.parameters(), *cell.recurrent.parameters()):
                weight.mul_(RELU_GAIN)
            cell.get_parameter("input.bias").copy_(clear_of_zero(draw.noise(cell.size)))
    if isinstance(network.encoder, ImageEncoder):  # its inputs are positive, so each ReLU stays clear of its kink
        for weight in network.encoder.parameters():
            weight.abs_().mul_(clear_of_zero(draw.noise(len(weight), 1)) * weight.shape[1] ** -0.5)
    return network


def _search_errors(network: RecurrentNetwork, backend: Backend, source: Tensor, lengths: Tensor, steps: int) -> Tensor:
    """For each sentence, the nll that the backend's own search reports, less the reference's for the same tokens."""
    rows = len(lengths)
    errors = torch.zeros(rows, device=source.device)
    whole = network.searching_decoder(backend)
    if not whole:
        return errors
    markers = PAD, BOS, EOS
    plan = BeamPoolPlan(rows, len(source), steps, 0, _BEAM, False, 0.0, [1.0] * steps, 0.0, markers, [], [], UNK)
    pool = network.beam_pool(whole, plan, network.output_weights())
    pool.begin(network.sources(backend, source, lengths), np.full(rows, steps), np.zeros(rows), None)
    pool.run(steps)
    labels = torch.full((steps, rows), PAD)
    for row in range(rows):
        costs, nll, history = pool.result(row)
        slot = int(costs.argmin())
        errors[row] = float(nll[slot])
        for step in reversed(range(len(history))):
            labels[step, row], slot = history[step, :, slot].tolist()
    inputs = torch.cat([torch.full((1, rows), BOS), labels[:-1]])
    reference = Backend()
    batch = Batch(source, lengths, inputs, labels.flatten(), torch.arange(labels.numel()))
    layer = reference.loop_linear(*network.output_weights())
    for (readout, _), tokens in zip(network.steps(reference, batch), labels, strict=True):
        logprobs = network.output.logprobs(reference, readout, layer, len(source))
        errors += logprobs[torch.arange(rows), tokens] * (tokens != PAD)
    return errors


def _whole(
    network: RecurrentNetwork, dropout: DropoutConfig | None, backend: Backend, draw: Draw, shape: Shape
) -> Sequence[Tensor]:
    """The loss; and without gradients, some steps of a beam too."""
    rows, embeddings = shape.sentences, network.embeddings
    streams = 1 + len(embeddings.factors) + embeddings.copies + (0 if embeddings.tags is None else _TAGS)
    source = draw.integers(0, _WORDS, shape.positions, rows, streams)
    if embeddings.reads_vectors:
        source = draw.noise(shape.positions, rows, embeddings.source_width).abs()
    lengths, inputs = draw.integers(1, shape.positions + 1, rows), draw.integers(0, _WORDS, shape.steps, rows)
    labels, positions = draw.integers(0, _WORDS, inputs.numel()), torch.arange(inputs.numel(), device=draw.device)
    if (copy_ids := embeddings.copy_ids(source)) is not None:
        # Every other sentence starts with a token that the vocabulary lacks, and the first labels can be copied.
        copy_ids[0, ::2] = _WORDS
        copy_ids[2::3] = PAD
        labels[:rows] = copy_ids[0]
    draw.seed_dropout()
    batch = Batch(source, lengths, inputs, labels, positions)
    outputs = list(network.loss(backend, batch, 0.1, dropout if draw.training else None, 0.5)[:2])
    if draw.training:
        return outputs
    owners = torch.arange(rows * draw.hypotheses, device=draw.device) // draw.hypotheses
    steps = draw.integers(0, _WORDS, shape.steps, 1, len(owners))
    outputs.append(1 + _search_errors(network, backend, source, lengths, shape.steps))
    decoding, state = network.start(backend, source, lengths)
    state = state.reorder(owners)
    for tokens in steps:
        (word,) = decoding.words(network.embeddings.embed_target(tokens))
        state, readout, attention = network.step(decoding, state, word)
        outputs += [state.output, attention]
        if readout.pointer:
            outputs += readout.pointer[:2]
    return outputs


class _Use(NamedTuple):
    """What the backend is for, and how well it is checked."""

    descriptions: Sequence[Description]  # one of each architecture
    device: torch.device
    training: bool
    thorough: bool
    dropout: DropoutConfig | None


def _faults(use: _Use, description: Description, candidate: Candidate) -> Iterator[str]:
    """A thorough check logs every case."""
    backend, device, thorough = candidate.backend, use.device, use.thorough
    modes = MODES if use.training or thorough else (VALIDATION, FROZEN)
    # The model's own sizes, since kernels are compiled for each.
    network = _stand_in(description, device, _WAVEFRONT_LAYERS if LOOPS in candidate.parts else _LAYERS)
    config = network.config
    shape = Shape(3, 5, 2, config.rnn_num_hidden, len(description.codec.target_vocab))
    shapes = [shape, shape, shape._replace(sentences=2, positions=3, steps=3), *_MORE_SHAPES * thorough]
    candidate.arrange(network)
    whole = Case("the whole model", partial(_whole, network, use.dropout), list(network.parameters()))
    cells = CELLS if thorough and description is use.descriptions[0] else [config.rnn_cell_type]
    cases = primitives(cells, copy=thorough or config.copy)
    if thorough:
        logger.info("Checking the backend %s. Its largest relative errors against the reference:", backend)
        for case in [*cases, whole]:
            outcome = compare(case, backend, modes, shapes, device)
            verdict = f"FAILED: {outcome.where}" if outcome.failed else "ok"
            logger.info("  %-31s %8.1e  %s", case.name, outcome.error, verdict)
            if outcome.failed:
                yield str(outcome)
        return

    def faults(cases: Iterable[Case]) -> list[str]:
        outcomes = (compare(case, backend, modes, shapes, device) for case in cases)
        return list(itertools.islice((str(outcome) for outcome in outcomes if outcome.failed), 1))

    # The whole model has the real one's kernels and sizes, though not its depth. The cases that would compile other
    # variants only serve to name a fault more closely.
    yield from faults(case for case in cases if not case.compiles_variants)
    if found := faults([whole]):
        yield from faults(case for case in cases if case.compiles_variants) or found


def _fault(use: _Use, candidate: Candidate) -> str | None:
    """What is wrong with the candidate. A thorough check goes on after a fault, and never relies on an earlier one."""
    subject = [(d.model, len(d.codec.target_vocab), *_input_kinds(d)) for d in use.descriptions]
    marker = passed.marker(use.device, (candidate.parts, candidate.backend.dtype, use.training, use.dropout, subject))
    if not use.thorough and passed.has_passed(marker):
        return None
    faults = (fault for description in use.descriptions for fault in _faults(use, description, candidate))
    fault = next(iter(list(faults) if use.thorough else faults), None)
    passed.record(marker, fault is None)
    return fault


def checked_backend(
    name: str,
    precision: str,
    models: Sequence[Model],
    training: bool,
    thorough: bool,
    dropout: DropoutConfig | None = None,
    graphs: bool = False,
) -> Backend:
    device = models[0].network.device
    descriptions = list({model.description.model: model.description for model in models}.values())
    use = _Use(descriptions, device, training, thorough, dropout)
    with torch.inference_mode(False), torch.random.fork_rng([device] if device.type == "cuda" else []):
        offered = candidates(name, device, precision, loops=training and graphs)
        chosen = first_sound(offered, partial(_fault, use), strict=name == "fused")
    for model in models:
        chosen.arrange(model.network)
    return chosen.backend
