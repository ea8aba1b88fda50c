"""Models that Sockeye 1.18.115 trained, against its own answers."""

import json

import pytest

from s2s import checkpoint
from s2s.config.commands import TrainConfig
from tests.helpers import SHARED, column, needs_shared, run

pytestmark = needs_shared
every_model = pytest.mark.parametrize(
    "case", sorted(SHARED.glob("sockeye1/models/*")) or [None], ids=lambda p: p and p.name
)
SEARCHES = {
    "greedy": "--beam-size 1",
    "beam5": "",
    "beam5_gnmt": "--length-penalty-alpha 0.6 --length-penalty-beta 5",
}


def factors(case, flag):
    paths = sorted(case.glob("input.src.factor*"))
    return [flag, *paths] if paths else []


@every_model
@pytest.mark.parametrize("backend", ["fused", "reference"])
@pytest.mark.parametrize("batch_size", [1, 20])
def test_sockeyes_answers(case, backend, batch_size):
    expected = json.loads((case / "expected.json").read_bytes())["sentences"]
    usual = ["-m", case / "model", "--backend", backend, "--batch-size", batch_size, "--output-type", "json"]
    scored = run("score", usual, "-s", case / "input.src", "-t", case / "input.trg", factors(case, "-sf")).lines
    assert [json.loads(line)["logprob"] for line in scored] == pytest.approx([s["logprob"] for s in expected], abs=1e-4)

    def translate(flags):
        return list(
            map(json.loads, run("translate", usual, "-i", case / "input.src", factors(case, "-if"), flags).lines)
        )

    for name, flags in SEARCHES.items():
        results = translate(flags)
        assert [result["translation"] for result in results] == [s[name]["output"] for s in expected]
        assert [result["score"] for result in results] == pytest.approx([s[name]["score"] for s in expected], abs=1e-4)
    assert [result["translation"] for result in translate("--max-input-len 13")] == [s["beam5_split"] for s in expected]


@every_model
def test_its_flags_train_and_the_loss_falls(case, tmp_path):
    data = ["-s", case / "input.src", "-vs", case / "input.src", "-t", case / "input.trg", "-vt", case / "input.trg"]
    data += [*factors(case, "-sf"), *factors(case, "-vsf")]
    flags, _, adaptation = (case / "flags.txt").read_text().partition("--lhuc")
    flags += " --initial-learning-rate 0.01 --max-updates 8 --checkpoint-interval 4 --decode-and-evaluate 0"
    folder = tmp_path / "base"
    run("train", data, flags, "-o", folder).ok()
    if adaptation:
        run(
            "train", data, flags, "--lhuc all --params", folder / "params.best", "-o", folder := tmp_path / "adapted"
        ).ok()
    first, last = column(folder, "perplexity-val")
    assert last < first


@every_model
def test_its_args_yaml_works_as_config_and_agrees_with_its_config(case, caplog):
    config = TrainConfig.resolve(TrainConfig.gather({"config": case / "model/args.yaml"}), {})
    assert caplog.messages == [
        "Ignoring flags that have no effect in s2s: --disable-device-locking --lock-dir --bucket-width"
    ]
    stored = checkpoint.read_description(case / "model").model
    assert config.model.attention_size == stored.attention_size
    assert config.model.has_lhuc("decoder") == stored.has_lhuc("decoder")
    differing = {name for name, value in stored.values().items() if value != config.model.values()[name]}
    assert differing <= {"rnn_attention_num_hidden", "lhuc"}
