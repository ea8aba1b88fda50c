"""Opens model folders for inference."""

import logging
from collections.abc import Sequence
from pathlib import Path

from s2s.backends.device import choose_device, choose_precision, describe
from s2s.checkpoint import load_model
from s2s.config.common import DeviceConfig
from s2s.inference.ensemble import Ensemble
from s2s.selfcheck.selection import choose_backend

logger = logging.getLogger("s2s.inference")


def load_ensemble(
    folders: Sequence[str | Path], checkpoints: Sequence[int], config: DeviceConfig, check_backend: bool = False
) -> Ensemble:
    """With no checkpoints, each folder's best."""
    device = choose_device(config)
    precision = choose_precision(config, device)
    numbers: Sequence[int | None] = checkpoints or [None for _ in folders]
    models = [load_model(Path(folder), number, device) for folder, number in zip(folders, numbers, strict=True)]
    backend = choose_backend(config.backend, precision, models, False, check_backend)
    ensemble = Ensemble(models, backend, Path(folders[0]))
    if device.type == "cuda" and backend.name != "reference":
        from s2s.inference.search.cuda import SearchCache

        ensemble.search_cache = SearchCache(ensemble, config)
    names = ", ".join(map(str, folders))
    logger.info(
        "Loaded %s. Device: %s. Backend: %s. Precision: %s.", names, describe(device, config), backend, precision
    )
    return ensemble
