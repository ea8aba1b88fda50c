"""List the rows of a file of words or lines that are likeliest to be mistakes, by cross-validation."""

import sys
from collections.abc import Sequence
from typing import Any

from s2s.cli.run import run_command
from s2s.cli.start import import_torch
from s2s.cli.tables import open_table_output
from s2s.config.audit import AuditConfig
from s2s.files.overwrites import Inputs
from s2s.text.characters import squeeze

_HEADER = "line", "source", "target", "answer", "probability"


def _audit(given: dict[str, Any]) -> None:
    config = AuditConfig.build(given)
    Inputs(AuditConfig, given).protect_results(config.output, with_log=False)
    import_torch()

    from s2s.backends.device import claim_process
    from s2s.run.cross_validation import suspects

    claim_process(config.device)
    with open_table_output(config.output) as write:
        rows = [
            (str(pair.line), pair.source, pair.target, answer, f"{probability:.3f}")
            for pair, answer, probability in suspects(config)
        ]
        write([squeeze(cell, keep_no_break=True) for cell in row] for row in [_HEADER, *rows])


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("audit", __doc__, AuditConfig, _audit, argv)


if __name__ == "__main__":
    sys.exit(main())
