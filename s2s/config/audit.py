"""The configuration of `s2s.audit`."""

from dataclasses import dataclass

from s2s.config.commands import Command
from s2s.config.common import DeviceConfig, LogConfig, ReadConfig
from s2s.config.data import TableConfig
from s2s.config.kinds import COUNT, FILE, OUTPUT_FILE, integer
from s2s.config.options import option


@dataclass(frozen=True)
class AuditConfig(Command):
    """Audit."""

    REQUIRED = ("file",)
    EXAMPLE = "s2s audit lexicon.tsv -o suspects.tsv"

    read: ReadConfig
    table: TableConfig
    device: DeviceConfig
    log: LogConfig
    file: str = option("", FILE, "the pairs to check, in any format", positional=True)
    output: str | None = option(None, OUTPUT_FILE, "write here, as TSV, .csv or .xlsx (default: standard output)", "-o")
    folds: int = option(4, integer(2, 100), "cross-validation folds; each is predicted by a model of the rest")
    max_updates: int | None = option(None, COUNT, "train each model for at most this many updates")
    seed: int = option(13, integer(0), "random seed for the folds and the models")
