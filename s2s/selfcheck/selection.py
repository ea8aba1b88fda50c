"""Chooses the backend that models will run on."""

import logging
from collections.abc import Sequence

from s2s.backends import get_backend
from s2s.backends.reference import Backend
from s2s.config.model import DropoutConfig
from s2s.model.description import Model

logger = logging.getLogger("s2s.backends")


def choose_backend(
    name: str,
    precision: str,
    models: Sequence[Model],
    training: bool,
    thorough: bool,
    dropout: DropoutConfig | None = None,
    graphs: bool = False,
) -> Backend:
    """For models that are on their device. On a GPU it is the fastest backend that agrees with the reference.

    `thorough` is --check-backend. A training run also gives its `dropout`, and whether it takes CUDA `graphs`.
    Weights keep their values, though not their addresses, and no generator moves.
    """
    device = models[0].network.device
    if name == "reference" and thorough:
        logger.warning("--check-backend has nothing to compare under --backend reference; drop one of them")
    if name == "reference" or not (thorough or device.type == "cuda"):
        return get_backend(name, device, precision)
    from s2s.selfcheck.whole_model import checked_backend

    return checked_backend(name, precision, models, training, thorough, dropout, graphs)
