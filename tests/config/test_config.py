import subprocess
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from s2s.__main__ import COMMANDS
from s2s.config.commands import TrainConfig
from s2s.config.documents import dump_yaml, parse_json, parse_yaml
from s2s.config.presets import PRESETS
from s2s.config.training import OPTIMIZER_SETTINGS
from s2s.errors import InputError
from tests.helpers import ROOT, child_environment, run

NEEDED = {"pairs": "t", "validation_pairs": "v", "output": "o"}


def load(tmp_path, text, **flags):
    path = tmp_path / "c.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return TrainConfig.resolve(TrainConfig.gather(NEEDED | flags | {"config": path}), {})


def test_yaml_as_typed(tmp_path):
    config = load(
        tmp_path,
        "num-layers: 6:6\nnum_embed: 512:32\ninitial_learning_rate: 1e-4\nembed-dropout: 0:0.2\nseed: 010\n"
        "checkpoint_frequency: 1e\nlowercase: yes\nparams: no\nmetrics: perplexity accuracy\nmax_updates: 1e3\n"
        "learning_rate_decay_optimizer_states_reset: off\noptimizer_params: {beta2: 0.98}\nmomentum:\n",
    )
    assert (config.model.num_layers, config.model.num_embed) == ((6, 6), (512, 32))
    assert (config.schedule.initial_learning_rate, config.dropout.embed_dropout, config.seed) == (1e-4, (0, 0.2), 10)
    assert (config.checkpoint.checkpoint_interval, config.data.text.lowercase, config.tuning.params) == (
        "1e",
        True,
        "no",
    )
    assert (config.checkpoint.metrics, config.limits.max_updates) == (("perplexity", "accuracy"), 1000)
    assert config.optim.settings()["beta2"] == 0.98


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_yaml_as_windows_saves_it(tmp_path, encoding):
    assert load(tmp_path, "seed: 3\r\nparams: é\r\n".encode(encoding)).tuning.params == "é"


def test_flags_win_over_the_file_and_that_over_a_preset(tmp_path):
    config = load(tmp_path, "preset: small\nbatch_size: 7\nseed: 1\nlowercase: true\n", seed="2", lowercase=False)
    assert (config.seed, config.batch.batch_size, config.data.text.lowercase) == (2, 7, False)
    assert config.data.text.tokenizer == ("bpe", "bpe")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("num_layer: 2", "c.yaml: unknown option 'num_layer'; did you mean num_layers"),
        ("seed: 1\nseed: 2", "line 2: the key 'seed' appears twice"),
        ("batch-size: 1\nbatch_size: 2", "--batch-size is given twice"),
        ("seed: [1", "not valid YAML"),
        ("- a", "one YAML mapping"),
        ("seed: 1\n---\nseed: 2", "one YAML mapping"),
        ("seed: {a: 1}", "--seed: expected a single value"),
        ("seed: !!python/object/apply:os.getpid []", "line 1: this tag asks for a Python object"),
        ("seed: " + "[" * 5000, "nested deeper"),
        ("seed: &a [*a]", "no finished anchor"),
        ("a0: &a0 [x]\n" + "".join(f"a{k + 1}: &a{k + 1} [*a{k}, *a{k}, *a{k}]\n" for k in range(30)), "limit of"),
        ("#" * 300_000, "larger than the limit"),
        (b"seed: 1\nparams: caf\xe9", "line 2: not valid UTF-8"),
        (bytes(range(1, 32)), "not a YAML text file"),
    ],
    ids=lambda value: repr(value)[:25],
)
def test_bad_yaml(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_json_limits():
    assert parse_json('{"a": "' + "[" * 100 + '\\""}', "x") == {"a": "[" * 100 + '"'}
    for text in ("[" * 40 + "]" * 40, '{"a": NaN}', "1" * 5000, '"' + "\\" * 100_001):
        with pytest.raises(InputError, match="^x: "):
            parse_json(text, "x")


VALUES = st.recursive(
    st.one_of(
        st.none(), st.booleans(), st.integers(), st.text("01.:-e,ab²", max_size=5), st.sampled_from(["nan", "inf"])
    ),
    lambda inner: st.one_of(st.lists(inner, max_size=3), st.dictionaries(st.text("ab", max_size=2), inner, max_size=2)),
    max_leaves=4,
)


@pytest.mark.parametrize("name", [*TrainConfig.declared(), "kvstore", "length_task"])
def test_any_value_is_refused_in_a_line_or_survives_being_saved(name):
    @settings(max_examples=12)
    @given(VALUES)
    def check(value):
        try:
            given = TrainConfig.gather(NEEDED | parse_yaml(yaml.safe_dump({name: value}), "x"))
            config = TrainConfig.resolve(given, {})
        except InputError as error:
            assert "\n" not in str(error)
        else:
            assert TrainConfig.build(parse_yaml(dump_yaml(config.values()).decode(), "x")) == config

    check()


@given(st.text(":-[]{}&*!|>'\"%@#, \n\tab1\\U", max_size=30))
def test_any_text_is_a_mapping_or_refused(text):
    try:
        assert isinstance(parse_yaml(text, "x"), dict)
    except InputError as error:
        assert str(error).startswith("x")


@pytest.mark.parametrize(
    "flags",
    [
        "--embed-dropout 1.5",
        "--rnn-dropout-inputs 0.1:1",
        "--rnn-num-hidden 15",
        "--num-layers 0:1",
        "--num-layers 1:2:3",
        "--batch-size 0",
        "--label-smoothing nan",
        "--initial-learning-rate=-1",
        "--checkpoint-interval 0e",
        "--rnn-first-residual-layer 1",
        "--rnn-cell-type glnlstm",
        "--rnn-dropout-recurrent 0.1 --rnn-cell-type gru",
        "--rnn-context-gating --rnn-attention-in-upper-layers",
        "--weight-tying",
        "--momentum 0.9",
        "--learning-rate-scheduler-type cosine",
        "--optimizer-params beta3:0.1",
        "--optimizer-params beta1:1",
        "--learning-rate-schedule 0.1:10",
        "--device-ids 0 0",
        "--device-ids 0 -1",
        "--workers 3 --device-ids -2",
        "--workers 0",
        "--worker-timeout 0",
        "--device-id 0",
        "--encoding nonsense",
        "--threads 0",
        "--source x",
    ],
)
def test_bad_flags_are_refused_by_name(flags, out):
    command = "--encoder rnn --pairs t --validation-pairs v -o", out, flags
    run("train", *command).refused(flags.split()[0].split("=")[0])
    assert not out.exists()


def test_more_bad_flags():
    run("translate", "-m x --beam-size 0").refused("--beam-size")
    run("translate", "-m x --nbest-size 0").refused("--nbest-size")
    run("translate", "-m x --beem-size 3").refused("did you mean --beam-size")
    run("translate", "-m x --device-ids 0 1").refused("--device-ids", "only training")
    run("score", "-m x -s x -t x --device-ids -2").refused("--device-ids", "only training")
    run("translate").refused("--models is required")
    run("average", "-o x").refused("inputs is required")


@pytest.mark.parametrize("path", sorted(ROOT.glob("recipes/*/*.yaml")), ids=lambda path: path.name)
def test_recipes_are_valid_and_hold_no_paths(path):
    given = TrainConfig.gather({"config": path})
    assert not {"source", "target", "pairs", "output", "validation_source"} & given.keys()
    TrainConfig.resolve(given | NEEDED, {})


@pytest.mark.parametrize("name", PRESETS)
def test_presets_name_real_options(name):
    assert TrainConfig.resolve(TrainConfig.gather(PRESETS[name] | NEEDED), {}).model.num_layers != (6, 6)


@pytest.mark.parametrize("name", PRESETS)
@pytest.mark.parametrize("optimizer", [name for name in OPTIMIZER_SETTINGS if name != "adamw"])
def test_another_optimizer_keeps_its_own_settings_under_a_preset(tmp_path, name, optimizer):
    config = load(tmp_path, f"preset: {name}\n", optimizer=optimizer)
    momentum = {"momentum": 0.9} if optimizer in ("sgd", "nag") else {}
    assert config.optim.settings() == OPTIMIZER_SETTINGS[optimizer] | momentum and not config.optim.weight_decay


@pytest.mark.parametrize("flags", [{}, {"optimizer": "adamw"}])
def test_a_preset_sets_up_its_own_optimizer(tmp_path, flags):
    assert load(tmp_path, "preset: small\n", **flags).optim.settings()["beta2"] == 0.98


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("flag", ["--help", "--no-such-flag"])
def test_help_and_bad_flags_need_no_torch(command, flag):
    line = [sys.executable, "-X", "importtime", "-m", "s2s", command, flag]
    result = subprocess.run(line, capture_output=True, text=True, env=child_environment())
    assert result.returncode == (0 if flag == "--help" else 2)
    assert ("--config FILE" in result.stdout) == (flag == "--help")
    assert "s2s.config" in result.stderr and "torch" not in result.stderr
