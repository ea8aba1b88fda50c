"""The options of s2s.translate, and the kind of output that they add up to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from s2s.config import legacy
from s2s.config.commands import SOURCE_ROOT_HELP, Command, EnsembleConfig
from s2s.config.common import DeviceConfig, DiagnosisConfig, LogConfig
from s2s.config.data import TableConfig
from s2s.config.kinds import (
    COUNT,
    FILE,
    FILES,
    FOLDER,
    OUTPUT_FILE,
    SWITCH,
    choice,
    number,
)
from s2s.config.options import flag, option, require
from s2s.config.search import SearchConfig

LEXICON_TYPES = ("mfa", "kaldi", "cmudict")
OUTPUT_TYPES = (
    "translation",
    "score",
    "translation_with_score",
    "translation_with_alignments",
    "translation_with_alignment_matrix",
    "benchmark",
    "align_text",
    "align_plot",
    "json",
    "table",
    *LEXICON_TYPES,
)


@dataclass(frozen=True)
class TranslateConfig(Command):
    """Input and output."""

    LEGACY = legacy.TRANSLATE
    REQUIRED = ("models",)

    ensemble: EnsembleConfig
    search: SearchConfig
    table: TableConfig
    device: DeviceConfig
    diagnosis: DiagnosisConfig
    log: LogConfig
    input: str | None = option(
        None, FILE, "the text or table, or a folder of transcripts (default: standard input)", "-i"
    )
    source_root: str | None = option(None, FOLDER, SOURCE_ROOT_HELP, "-sr")
    input_factors: tuple[str, ...] = option((), FILES, "factor files; without them, write word|f1|f2", "-if")
    json_input: bool = option(False, SWITCH, "each line is JSON: text, and maybe factors, features, constraints, avoid")
    chunk_size: int | None = option(
        None, COUNT, "maximum lines to sort by length (default: 32 batches, or 64 for a small word model)"
    )
    output: str | None = option(None, OUTPUT_FILE, "write here, with a log beside it (default: standard output)", "-o")
    output_type: str = option(
        "translation",
        choice(*OUTPUT_TYPES, refused=("beam_store",)),
        "what to print; an --output named .csv or .xlsx gets a table",
    )
    running_text: bool | None = option(
        None, SWITCH, "for a lexicon: make entries for each line's words (default: for sentences, or a folder)"
    )
    new_words: bool = option(False, SWITCH, "for a lexicon: leave out the words in the model's table or --dictionary")
    attention: bool = option(False, SWITCH, "print JSON, with tokens and attention weights")
    probability_mass: float = option(0.9, number(0, 1), "list a word's likeliest variants up to this total probability")
    sure_align_threshold: float = option(0.9, number(0, 1), "attention above this is an alignment link")
    override_dtype: str | None = option(None, choice("float32", "float16"), "Sockeye's name for --precision")

    def __post_init__(self) -> None:
        require(
            not (self.json_input and self.input_factors),
            "--input-factors does not combine with --json-input",
            'put "factors" in the JSON',
        )
        require(
            not (self.writes_lexicon and (self.writes_workbook or self.attention)),
            f"--output-type {self.output_type} is plain text",
            "drop --attention, and give --output a name that does not end in .xlsx",
        )
        problem = f"--output {self.output}: s2s cannot write that format"
        require(not str(self.output).lower().endswith((".xls", ".xlsm", ".ods")), problem, "name an .xlsx or .csv file")
        for name in () if self.writes_lexicon else ("running_text", "new_words"):
            require(
                not getattr(self, name), f"{flag(name)} is for a lexicon", "give --output-type mfa, kaldi or cmudict"
            )
        problem = "--word-separator is for sentences, and a lexicon has words"
        require(not (self.writes_lexicon and self.search.word_separator), problem, "drop it")

    @classmethod
    def gather(cls, typed: Mapping[str, Any]) -> dict[str, Any]:
        values = super().gather(typed)
        return {"output_type": "table"} | values if str(values.get("output")).lower().endswith(".csv") else values

    @property
    def writes_lexicon(self) -> bool:
        return self.output_type in LEXICON_TYPES

    @property
    def resolved_search(self) -> SearchConfig:
        """Returns the search options. Lexicon output uses the whole beam, unless --nbest-size limits it."""
        takes_all = self.writes_lexicon and self.search.nbest_size == 1
        return replace(self.search, nbest_size=self.search.beam_size) if takes_all else self.search

    @property
    def resolved_device(self) -> DeviceConfig:
        if not self.override_dtype:
            return self.device
        precision = self.override_dtype.replace("float", "fp")
        require(self.device.precision in ("auto", precision), "--override-dtype contradicts --precision", "drop one")
        return replace(self.device, precision=precision)

    @property
    def writes_workbook(self) -> bool:
        return str(self.output).lower().endswith(".xlsx")

    @property
    def writes_table(self) -> bool:
        return self.output_type == "table" or self.writes_workbook

    @property
    def printed_type(self) -> str:
        """Returns the form of one result. In a table, that is the form of the first output's cell."""
        if self.attention or (self.search.nbest_size > 1 and not (self.writes_lexicon or self.writes_table)):
            return "json"
        return "translation" if self.output_type == "table" else self.output_type
