"""A parameter file's arrays, under either toolkit's names."""

from pathlib import Path

import numpy as np

from s2s import checkpoint
from s2s.sockeye1.names import are_sockeye_names, sockeye_name


def read_named(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The arrays, under their stored names; and, for a file of s2s's, the stored name for each of Sockeye's.

    `path` is a parameter file or a model folder. Sockeye's names are known only where the file lies in such a folder.
    """
    file = checkpoint.params_path(path) if path.is_dir() else path
    arrays = {name: weight.float().numpy() for name, weight in checkpoint.read_weights(file).items()}
    if are_sockeye_names(arrays) or not checkpoint.is_model_folder(file.parent):
        return arrays, {}
    config = checkpoint.read_description(file.parent).model
    return arrays, {other: name for name in arrays if (other := sockeye_name(name, config))}
