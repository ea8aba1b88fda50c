"""Imports torch for a command, with the settings that must come first."""

import gc
import importlib
import os
import sys

# How often an idle OpenMP thread looks for work before it sleeps. At the default, 300,000, a thread
# whose core is shared spends its turns looking, and is then off the core when the others wait for it.
SPINS = 3000


def import_torch() -> None:
    """What torch's import makes lives as long as the process, so the collector need never look at it."""
    if "torch" in sys.modules:
        return
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS))
    gc.disable()
    try:
        importlib.import_module("torch")
    finally:
        gc.freeze()
        gc.enable()
