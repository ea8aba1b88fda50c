"""Trains and runs recurrent sequence-to-sequence models.

The public Python API is what `__all__` names; docs/python.md describes it.
"""

import importlib
import logging
from typing import TYPE_CHECKING, Any

from s2s.errors import S2SError

if TYPE_CHECKING:
    from s2s.api import Translator, read_pairs, train_model
    from s2s.inference.results import Hypothesis, Score, Translation

__version__ = "0.1.0"
__all__ = ["Hypothesis", "S2SError", "Score", "Translation", "Translator", "read_pairs", "train_model"]

logging.getLogger("s2s").addHandler(logging.NullHandler())


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `--help` need not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module 's2s' has no attribute {name!r}")
    return getattr(
        importlib.import_module(
            "s2s.api" if name in ("Translator", "read_pairs", "train_model") else "s2s.inference.results"
        ),
        name,
    )
