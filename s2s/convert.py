"""Write a Sockeye 1 model as an s2s model folder, which gives the same results."""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from s2s.cli.run import run_command
from s2s.config.commands import ConvertConfig
from s2s.files.storage import require_new_folder

logger = logging.getLogger("s2s.convert")


def _convert(given: dict[str, Any]) -> None:
    config = ConvertConfig.build(given)
    old, new = Path(config.old), Path(config.new)
    require_new_folder(new, outside=old)

    from s2s import checkpoint

    checkpoint.copy_model(checkpoint.load_model(old), old, new)
    logger.info("Wrote %s from %s", new, checkpoint.params_path(old))


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("convert", __doc__, ConvertConfig, _convert, argv)


if __name__ == "__main__":
    sys.exit(main())
