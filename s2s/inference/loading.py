"""Opens model folders for inference."""

import logging
from collections.abc import Sequence
from pathlib import Path

from s2s.backends import get_backend
from s2s.backends.device import choose_device, describe
from s2s.checkpoint import load_model
from s2s.config.common import DeviceConfig
from s2s.inference.ensemble import Ensemble

logger = logging.getLogger("s2s.inference")


def load_ensemble(folders: Sequence[str | Path], checkpoints: Sequence[int], config: DeviceConfig) -> Ensemble:
    """With no checkpoints, each folder's best."""
    device, backend = choose_device(config), get_backend(config.backend)
    numbers: Sequence[int | None] = checkpoints or [None for _ in folders]
    models = [load_model(Path(folder), number, device) for folder, number in zip(folders, numbers, strict=True)]
    ensemble = Ensemble(models, backend)
    logger.info(
        "Loaded %s. Device: %s. Backend: %s.", ", ".join(map(str, folders)), describe(device, config), backend.name
    )
    return ensemble
