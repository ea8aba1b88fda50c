"""A later release's new options and changed presets leave today's models and runs as they were."""

import json
import shutil
from dataclasses import MISSING, dataclass, replace

import pytest
from torch.testing import assert_close

from s2s.backends import Backend
from s2s.config import cells, version1
from s2s.config.commands import TrainConfig
from s2s.config.data import TextConfig
from s2s.config.documents import read_yaml
from s2s.config.families import FAMILIES, Family
from s2s.config.kinds import SWITCH
from s2s.config.model import LengthConfig
from s2s.config.options import option
from s2s.config.presets import PRESETS
from s2s.config.recurrent import RecurrentConfig
from s2s.files.storage import read_tensors, write_tensors
from s2s.model.layers import parameter
from s2s.model.recurrent.network import RecurrentNetwork
from s2s.sockeye1.names import sockeye_name
from tests.helpers import (
    last_params,
    random_batch,
    run,
    tiny_model,
    train,
    weights,
)
from tests.test_formats import EXPECTED, FIXTURE, assert_ends_like_the_unbroken_run

VERSION_1 = json.loads(FIXTURE.with_name("version1.json").read_bytes())


@dataclass(frozen=True)
class LaterConfig(RecurrentConfig):
    """Recurrent architecture."""

    word_gate: bool = option(True, SWITCH, "scale the encoder's output", earlier=False)


class LaterNetwork(RecurrentNetwork):
    def __init__(self, config, sizes):
        super().__init__(config, sizes)
        self.encoder.gate = parameter(config.source_size) if config.word_gate else None


@pytest.fixture
def later(tmp_path, monkeypatch):
    """A release whose models have a new parameter by default, in a copy of the version 1 fixtures."""
    monkeypatch.chdir(shutil.copytree(FIXTURE, tmp_path / "v1"))
    monkeypatch.setitem(FAMILIES, "recurrent", Family(f"{__name__}:LaterConfig", f"{__name__}:LaterNetwork"))


def test_with_a_new_option_version_1_opens_and_resumes(later, tmp_path):
    printed = run("score", "-m model -s dev.src -t dev.trg -sf dev.len --output-type json").lines
    assert [json.loads(line)["logprob"] for line in printed] == pytest.approx(EXPECTED["logprobs"], abs=1e-4)
    run("train", "--config train.yaml -o model --word-gate").refused("--word-gate is True, not False")
    assert "Resuming from update 7" in run("train", "--config train.yaml -o model").ok().err
    assert_ends_like_the_unbroken_run(tmp_path / "v1/model")


def test_a_later_releases_model_is_refused_by_the_name_of_its_option(later, toy, out, monkeypatch):
    train(toy, out).ok()
    assert "encoder.gate" in weights(out)
    monkeypatch.undo()
    run("translate", "-m", out).refused("word_gate", "upgrade")


def test_the_first_releases_presets_keep_their_values():
    assert VERSION_1["presets"] == version1.PRESETS


@pytest.mark.parametrize(
    ("section", "group"), [("architecture", RecurrentConfig), ("text", TextConfig), ("lengths", LengthConfig)]
)
def test_a_model_must_hold_just_the_keys_that_the_first_release_wrote(section, group):
    assert {name for name, spec in group.declared().items() if spec.earlier is MISSING} == set(VERSION_1[section])


def test_every_added_option_states_its_earlier_value():
    first = {*read_yaml(FIXTURE / "model/args.yaml"), *VERSION_1["lengths"]}
    first |= {"precision", "no_cuda_graphs", "workers", "worker_timeout", "check_backend", "profile"}  # not in it
    declared = TrainConfig.declared() | LengthConfig.declared()
    assert not [name for name, spec in declared.items() if name not in first and spec.earlier is MISSING]


def test_no_kernel_runs_a_kind_of_cell_that_it_does_not_know(native, monkeypatch):
    monkeypatch.setitem(cells.CELLS, "lnlstm", replace(cells.CELLS["lnlstm"], name="laterlstm"))
    network, batch = tiny_model(rnn_cell_type="lnlstm").network, random_batch([(2, 3)])
    expected, cell, calls = network.loss(Backend(), batch), Backend.cell, []
    monkeypatch.setattr(Backend, "cell", lambda *arguments: calls.append(1) or cell(*arguments))
    assert_close(network.loss(native, batch), expected)
    assert len(calls) == 3 + 3 + 4  # each step of both directions, and of the decoder


@pytest.mark.parametrize(
    "name",
    [
        "gate",
        "output.copy.weight",
        "embeddings.tags",
        "encoder.rightward.projection.weight",
        "decoder.layers.0.peephole",
        "decoder.layers.0.norms.p.gain",
        "decoder.attention.window.weight",
        "decoder.starts.0.extra.weight",
    ],
)
def test_sockeye_has_no_name_for_a_new_parameter(name):
    assert sockeye_name(name, tiny_model().network.config) is None


@pytest.mark.parametrize("recorded", [True, False], ids=["today", "version 1"])
def test_a_run_resumes_with_the_preset_that_it_began_with(toy, out, tmp_path, monkeypatch, recorded):
    monkeypatch.setitem(PRESETS, "char", version1.PRESETS["char"] | ({"embed_dropout": 0.4} if recorded else {}))
    flags = "--preset char --checkpoint-interval 3 --no-keep-no-break-spaces --no-extend-vocab"  # as such a run had
    train(toy, tmp_path / "unbroken", flags).ok()
    train(toy, out, flags, "--max-updates 3").ok()
    for path in [] if recorded else out.glob("training_state/state.*"):
        tensors, note = read_tensors(path)
        del note["defaults"]
        write_tensors(path, tensors, note)
    changed = {"embed_dropout": 0.1, "label_smoothing": 0.3, "tokenizer": "word", "weight_tying": True}
    monkeypatch.setitem(PRESETS, "char", PRESETS["char"] | changed)  # which does not even fit the flags
    train(toy, out, flags).ok()
    assert last_params(out) == last_params(tmp_path / "unbroken")
    train(toy, tmp_path / "new", flags).refused("--weight-tying")
