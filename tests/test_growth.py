"""A later release's new options and changed presets leave today's models and runs as they were.

The new option is added to a copy of the source, as a developer would add it. It is on by default.
"""

import importlib
import json
import pkgutil
import shutil
import subprocess
import sys
from dataclasses import MISSING, dataclass, replace

import pytest
from torch.testing import assert_close

import s2s
from s2s.backends import Backend
from s2s.config import cells, version1
from s2s.config.commands import TrainConfig
from s2s.config.documents import read_yaml
from s2s.config.kinds import SWITCH
from s2s.config.model import DropoutConfig, LengthConfig
from s2s.config.options import option
from s2s.config.presets import PRESETS
from s2s.config.search import SearchConfig
from s2s.config.support import Support
from s2s.files.storage import read_tensors, write_tensors
from s2s.model.ensemble import Ensemble
from s2s.search import cuda
from s2s.search.cpu import CpuSearch
from s2s.search.task import Task
from s2s.sockeye1.names import sockeye_name
from tests.helpers import (
    ROOT,
    TINY,
    child_environment,
    data_flags,
    finish,
    last_params,
    random_batch,
    run,
    start,
    tiny_model,
    train,
    weights,
)
from tests.search.test_cuda import make_tasks
from tests.sockeye1.writer import random_arrays, write_folder
from tests.test_formats import EXPECTED, FIXTURE, assert_ends_like_the_unbroken_run

EDITS = [  # a file, a line of it, and what goes in front of that line
    (
        "config/model.py",
        "    lhuc: tuple",
        '    step_gate: bool = option(True, SWITCH, "scale the output of each step", earlier=False)\n',
    ),
    (
        "model/decoder.py",
        "        self.layers = nn.ModuleList(cells)",
        "        self.step_gate = parameter(size) if config.step_gate else None\n",
    ),
    (
        "model/decoder.py",
        "        return DecoderState(step.output, tuple(running.layers)",
        "        if self.config.step_gate:\n"
        "            step = step._replace(output=step.output * self.decoder.step_gate.sigmoid())\n",
    ),
]


@pytest.fixture(scope="module")
def later_source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("later")
    shutil.copytree(ROOT / "s2s", folder / "s2s")
    for name, line, added in EDITS:
        path = folder / "s2s" / name
        text = path.read_text(encoding="utf-8")
        assert text.count(line) == 1
        path.write_text(text.replace(line, added + line), encoding="utf-8")
    return folder


@pytest.fixture
def later(later_source, tmp_path, monkeypatch):
    """Runs a command of the later release, in a copy of the version 1 fixtures."""
    monkeypatch.chdir(shutil.copytree(FIXTURE, tmp_path / "v1"))
    environment = child_environment(PYTHONPATH=str(later_source))
    return lambda *arguments: finish(start(*arguments, env=environment))


def test_with_a_new_option_version_1_opens_and_resumes(later, tmp_path):
    printed = later("score", "-m model -s dev.src -t dev.trg -sf dev.len --output-type json").lines
    assert [json.loads(line)["logprob"] for line in printed] == pytest.approx(EXPECTED["logprobs"], abs=1e-4)
    later("train", "--config train.yaml -o model --step-gate").refused("--step-gate is True, not False")
    assert "Resuming from update 7" in later("train", "--config train.yaml -o model").ok().err
    assert_ends_like_the_unbroken_run(tmp_path / "v1/model")


def test_with_a_new_option_sockeyes_models_open(later, tmp_path):
    write_folder(tmp_path / "old", random_arrays())
    flags = "-m", tmp_path / "old", "-i dev.src --output-type translation_with_score"
    assert later("translate", *flags).lines == run("translate", *flags).lines


def test_a_new_parameter_trains_and_no_fast_path_passes_it_over(later, toy, tmp_path):
    printed = []
    for backend in ("auto", "reference"):
        flags = "--optimizer sgd --initial-learning-rate 1 --backend", backend
        later("train", data_flags(toy), "-o", tmp_path / backend, TINY, *flags).ok()
        flags = "-i dev.src --output-type json --backend", backend
        printed.append([json.loads(line) for line in later("translate", "-m", tmp_path / "auto", *flags).lines])
    assert weights(tmp_path / "auto")["decoder.step_gate"].abs().max() > 1e-3
    assert_close(weights(tmp_path / "auto"), weights(tmp_path / "reference"), atol=1e-4, rtol=0)
    assert printed[0] == [pytest.approx(fields, abs=1e-4) for fields in printed[1]]
    run("translate", "-m", tmp_path / "auto").refused("step_gate", "upgrade")


def test_a_new_option_is_undecided(later_source):
    code = "from s2s.model import support as s; print(*(x.undecided() for x in (s.WHOLE_DECODER, s.BEAM_POOL)))"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=later_source, text=True)
    assert printed == "['step_gate'] ['step_gate']\n"


def test_every_fast_path_has_decided_on_every_option():
    names = [module.name for module in pkgutil.walk_packages(s2s.__path__, "s2s.") if "triton" not in module.name]
    found = {
        value: f"{name}.{key}"
        for name in names
        for key, value in vars(importlib.import_module(name)).items()
        if isinstance(value, Support)
    }
    assert len(found) >= 6
    for support, name in found.items():
        assert not support.undecided(), f"list these in {name}"
        assert {*support.any_value, *support.only} <= {key for group in support.groups for key in group.declared()}


def test_every_added_option_states_its_earlier_value():
    first = {*read_yaml(FIXTURE / "model/args.yaml"), *version1.LENGTHS}
    first |= {"precision", "no_cuda_graphs", "workers", "worker_timeout", "check_backend", "profile"}  # not in it
    declared = TrainConfig.declared() | LengthConfig.declared()
    assert not [name for name, spec in declared.items() if name not in first and spec.earlier is MISSING]


def test_fast_searches_leave_alone_the_options_and_task_fields_that_they_do_not_know(native):
    @dataclass(frozen=True)
    class LaterConfig(SearchConfig):
        """Search."""

        ban_repeats: bool = option(False, SWITCH, "")

    @dataclass
    class LaterTask(Task):
        prefix: list | None = None

    ensemble = Ensemble([tiny_model()], native)
    task = LaterTask(**vars(make_tasks(ensemble, [2])[0]))
    for ban_repeats, prefix, supported in [(False, None, True), (True, None, False), (False, [4], False)]:
        config, tasks = LaterConfig.build({"ban_repeats": ban_repeats}), [replace(task, prefix=prefix)]
        assert CpuSearch(ensemble, config).supports(tasks) == cuda.supports(ensemble, tasks, config) == supported


def test_the_whole_decoder_leaves_alone_a_dropout_that_it_does_not_know(native, monkeypatch):
    @dataclass(frozen=True)
    class LaterConfig(DropoutConfig):
        """Dropout."""

        zoneout: bool = option(False, SWITCH, "")

    asked = []
    monkeypatch.setattr(native, "whole_decoder", asked.append)
    for zoneout in (False, True):
        tiny_model().network.loss(native, random_batch([(2, 3)]), 0.0, LaterConfig(zoneout=zoneout))
    assert len(asked) == 1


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
