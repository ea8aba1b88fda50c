"""A family is its own folder, its config and one line of registration."""

import ast

import pytest

import s2s
from s2s.config.families import FAMILIES, Family
from tests.helpers import ROOT, column, data_flags, last_params, run, write_corpus

FLAGS = (
    "--family bag --bag-size 12 --tokenizer word --no-shared-vocab --batch-size 200 --initial-learning-rate 0.05 "
    "--learning-rate-warmup 0 --learning-rate-decay-length 200 --checkpoint-interval 30"
)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(
        FAMILIES, "bag", Family("tests.model.bag.config:BagConfig", "tests.model.bag.network:BagNetwork")
    )


def train(data, folder, *flags):
    return run("train", data_flags(data), "-o", folder, FLAGS, "--max-updates 90", *flags)


@pytest.fixture
def bag(big_toy, out):
    train(big_toy, out).ok()
    return out


def test_it_trains_and_resumes_exactly(bag, big_toy, tmp_path):
    assert column(bag, "ser-val")[-1] == 0
    train(big_toy, tmp_path / "broken", "--max-updates 40").ok()
    run("train", "--config", tmp_path / "broken/args.yaml", "--max-updates 90").ok()
    assert last_params(tmp_path / "broken") == last_params(bag)
    train(big_toy, bag, "--bag-size 8").refused("--bag-size is 8, not 12")


def test_it_searches_and_scores(bag):
    translator, lines = s2s.Translator(bag), ["one two three", "<b>six</b> ten"]
    results = translator.translate(lines, nbest_size=2, attention=True)
    assert [result.text for result in results] == ["eins zwei drei", "<b>sechs</b> zehn"]
    assert results[0].attention.argmax(1).tolist() == [0, 1, 2, 3]
    assert translator.score(lines[:1], ["eins zwei drei"])[0].score == pytest.approx(results[0].score, abs=1e-5)
    assert "neun" in translator.translate([{"text": "one two", "constraints": ["neun"]}])[0].text


def test_it_joins_a_recurrent_model_in_an_ensemble(bag, learnt):
    assert run("translate", "-m", bag, learnt, "--check-backend", stdin="five one six").lines == ["fünf eins sechs"]


def test_it_is_tuned_with_new_words(bag, tmp_path):
    pairs = [("one eleven two", "eins elf zwei")] * 9
    train(write_corpus(tmp_path / "data", pairs, pairs), tmp_path / "tuned", "--params", bag).ok()
    assert run("translate", "-m", tmp_path / "tuned", stdin=pairs[0][0]).lines == [pairs[0][1]]


def test_what_it_lacks_is_refused(bag, big_toy, tmp_path):
    run("export", "-m", bag, "-o", tmp_path / "bag.onnx").refused("family bag", "--format s2s")
    train(big_toy, tmp_path / "other", "--rnn-num-hidden 8").refused("--rnn-num-hidden", "--family bag")
    train(big_toy, tmp_path / "other", "--family box").refused(
        "box", "recurrent, transducer, labeller, ngram, ensemble, bag"
    )


def test_only_the_recurrent_family_imports_its_own_modules():
    for path in ROOT.glob("s2s/**/*.py"):
        modules = {node.module for node in ast.walk(ast.parse(path.read_bytes())) if isinstance(node, ast.ImportFrom)}
        assert "recurrent" in path.parts or not [name for name in modules if name.startswith("s2s.model.recurrent")]
