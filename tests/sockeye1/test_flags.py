"""Every flag of Sockeye 1, against the table that says what becomes of it."""

import csv
import re

import pytest

from s2s.cli.parser import parse_flags
from s2s.config import commands
from s2s.config.evaluation import EvaluateConfig
from s2s.config.translation import TranslateConfig
from s2s.errors import InputError
from tests.helpers import ROOT, SHARED, needs_shared, run

COMMANDS = {
    "train": commands.TrainConfig,
    "translate": TranslateConfig,
    "score": commands.ScoreConfig,
    "prepare_data": commands.PrepareConfig,
    "average": commands.AverageConfig,
    "evaluate": EvaluateConfig,
}
TABLE = SHARED / "sockeye1/flags.tsv"
ROWS = list(csv.DictReader(TABLE.read_text().splitlines(), delimiter="\t")) if TABLE.exists() else []
# Refusals of the first release that have been lifted.
VERDICTS = {
    ("train", "--encoder"): "works; refuse rnn-with-conv-embed, transformer, transformer-with-conv-embed, cnn",
    ("train", "--length-task"): "ignore",
    ("train", "--optimized-metric"): "works; refuse length-ratio-mse",
    ("average", "--metric"): "works; refuse length-ratio-mse",
    ("evaluate", "--metrics"): "works",
}
ROWS = [row | {"in s2s": VERDICTS.get((row["command"], row["flag"]), row["in s2s"])} for row in ROWS]
OTHER_DEFAULTS = {("train", "--encoder"), ("train", "--decoder"), ("translate", "--batch-size")}
OTHER_DEFAULTS |= {("train", "--max-seq-len"), ("prepare_data", "--max-seq-len")}
OTHER_DEFAULTS |= {("evaluate", "--metrics"), ("evaluate", "--offset")}
OTHER_DEFAULTS |= {("translate", "--length-penalty-alpha"), ("score", "--length-penalty-alpha")}  # 1 for RNN models


def gathered(row, *arguments):
    command = COMMANDS[row["command"]]
    values = command.gather(parse_flags(command, "", "", arguments))
    return {name: value for name, value in values.items() if name != "preset"}


def rows(verdict):
    chosen = [row for row in ROWS if row["in s2s"].startswith(verdict) and row["flag"] not in ("--config", "inputs")]
    return pytest.mark.parametrize("row", chosen or [None], ids=lambda row: row and row["command"] + row["flag"])


def declaration(row):
    found = COMMANDS[row["command"]].declared()
    name = row["flag"].lstrip("-").replace("-", "_")
    return found.get(name) or next(spec for spec in found.values() if row["flag"] in spec.aliases)


@needs_shared
@rows("works")
def test_working_flags_have_sockeyes_spellings_defaults_and_choices(row):
    spec, command = declaration(row), COMMANDS[row["command"]]
    values = {"0": [], "+": ["1", "1"], "*": [], "?": []}.get(row["nargs"], ["1"])
    parsed = [parse_flags(command, "", "", [flag, *values]) for flag in (row["flag"], *row["aliases"].split())]
    assert len(parsed[0]) == 1 and all(other == parsed[0] for other in parsed)
    if row["default"] in ("None", "[]"):
        assert not spec.default and spec.default is not False
    elif row["default"] not in ("(unset)", "stdin") and (row["command"], row["flag"]) not in OTHER_DEFAULTS:
        assert spec.kind.convert(row["default"]) == spec.default
    refusal = row["in s2s"].partition("refuse ")[2]
    for choice in row["choices"].split():
        if choice != "rnn" if refusal == "all but rnn" else choice in refusal.split(", "):
            with pytest.raises(InputError, match=f"{row['flag']}: s2s does not support {choice}"):
                gathered(row, row["flag"], choice)
        else:
            assert choice in str(gathered(row, row["flag"], choice))


@needs_shared
@rows("works")
def test_each_working_flag_is_used_by_a_test_of_its_effect(row):
    paths = (path for path in ROOT.glob("tests/**/*.py") if path.name not in ("test_flags.py", "test_config.py"))
    tests = "\n".join(path.read_text() for path in paths)
    tests += "".join(path.read_text() for path in SHARED.glob("sockeye1/models/*/flags.txt"))
    spellings = [row["flag"], row["flag"][2:].replace("-", "_") or row["flag"], *row["aliases"].split()]
    assert re.search(rf"(?<![\w-])({'|'.join(spellings)})(?![\w-])", tests)


@needs_shared
@rows("ignore")
def test_ignored_flags_get_a_notice_unless_at_their_default(row, caplog):
    if row["nargs"] != "0" and row["default"] not in ("None", "[]"):
        assert gathered(row, row["flag"], row["default"]) == {} and not caplog.messages
    assert gathered(row, row["flag"], *["7"] * (row["nargs"] != "0")) == {}
    assert caplog.messages == [f"Ignoring flags that have no effect in s2s: {row['flag']}"]


@needs_shared
@rows("refuse")
def test_refused_flags_say_so(row):
    run(row["command"], row["flag"], row["choices"].split()[:1]).refused(row["flag"], "does not support")


def test_several_ignored_flags_share_one_notice(caplog):
    flags = ["--kvstore", "nccl", "--no-bucketing", "--transformer-model-size", "512", "--length-task-weight", "1"]
    gathered({"command": "train"}, *flags)
    assert caplog.messages == ["Ignoring flags that have no effect in s2s: --no-bucketing --kvstore"]
