"""Imports torch for a command."""

import gc
import importlib
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 50_000  # a batch of lines makes thousands of objects, and hardly any cycles


def import_torch() -> None:
    """Imports torch and hides its objects from the garbage collector, since they live as long as the process."""
    if "torch" in sys.modules:
        return
    gc.disable()
    try:
        importlib.import_module("torch")
    finally:
        gc.freeze()
        gc.enable()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
