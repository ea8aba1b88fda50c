"""Opens model folders for inference."""

import logging
from collections.abc import Sequence
from pathlib import Path

from s2s.backends import get_backend
from s2s.backends.device import choose_device, choose_precision, describe
from s2s.checkpoint import load_model
from s2s.config.common import DeviceConfig
from s2s.inference.ensemble import Ensemble

logger = logging.getLogger("s2s.inference")


def load_ensemble(folders: Sequence[str | Path], checkpoints: Sequence[int], config: DeviceConfig) -> Ensemble:
    """With no checkpoints, each folder's best."""
    device = choose_device(config)
    precision = choose_precision(config, device, training=False)
    backend = get_backend(config.backend, device, precision)
    numbers: Sequence[int | None] = checkpoints or [None for _ in folders]
    models = [load_model(Path(folder), number, device) for folder, number in zip(folders, numbers, strict=True)]
    ensemble = Ensemble(models, backend, Path(folders[0]))
    names = ", ".join(map(str, folders))
    logger.info(
        "Loaded %s. Device: %s. Backend: %s. Precision: %s.", names, describe(device, config), backend, precision
    )
    return ensemble
