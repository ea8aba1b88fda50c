"""The options of s2s.evaluate."""

from dataclasses import dataclass

from s2s.config.commands import Command
from s2s.config.common import LogConfig, ReadConfig
from s2s.config.data import TableConfig
from s2s.config.kinds import ALL_FILES, FILE, SWITCH, choice, many, number
from s2s.config.options import option, require
from s2s.config.training import BLEU_TOKENIZER


@dataclass(frozen=True)
class EvaluateConfig(Command):
    """Evaluation."""

    read: ReadConfig
    table: TableConfig
    log: LogConfig
    references: tuple[str, ...] = option((), ALL_FILES, "the reference text; several files are alternatives", "-r")
    source: str | None = option(None, FILE, "the source text, so that lines with one source share their references")
    pairs: tuple[str, ...] = option((), ALL_FILES, "sources and references in one file, instead of -r and --source")
    hypotheses: tuple[str, ...] = option(("-",), ALL_FILES, "outputs to score; - is standard input", "-i")
    metrics: tuple[str, ...] = option(
        (),
        many(choice("bleu", "chrf", "ter", "rouge1", "rouge2", "rougel", "wer", "per", "cer", "ser", "accuracy")),
        "wer, per, cer and ser are error rates of words, phones, characters and lines; accuracy is exact match "
        "(default: bleu and chrf for sentences; accuracy and cer or per for words)",
    )
    sentence: bool = option(False, SWITCH, "print the scores of each line", "-s")
    offset: float | None = option(
        None, number(0), "print Sockeye's format; this replaces zero counts in BLEU (default: 0.01)"
    )
    not_strict: bool = option(False, SWITCH, "score the lines that both files have, if their counts differ", "-n")
    sacrebleu: bool | None = option(
        None, SWITCH, "score any text by bleu and chrf; --no-sacrebleu prints Sockeye's format"
    )
    tokenize: str = option(
        "auto", BLEU_TOKENIZER, "sacreBLEU's tokeniser; auto is 13a, or zh or char for unspaced text"
    )
    lowercase: bool = option(False, SWITCH, "ignore case")
    unicode_normalization: str = option(
        "nfc", choice("nfc", "none"), "treat composed and decomposed accents alike, unlike sacreBLEU's command"
    )
    errors: bool = option(False, SWITCH, "after the scores, list the wrong rows and the commonest confusions")
    significance: bool = option(False, SWITCH, "add a paired bootstrap test of each output against the first")

    def __post_init__(self) -> None:
        require(self.references or self.tables, "--references is required", "see --help")
        require(not (self.errors and self.hypotheses[1:]), "--errors is for one output", "give --hypotheses one file")
        require(
            not (self.pairs and (self.references or self.source)),
            "--pairs replaces --references and --source",
            "give one or the other",
        )
        require(not (self.tables and self.source), "--columns finds the source in --references", "drop --source")
        require(
            not self.significance or len(self.hypotheses) > 1,
            "--significance compares outputs",
            "give --hypotheses two or more files, the baseline first",
        )
        require(not (self.significance and self.sentence), "--significance tests whole files", "drop --sentence")

    @property
    def tables(self) -> tuple[str, ...]:
        """Returns the files that hold both sources and references: --pairs, or with --columns, --references.

        Without either, a table that s2s.translate has filled may hold its own.
        """
        if not (self.references or self.pairs):
            return self.hypotheses[:1] if self.hypotheses[0].lower().endswith((".csv", ".tsv", ".xlsx")) else ()
        return self.references if self.table.columns and self.references else self.pairs

    @property
    def is_standard(self) -> bool:
        """Returns whether scores are computed as by sacreBLEU rather than as by Sockeye."""
        return self.significance or (self.offset is None if self.sacrebleu is None else self.sacrebleu)

    @property
    def floor(self) -> float | None:
        """Returns the count that replaces zero in Sockeye's BLEU, or None for sacreBLEU's scores."""
        if self.is_standard:
            return None
        return 0.01 if self.offset is None else self.offset

    @property
    def named_metrics(self) -> tuple[str, ...]:
        """Returns the metrics that the flags ask for, or () if they should be chosen from the text."""
        if self.metrics or (self.sacrebleu is None and self.is_standard):
            return self.metrics
        return "bleu", "chrf"
