"""Compares a network's results on a backend with those on the reference, in training, validation and search."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from s2s.backends.comparison import TOLERANCES, differences, summarize
from s2s.backends.cpu.beams import BeamRules, Search
from s2s.backends.reference import Backend
from s2s.config.model import DropoutConfig
from s2s.data.batches import Batch, SourceBatch
from s2s.data.vocab import BOS, EOS, PAD, UNK
from s2s.errors.recovery import is_gpu_fault, is_out_of_memory
from s2s.model.interface import Network, Predictor
from s2s.model.recordings import Objective

_NOISE_MARGIN = 4  # times the error that the reference itself makes at a lower precision
_BEAM = 3

Results = Callable[[Backend], list[Tensor]]


def training_results(
    network: Network, batches: Sequence[Batch], dropout: DropoutConfig, backend: Backend
) -> list[Tensor]:
    """Returns each batch's loss and gradients. It seeds the device's generator, so the caller must restore that."""
    device, weights, results = network.device, list(network.parameters()), list[Tensor]()
    generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
    with torch.enable_grad():
        for seed, batch in enumerate(batches):
            generator.manual_seed(seed)
            loss = network.loss(backend, batch.to(device), Objective(0.1, dropout, 0.5))
            gradients = torch.autograd.grad(loss.smoothed, weights, materialize_grads=True)
            results += [loss.smoothed.detach(), loss.nll, *gradients]
    return results


@torch.no_grad()
def validation_results(network: Network, batches: Sequence[Batch], backend: Backend) -> list[Tensor]:
    return [network.loss(backend, batch.to(network.device)).nll for batch in batches]


@torch.inference_mode()
def search_results(network: Network, batch: Batch, backend: Backend) -> list[Tensor]:
    """Returns the errors of any recorded search, and forced decoder steps' outputs with and without shortlists."""
    backend, batch = backend.frozen(), batch.to(network.device)
    predictor, sentences = network.predictor(backend), len(batch.source.lengths)
    owners = torch.arange(sentences * _BEAM, device=network.device) // _BEAM
    words = torch.arange(network.sizes.target, device=network.device).flip(0)
    has_lists = predictor.takes_shortlists and not network.config.copy
    results = [1 + _recorded_search_errors(network, backend, batch.source, len(batch.inputs))]
    if network.config.writes_labels:  # these families score whole outputs in a way of their own
        results.append(predictor.token_logprobs(batch.source, batch.target(), False)[0])
    for lists in [None, words[:40].repeat(sentences, 1)][: 1 + has_lists]:
        state = predictor.start(batch.source, lists).reorder(owners)
        for tokens in batch.inputs:
            logprobs, attention, state = predictor.step(state, tokens.repeat(_BEAM))
            results += [logprobs.exp(), attention, backend.top(logprobs, _BEAM)[0]]
    return results


def _recorded_search_errors(network: Network, backend: Backend, source: SourceBatch, steps: int) -> Tensor:
    """Returns, for each sentence, the nll that the recorded search reports minus the reference's for its tokens."""
    rows = len(source.lengths)
    if not (recordings := network.predictor(backend).recordings):
        return torch.zeros(rows, device=network.device)
    rules = BeamRules(_BEAM, False, 0.0, [1.0] * steps, 0.0, (PAD, BOS, EOS, UNK), [], [])
    found = recordings.search(Search(source, rules, np.full(rows, steps), np.zeros(rows)), lambda: None)
    reported, target = torch.zeros(rows), torch.full((steps, rows), PAD)
    for row, slot in enumerate(found.costs.argmin(1).tolist()):
        reported[row] = float(found.nll[row, slot])
        for step in reversed(range(len(found.history))):
            target[step, row], slot = found.history[step, :, row, slot].tolist()
    logprobs, _ = Predictor.token_logprobs(network.predictor(Backend()), source, target, True)  # step by step
    errors = reported + logprobs.masked_fill(target == PAD, 0).sum(0)
    return errors.masked_fill(target[0] == PAD, math.inf)  # the search found no output


class Outcome(NamedTuple):
    description: str
    failed: bool


def compare(results: Results, backend: Backend) -> Outcome:
    """Compares the backend's results with the reference's in fp32. A kernel that does not compile also fails."""
    expected = results(Backend())
    allowed = [TOLERANCES[backend.dtype]] * len(expected)
    if backend.dtype != torch.float32:
        noise = differences(results(Backend(backend.dtype)), expected)
        allowed = [tolerance + _NOISE_MARGIN * error for tolerance, error in zip(allowed, noise, strict=True)]
    try:
        errors = differences(results(backend), expected)
    except Exception as failure:
        if is_out_of_memory(failure) or is_gpu_fault(failure):
            raise
        return Outcome(f"fails with {summarize(failure)}", True)
    excess, error = max(
        (error / most if most < math.inf else 0, error) for error, most in zip(errors, allowed, strict=True)
    )
    return Outcome(f"is off by {error:.1e}", excess > 1)
