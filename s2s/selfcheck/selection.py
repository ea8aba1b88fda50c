"""Chooses the backend that models will run on. On a GPU it is the fastest that agrees with the reference."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch

from s2s.backends import DTYPES, get_backend
from s2s.backends.comparison import fall_back
from s2s.backends.reference import Backend
from s2s.config.model import DropoutConfig
from s2s.data.corpus import Corpus
from s2s.model.description import Model
from s2s.model.padding import pad_batch
from s2s.selfcheck import passed
from s2s.selfcheck.candidates import candidates
from s2s.selfcheck.compare import Outcome, compare, search_results, training_results, validation_results
from s2s.selfcheck.samples import made_up_batch, real_batches, redrawn

logger = logging.getLogger("s2s.backends")


class Training(NamedTuple):
    """How a run trains its model."""

    corpus: Corpus
    dropout: DropoutConfig
    whole_loops: bool = False  # they pay only under CUDA graphs


def _outcomes(model: Model, backend: Backend, training: Training | None) -> Iterator[tuple[str, Outcome]]:
    """The network has its real depth and sizes, since kernels are compiled for each."""
    network = redrawn(model) if training else model.network
    backend.arrange(network)
    made_up = made_up_batch(network)
    if training:
        batches = real_batches(training.corpus, network.sizes.source_with_eos)
        padded = [pad_batch(batch, network) for batch in batches] if training.whole_loops else batches
        yield "training", compare(partial(training_results, network, padded, training.dropout), backend)
        backend = backend.in_fp32()
        yield "validation", compare(partial(validation_results, network, [*batches, made_up]), backend)
    yield "search", compare(partial(search_results, network, made_up), backend)


def _fault(model: Model, backend: Backend, training: Training | None, thorough: bool) -> str | None:
    """What is wrong with the backend. A thorough check relies on no earlier one, and logs each error."""
    network = model.network
    subject = str(backend), backend.dtype, network.config, network.sizes, training and training.dropout
    marker = passed.marker(network.device, subject)
    if not thorough and passed.has_passed(marker):
        return None
    fault = None
    for use, outcome in _outcomes(model, backend, training):
        if thorough:
            verdict = "FAILED" if outcome.failed else "ok"
            logger.info("On the backend %s, %s %s: %s", backend, use, outcome.description, verdict)
        if outcome.failed:
            fault = f"{use} {outcome.description}"
            break
    passed.record(marker, fault is None)
    return fault


def _first_sound(
    name: str, precision: str, models: Sequence[Model], thorough: bool, training: Training | None
) -> Backend:
    chosen, dropped, faults = Backend(DTYPES[precision]), [], []
    for part, backend in candidates(name, models[0].network.device, precision, bool(training and training.whole_loops)):
        fault = next(filter(None, (_fault(model, backend, training, thorough) for model in models)), None)
        if not fault:
            chosen = backend
            break
        dropped.append(part)
        faults.append(fault)
    if faults:
        fall_back(" or ".join(dropped), faults[-1], f"the backend {chosen}", strict=name == "fused")
    return chosen


def choose_backend(
    name: str, precision: str, models: Sequence[Model], thorough: bool = False, training: Training | None = None
) -> Backend:
    """For models that are on their device. `thorough` is --check-backend.

    Weights keep their values, though not their addresses, and no generator moves.
    """
    device = models[0].network.device
    if name == "reference" and thorough:
        logger.warning("--check-backend has nothing to compare under --backend reference; drop one of them")
    if name == "reference" or not (thorough or device.type == "cuda"):
        return get_backend(name, device, precision)
    with torch.inference_mode(False), torch.random.fork_rng([device] if device.type == "cuda" else []):
        backend = _first_sound(name, precision, models, thorough, training)
    for model in models:
        backend.arrange(model.network)
    return backend
