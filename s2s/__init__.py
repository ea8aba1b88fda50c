"""Trains and runs recurrent sequence-to-sequence models.

The public Python API is what `__all__` names; docs/python.md describes it.
"""

import importlib
import logging
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

from s2s.errors import S2SError

if TYPE_CHECKING:
    from s2s.api import Translator, read_pairs, train_model
    from s2s.inference.results import Hypothesis, Score, Translation
    from s2s.metrics.api import evaluate

__version__ = "0.1.0"
__all__ = ["Hypothesis", "S2SError", "Score", "Translation", "Translator", "evaluate", "read_pairs", "train_model"]

_HOMES = {
    "s2s.api": ("Translator", "read_pairs", "train_model"),
    "s2s.inference.results": ("Hypothesis", "Score", "Translation"),
    "s2s.metrics.api": ("evaluate",),
}

logging.getLogger("s2s").addHandler(logging.NullHandler())


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        """Imports on first use, so that `--help` need not wait for torch."""
        for home, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(home), name)
        raise AttributeError(f"module 's2s' has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        """Keeps the module of the command `evaluate` from hiding the function, once it has been imported."""
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *__all__})


sys.modules[__name__].__class__ = _Package
