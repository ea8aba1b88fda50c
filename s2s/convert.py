"""Write a Sockeye 1 model as an s2s model folder, which gives the same results."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from s2s.cli.run import run_command
from s2s.config.commands import ConvertConfig
from s2s.config.options import require

logger = logging.getLogger("s2s.convert")


def _convert(given: dict[str, Any]) -> None:
    config = ConvertConfig.build(given)
    old, new = Path(config.old), Path(config.new)
    require(not new.exists() or (new.is_dir() and not any(new.iterdir())), f"{new} exists already", "name a new folder")
    require(old.resolve() not in new.resolve().parents, f"{new} lies inside {old}", "name a folder outside it")

    from s2s import checkpoint
    from s2s.storage import new_folder, write_tensors

    model = checkpoint.load_model(old)
    with new_folder(new) as folder:
        checkpoint.write_description(folder, model.description)
        write_tensors(checkpoint.params_path(folder), model.network.state_dict())
    logger.info("Wrote %s from %s", new, checkpoint.params_path(old))


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("convert", __doc__, ConvertConfig, _convert, argv)


if __name__ == "__main__":
    sys.exit(main())
