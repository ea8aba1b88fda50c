"""Imports torch for a command."""

import gc
import importlib
import sys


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
