"""Imports torch for a command."""

import gc
import importlib
import sys


def import_torch() -> None:
    """What torch's import makes lives as long as the process, so the collector need never look at it."""
    if "torch" in sys.modules:
        return
    gc.disable()
    try:
        importlib.import_module("torch")
    finally:
        gc.freeze()
        gc.enable()
