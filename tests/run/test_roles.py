"""A member may be fitted by counting, may only rescore, and may need autograd in its helper."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
import yaml

import s2s
from s2s import checkpoint
from s2s.config.families import FAMILIES, Family
from s2s.config.transducer import TransducerConfig
from s2s.export.runtime import OnnxTranslator
from s2s.model.transducer.network import TransducerNetwork
from tests.helpers import TINY_MEMBERS, pronounced_rows, run, weights, write_rows

ROWS = pronounced_rows(40, 1)
SCHEDULE = {"learning_rate_scheduler_type": "linear", "learning_rate_decay_length": 8}


@dataclass(frozen=True)
class CountedConfig(TransducerConfig):
    """A family without gradients."""

    is_counted = True


class CountedNetwork(TransducerNetwork):
    def count(self, corpus):
        for weight in self.parameters():
            weight.data.fill_(len(corpus) / 1000)


@pytest.fixture
def train(tmp_path, out):
    def with_members(*members, flags=""):
        config = {"preset": "auto", "members": [SCHEDULE | member for member in members]}
        (tmp_path / "a.yaml").write_text(yaml.safe_dump(config))
        rows = write_rows(tmp_path / "rows.tsv", ROWS)
        return run("train", rows, "-o", out, "--config", tmp_path / "a.yaml", TINY_MEMBERS, flags)

    return with_members


def test_a_counted_member_sees_every_row_and_takes_no_update(train, out, monkeypatch):
    monkeypatch.setitem(FAMILIES, "counted", Family(f"{__name__}:CountedConfig", f"{__name__}:CountedNetwork"))
    log = train({"family": "recurrent"}, {"family": "counted"}).ok().err
    assert "Training: member 2 of 2 is done after 0 updates" in log
    counted = torch.cat([weight.flatten() for name, weight in weights(out).items() if name.startswith("members.1.")])
    assert counted.unique().tolist() == pytest.approx([len(ROWS) / 1000])
    assert len(run("translate", "-m", out, stdin="tasca").lines) == 1


def test_a_member_that_only_rescores_adds_no_candidates(train, out, tmp_path):
    train({"family": "transducer"}, {"family": "recurrent", "rescores_only": True}, flags="--no-known-words").ok()
    assert [member.rescores_only for member in checkpoint.read_description(out).model.ensemble_members] == [False, True]
    run("export", "-m", out, "-o", tmp_path / "model.onnx").ok()
    words = [word for word, _ in pronounced_rows(8, 2)]
    before = s2s.Translator(out).translate(words, nbest_size=5)
    exported = OnnxTranslator(tmp_path / "model.onnx").translate(words)
    assert [result.text for result in exported] == [result.text for result in before]

    changed = {name: -weight if name.startswith("members.1.") else weight for name, weight in weights(out).items()}
    checkpoint.write_tensors(out / "params.best", changed)
    after = s2s.Translator(out).translate(words, nbest_size=5)
    for old, new in zip(before, after, strict=True):
        assert {other.text for other in old.alternatives} == {other.text for other in new.alternatives}
    assert not np.allclose([result.score for result in before], [result.score for result in after])


def test_some_member_must_search(train):
    train({"family": "recurrent", "rescores_only": True}, {"family": "transducer", "backward": True}).refused("forward")


@pytest.mark.slow
def test_helpers_can_use_autograd_after_their_parent_has(train):
    """Beside an accelerator, a backward pass starts threads, and a forked child could then not make its own."""
    torch.ones(1, requires_grad=True).sum().backward()
    log = train({"family": "recurrent"}, {"family": "transducer"}, flags="--backend reference --workers 2").ok().err
    assert "2 at a time" in log and log.count("is done after 8 updates") == 2


def test_words_stay_on_the_cpu_beside_a_gpu(train, out, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr("s2s.backends.device.why_gpu_is_unusable", lambda index: None)
    assert "on the CPU" in train({"family": "recurrent"}, {"family": "transducer"}).ok().err
    assert len(run("translate", "-m", out, stdin="tasca").lines) == len(s2s.Translator(out).translate(["tasca"])) == 1
