"""The configuration of `s2s.export`."""

from dataclasses import dataclass
from typing import Any

from s2s.config.commands import Command
from s2s.config.common import LogConfig
from s2s.config.kinds import FOLDER, OUTPUT_FILE, SWITCH, choice, integer, many
from s2s.config.options import Options, flag, option, require
from s2s.config.search import SearchConfig


def _as_in_translate(name: str) -> Any:
    spec = SearchConfig.declared()[name]
    return option(spec.default, spec.kind, spec.help, *spec.aliases)


@dataclass(frozen=True)
class OnnxConfig(Options):
    """Settings built into an ONNX file."""

    int8: bool = option(False, SWITCH, "quantise matrices to 8 bits, for under a third of the file size")
    beam_size: int = option(SearchConfig.beam_size, integer(1, 256), "hypotheses kept at each step; 1 is greedy", "-b")
    beam_margin: float | None = _as_in_translate("beam_margin")
    length_penalty_alpha: float | None = _as_in_translate("length_penalty_alpha")
    length_penalty_beta: float = _as_in_translate("length_penalty_beta")
    max_input_len: int | None = option(
        None, integer(2, 10**4), "translate longer inputs, end marker included, in pieces (default: the model's)", "-n"
    )
    max_output_length: int | None = option(
        None, integer(2, 10**4), "maximum search steps (default: based on the input's length)"
    )


@dataclass(frozen=True)
class ExportConfig(Command):
    """Export."""

    onnx: OnnxConfig
    log: LogConfig
    model: tuple[str, ...] = option(
        (), many(FOLDER, split=False), "a model folder, s2s's or Sockeye's", "-m", "--models"
    )
    checkpoint: int | None = option(None, integer(0), "take this checkpoint, not the best", "-c", "--checkpoints")
    output: str | None = option(None, OUTPUT_FILE, "the file to write, or for --format s2s the folder to create", "-o")
    format: str = option("onnx", choice("onnx", "s2s"), "s2s is a model folder with only what translating needs")
    runtime: str | None = option(None, OUTPUT_FILE, "write a Python file that runs ONNX files without s2s or torch")
    dictionary: str | None = _as_in_translate("dictionary")
    known_words: bool = option(True, SWITCH, "include the model's table of training rows, if it has one")

    def __post_init__(self) -> None:
        if self.model or self.output or not self.runtime:
            require(self.model, "--model is required", "see --help")
            require(self.output, "--output is required", "see --help")
        require(len(self.model) < 2, "an ensemble of several folders cannot be exported", "give --model one")
        require("-" not in (self.output, self.runtime), "an export cannot go to standard output", "name a file")
        if self.format == "s2s":
            defaults = OnnxConfig.default_values()
            given = [name for name, value in self.onnx.values().items() if value != defaults[name]]
            for name in given + ["runtime"] * bool(self.runtime):
                require(False, f"{flag(name)} is for ONNX files, not for --format s2s", "drop one")
