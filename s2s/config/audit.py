"""The configuration of `s2s.audit`."""

from dataclasses import dataclass

from s2s.config.commands import Command
from s2s.config.common import DeviceConfig, LogConfig, ReadConfig
from s2s.config.data import TableConfig
from s2s.config.kinds import COUNT, FILE, OUTPUT_FILE, integer
from s2s.config.options import option


@dataclass(frozen=True)
class AuditConfig(Command):
    """The audit."""

    REQUIRED = ("file",)
    EXAMPLE = "s2s audit lexicon.tsv -o suspects.tsv"

    read: ReadConfig
    table: TableConfig
    device: DeviceConfig
    log: LogConfig
    file: str = option("", FILE, "pairs in any format", positional=True)
    output: str | None = option(None, OUTPUT_FILE, "write here (default: standard output)", "-o")
    folds: int = option(4, integer(2, 100), "parts of the file; each is answered by a model of the others")
    max_updates: int | None = option(None, COUNT, "train each model for at most this many updates")
    seed: int = option(13, integer(0), "fixes the parts and the models")
