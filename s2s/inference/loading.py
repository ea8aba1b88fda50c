"""Opens model folders for inference."""

import logging
from collections.abc import Sequence
from pathlib import Path

from s2s.backends.device import choose_device, choose_precision, describe
from s2s.backends.reference import Backend
from s2s.checkpoint import load_model
from s2s.config.common import DeviceConfig
from s2s.model.description import Model
from s2s.model.ensemble import Ensemble
from s2s.selfcheck.selection import choose_backend

logger = logging.getLogger("s2s.inference")


def searchable(models: Sequence[Model], backend: Backend, config: DeviceConfig, folder: Path | None = None) -> Ensemble:
    """Joins models for searching. On a GPU, the result has a cache for the graphs of its searches."""
    ensemble = Ensemble(models, backend, folder)
    if ensemble.device.type == "cuda" and backend.name != "reference":
        from s2s.search.cuda import SearchCache

        ensemble.search_cache = SearchCache(ensemble, config)
    return ensemble


def make_ensemble(models: Sequence[Model], folder: Path, config: DeviceConfig, check_backend: bool = False) -> Ensemble:
    """Moves models to their device, and chooses their backend. `folder` is the first model's."""
    device = choose_device(config, prefers_cpu=all(model.description.is_of_words for model in models))
    for model in models:
        model.network.to(device)
    backend = choose_backend(config.backend, choose_precision(config, device), models, check_backend)
    return searchable(models, backend, config, folder)


def load_ensemble(
    folders: Sequence[str | Path], checkpoints: Sequence[int], config: DeviceConfig, check_backend: bool = False
) -> Ensemble:
    """Loads the given checkpoint of each folder, or without any, each folder's best."""
    numbers: Sequence[int | None] = checkpoints or [None for _ in folders]
    models = [load_model(Path(folder), number) for folder, number in zip(folders, numbers, strict=True)]
    ensemble = make_ensemble(models, Path(folders[0]).absolute(), config, check_backend)
    logger.info(
        "Loaded %s. Device: %s. Backend: %s. Precision: %s.",
        ", ".join(map(str, folders)),
        describe(ensemble.device, config),
        ensemble.backend,
        choose_precision(config, ensemble.device),
    )
    return ensemble
