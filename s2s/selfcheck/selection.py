"""Chooses the backend that models will run on. On a GPU it is the fastest that agrees with the reference."""

import contextlib
import logging
import os
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch

from s2s.backends import DTYPES, get_backend
from s2s.backends.comparison import fall_back
from s2s.backends.device import take_gpu
from s2s.backends.reference import Backend
from s2s.config.model import DropoutConfig
from s2s.data.batches import Batch
from s2s.errors import MemoryLimitError, S2SError
from s2s.helpers.pool import Helper
from s2s.model.description import Model
from s2s.model.padding import pad_batch
from s2s.selfcheck import passed
from s2s.selfcheck.candidates import candidates
from s2s.selfcheck.compare import Outcome, compare, search_results, training_results, validation_results
from s2s.selfcheck.samples import random_batch, randomized_copy

logger = logging.getLogger("s2s.backends")


class Training(NamedTuple):
    """The data and settings of a training run, so that the check can exercise the same code."""

    batches: Sequence[Batch]  # from `real_batches`
    dropout: DropoutConfig
    whole_loops: bool = False  # whether to try the Triton loops, which are faster only under CUDA graphs


def _outcomes(model: Model, backend: Backend, training: Training | None) -> dict[str, Outcome]:
    """Compares each use of the model with the reference, up to the first that fails.

    The network has its real depth and sizes, since kernels are compiled for each.
    """
    network = randomized_copy(model) if training else model.network
    backend.arrange(network)
    synthetic, uses = random_batch(network), {}
    if training:
        batches = [pad_batch(b, network) for b in training.batches] if training.whole_loops else training.batches
        uses["training"] = partial(training_results, network, batches, training.dropout), backend
        backend = backend.in_fp32()
        uses["validation"] = partial(validation_results, network, [*training.batches, synthetic]), backend
    uses["search"] = partial(search_results, network, synthetic), backend
    outcomes = {}
    for use, (results, checked) in uses.items():
        outcomes[use] = compare(results, checked)
        if outcomes[use].failed:
            break
    return outcomes


def _open_device(device: torch.device) -> None:
    if device.type == "cuda":
        take_gpu(device.index)
    torch.zeros(1, device=device)


def _outcomes_in_helper(model: Model, backend: Backend, training: Training | None) -> dict[str, Outcome]:
    """Runs the comparison in a new process, because a process cannot use the GPU again after a kernel crashes."""
    with contextlib.closing(Helper()) as helper:
        try:
            helper.call(_open_device, model.network.device)
        except S2SError:  # a GPU in exclusive mode admits only one process
            return _outcomes(model, backend, training)
        try:
            return helper.call(partial(_outcomes, model, backend), training)
        except MemoryLimitError:
            raise
        except S2SError as error:
            return {"the check": Outcome(f"ends because {error.problem}", failed=True)}


def _needs_helper(device: torch.device) -> bool:
    return device.type == "cuda"


def _find_fault(model: Model, backend: Backend, training: Training | None, thorough: bool) -> str | None:
    """Returns what is wrong with the backend, or None. A thorough check ignores the cache and logs each error."""
    network = model.network
    subject = str(backend), backend.dtype, network.config, network.sizes, training and training.dropout
    marker = passed.marker(network.device, subject)
    if not thorough and marker and os.path.exists(marker):
        return None
    check, fault = _outcomes_in_helper if _needs_helper(network.device) else _outcomes, None
    for use, outcome in check(model, backend, training).items():
        if thorough:
            verdict = "FAILED" if outcome.failed else "ok"
            logger.info("On the backend %s, %s %s: %s", backend, use, outcome.description, verdict)
        if outcome.failed:
            fault = f"{use} {outcome.description}"
    passed.record(marker, fault is None)
    return fault


def _fastest_correct(
    name: str, precision: str, models: Sequence[Model], thorough: bool, training: Training | None
) -> Backend:
    chosen, dropped, faults = Backend(DTYPES[precision]), [], []
    for part, backend in candidates(name, models[0].network.device, precision, bool(training and training.whole_loops)):
        fault = next(filter(None, (_find_fault(model, backend, training, thorough) for model in models)), None)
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
    """Chooses the backend for models that are on their device. `thorough` is --check-backend.

    Weights keep their values, though not their addresses, and no random generator's state changes.
    """
    device = models[0].network.device
    if name == "reference" and thorough:
        logger.warning("--check-backend has nothing to compare under --backend reference; drop one of them")
    if name == "reference" or not (thorough or device.type == "cuda"):
        return get_backend(name, device, precision)
    with torch.inference_mode(False), torch.random.fork_rng([device] if device.type == "cuda" else []):
        backend = _fastest_correct(name, precision, models, thorough, training)
    for model in models:
        backend.arrange(model.network)
    return backend
