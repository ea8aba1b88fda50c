"""The names of the files that s2s or Sockeye keeps in a folder. Nothing else there is ever replaced or deleted."""

import os
import re
from pathlib import Path

LEXICON, KNOWN_WORDS = "lexicon", "known.json"
_CODEC = r"vocab\.(src|trg)\.\d+\.json|vocab\.(features|labels)\.json|subword\.(src|trg)\.model"
# A training run may write these.
OF_TRAINING = re.compile(
    rf"config\.yaml|args\.yaml|known\.json|metrics|{_CODEC}|params\.(\d{{5,}}|best)|training_state|tensorboard"
)
OF_A_MODEL = re.compile(
    rf"{OF_TRAINING.pattern}|log|{LEXICON}|trace\.json"
    r"|config|version|data\.info|symbol\.json|decode\.(source\.\d+|target|output\.\d+)"  # Sockeye's
)
OF_PREPARED_DATA = re.compile(rf"data\.yaml|{_CODEC}|(source|target|features)\.(ids|offsets|unknown)\.npy|log")


def is_own_name(name: str) -> bool:
    return bool(OF_A_MODEL.fullmatch(name) or OF_PREPARED_DATA.fullmatch(name))


def owning_folder(path: Path) -> Path | None:
    """Returns the model or prepared-data folder that reserves this path, whether or not the file exists."""
    for part in (path, *path.parents):
        if is_own_name(part.name) and os.path.exists(part.parent / "vocab.src.0.json"):
            return part.parent
    return None
