"""The configuration of `s2s.lexicon`."""

from dataclasses import dataclass

from s2s.config.commands import Command
from s2s.config.common import LogConfig
from s2s.config.data import CorpusConfig
from s2s.config.kinds import COUNT, FILE, FOLDER, OUTPUT_FILE, TEXT, shown
from s2s.config.options import flag, option, require

DEFAULT_K = 200


@dataclass(frozen=True)
class LexiconConfig(Command):
    """Lexicon."""

    REQUIRED = ("model",)

    corpus: CorpusConfig
    log: LogConfig
    action: str = option(
        "create", TEXT, "create a lexicon, or inspect its shortlist for each line of standard input", positional=True
    )
    model: str = option("", FOLDER, "a model folder, s2s's or Sockeye's", "-m")
    k: int | None = option(None, COUNT, f"maximum entries per source token (default: create {DEFAULT_K}, inspect all)")
    input: str | None = option(None, FILE, "create from this fast_align table instead of from training text", "-i")
    output: str | None = option(None, OUTPUT_FILE, "the lexicon to create (default: MODEL/lexicon)", "-o")
    lexicon: str | None = option(None, FILE, "the lexicon to inspect (default: MODEL/lexicon)", "-l")

    def __post_init__(self) -> None:
        require(self.action in ("create", "inspect"), f"unknown action {shown(self.action)}", "give create or inspect")
        values = self.values()
        text = [name for name in ("source", "target", "source_factors", "pairs") if values[name]]
        for name in ["lexicon"] if self.action == "create" else [*text, "input", "output"]:
            require(not values[name], f"{self.action} takes no {flag(name)}", "drop the flag")
        if self.action == "create":
            require(
                bool(text) != bool(self.input),
                "a lexicon is made from one input",
                "give either the training text (--source and --target) or --input",
            )
            if text:
                self.corpus.files()
