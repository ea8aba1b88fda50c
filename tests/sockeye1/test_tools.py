"""Sockeye's smaller commands, and its conventions."""

import gzip
import json

import numpy as np
import pytest
import torch

import s2s
from s2s.checkpoint import read_weights
from s2s.data.vocab import SPECIALS
from s2s.metrics.scores import rouge
from tests.helpers import column, data_flags, run, snapshot, train, weights, write_corpus, write_lines
from tests.sockeye1.writer import CONFIG, random_arrays, write_folder


@pytest.fixture
def old(tmp_path):
    return write_folder(tmp_path / "old", random_arrays())


def write_vocab(path, tokens):
    path.write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    return path


def test_vocab(tmp_path):
    first, second = write_lines(tmp_path / "a", ["b a é", "b <unk>"]), tmp_path / "b.gz"
    second.write_bytes(gzip.compress(b"c b a\n"))
    output = tmp_path / "vocab.json"
    run("vocab", "-i", first, second, "-o", output, "--num-words 3:3 --pad-vocab-to-multiple-of 8 --shared-vocab").ok()
    expected = {token: index for index, token in enumerate([*SPECIALS, "b", "a", "é", "<pad7>"])}
    assert output.read_text(encoding="utf-8") == json.dumps(expected, indent=4, ensure_ascii=False)
    assert "8 entries" in (tmp_path / "vocab.json.log").read_text()
    run("vocab", "-i", first, "-o", output, "--word-min-count 1:2").refused("--word-min-count")
    run("vocab", "-i", first, "-o", first).refused("also an input")


def test_lexical_constraints():
    text = "ein Bär\ta bear\tx \t\nplain\n\n"
    expected = ['{"text": "ein Bär", "constraints": ["a bear", "x"]}', '{"text": "plain"}', '{"text": ""}']
    assert run("lexical_constraints", stdin=text).lines == expected
    assert run("lexical_constraints", "--avoid", stdin="a\tb").lines == ['{"text": "a", "avoid": ["b"]}']


def test_rerank(tmp_path):
    lists = [
        {"translation": "x", "translations": ["x", "a b c d", "y"], "score": 1, "scores": [1, 2, 3], "sentence_id": 1},
        {"translations": ["p", "q"], "constraints": ["u", "v"], "finished": [True, False]},
        {"translations": []},
    ]
    flags = "-r", write_lines(tmp_path / "ref", ["a b c d", "p", "z"]), "-hy"
    flags += (write_lines(tmp_path / "nbest", map(json.dumps, lists)),)
    first, *others = run("rerank", *flags).lines
    expected = {"score": 2, "scores": [2, 3, 1], "sentence_id": 1, "translation": "a b c d"}
    assert first == json.dumps(expected | {"translations": ["a b c d", "y", "x"]})
    assert list(map(json.loads, others)) == lists[1:]
    assert run("rerank", *flags, "--output-best -m chrf").lines == ["a b c d", "p", ""]
    assert json.loads(run("rerank", *flags, "--return-score").lines[0])["scores"] == pytest.approx([100, 0, 0])
    run("rerank", *flags[:3], write_lines(tmp_path / "short", ["{}"])).refused("unequal")
    run("rerank", *flags[:3], write_lines(tmp_path / "bad", ["{}"] * 3)).refused("line 1", "translations")


def test_rerank_takes_translates_own_output(learnt, tmp_path):
    (line,) = run("translate", "-m", learnt, "--nbest-size 3 --attention", stdin="one two three").lines
    last = json.loads(line)["translations"][-1]
    flags = "-r", write_lines(tmp_path / "ref", [last]), "-hy", write_lines(tmp_path / "nbest", [line])
    fields = json.loads(run("rerank", *flags, "-m chrf").lines[0])
    assert fields["translation"] == last and fields["source_tokens"] == ["one", "two", "three"]
    assert "tokens" not in fields


def test_rerank_gives_the_probability_of_the_new_best(lexicon_model, tmp_path):
    (line,) = run("translate", "-m", lexicon_model, "--nbest-size 3", stdin="cistnea").lines
    before = json.loads(line)
    flags = "-r", write_lines(tmp_path / "ref", before["translations"][-1:])
    fields = json.loads(run("rerank", *flags, "-hy", write_lines(tmp_path / "nbest", [line]), "-m chrf").lines[0])
    assert fields["probability"] == before["probabilities"][-1] != before["probability"]


@pytest.mark.parametrize("flags", ["", "--norm -g 0.5"])
def test_embeddings(old, flags):
    table = torch.tensor(random_arrays()["target_embed_weight"])
    tokens = list(json.loads((old / "vocab.trg.0.json").read_text()))
    rows = torch.nn.functional.normalize(table) if flags else table
    expected = ["Input: b zebra"]
    for token, index in (("b", tokens.index("b")), ("zebra", 1)):
        similarities = (rows @ rows[index]).index_fill(0, torch.tensor(index), -1e9) / (0.5 if flags else 1)
        values, nearest = similarities.softmax(0).topk(2)
        expected += [
            f"{token} id={index}",
            *(f"  {tokens[k]} id={k} sim={v:.4f}" for v, k in zip(values, nearest, strict=True)),
        ]
    assert run("embeddings", "-m", old, "-s target -k 2", flags, stdin="\nb zebra\n").lines == [*expected, ""]


def test_embeddings_that_both_sides_share(toy, out):
    train(toy, out, "--weight-tying --weight-tying-type src_trg").ok()
    source, target = (run("embeddings", "-m", out, "-s", side, stdin="one").lines for side in ("source", "target"))
    assert source == target and len(source) == 8


@pytest.mark.parametrize("side, token, file", [("source", "a", "src"), ("target", "A", "trg")])
def test_embeddings_of_an_ensemble_add_up_its_members_similarities(lexicon_model, side, token, file):
    ids = json.loads((lexicon_model / f"vocab.{file}.0.json").read_text())
    stored = read_weights(lexicon_model / "params.best")
    tables = [table for name, table in stored.items() if name.endswith(f"embeddings.{side}")]
    similarities = sum(table @ table[ids[token]] for table in tables).index_fill(0, torch.tensor(ids[token]), -1e9)
    value, nearest = similarities.softmax(0).max(0)
    _, found, similarity = run("embeddings", "-m", lexicon_model, "-k 1 -s", side, stdin=token).lines[2].split()
    assert len(tables) > 1 and found == f"id={nearest}"
    assert float(similarity.removeprefix("sim=")) == pytest.approx(float(value), abs=1e-3)


def test_extract_parameters(old, learnt, tmp_path):
    run("extract_parameters", "--input", old, "--names target_output_bias -o", tmp_path / "old").ok()
    assert np.array_equal(np.load(tmp_path / "old.npz")["target_output_bias"], random_arrays()["target_output_bias"])
    result = run(
        "extract_parameters", learnt / "params.best", "-l -o", tmp_path / "new.npz", "-n target_output_bias output.bias"
    )
    arrays = np.load(tmp_path / "new.npz")
    assert all(
        np.array_equal(arrays[name], weights(learnt)["output.bias"]) for name in ("target_output_bias", "output.bias")
    )
    assert "output.bias: shape=(14,) (Sockeye: target_output_bias)" in result.ok().err
    run("extract_parameters", old, "-o", tmp_path / "x", "-n target_output_bais").refused("target_output_bias")
    run("extract_parameters", old, "-n target_output_bias").refused("--output")


@pytest.mark.parametrize("order", [SPECIALS, ("<pad>", "</s>", "seven", "<unk>", "<s>")], ids=["usual", "moved"])
def test_init_embedding_starts_a_run(toy, learnt, tmp_path, out, order):
    pretrained = np.random.default_rng(0).normal(0, 3, (6, 8))
    np.save(tmp_path / "vectors.npy", pretrained)
    vocabs = (
        write_vocab(tmp_path / "in", [*SPECIALS, "two", "one"]),
        write_vocab(tmp_path / "out", [*order, "one", "six"]),
    )
    flags = "-w", tmp_path / "vectors.npy", "-i", vocabs[0], "-o", vocabs[1], "-f", tmp_path / "init"
    run("init_embedding", *flags).refused("[1, 1, 1, 2]")
    run("init_embedding", *flags, "-n source_embed_weight").ok()
    train(toy, out, "--params", tmp_path / "init", "--allow-missing-params --source-vocab", vocabs[1]).ok()
    table, ids = weights(out, 0)["embeddings.source"], json.loads((out / "vocab.src.0.json").read_text())
    assert np.allclose(table[:4], pretrained[:4]) and np.allclose(table[ids["one"]], pretrained[5])
    assert 1 < table[ids["six"]].std() < 6

    flags = (
        "-w",
        learnt / "params.best",
        "-i",
        learnt / "vocab.trg.0.json",
        "-o",
        write_vocab(tmp_path / "de", [*SPECIALS, "acht"]),
    )
    run("init_embedding", *flags, "-n target_output_bias -f", tmp_path / "bias").ok()
    known = json.loads((learnt / "vocab.trg.0.json").read_text())
    assert read_weights(tmp_path / "bias")["target_output_bias"][4] == weights(learnt)["output.bias"][known["acht"]]


def test_special_symbols_at_other_ids(old, tmp_path, out):
    arrays, tokens = random_arrays(), {}
    for side, names in (
        ("src", ["source_embed_weight"]),
        ("trg", [name for name in arrays if name.startswith("target_")]),
    ):
        entries = list(json.loads((old / f"vocab.{side}.0.json").read_text()))
        order = [0, *range(len(entries) - 1, 0, -1)]
        tokens[side] = [entries[index] for index in order]
        arrays |= {name: arrays[name][order] for name in names}
    moved = write_folder(tmp_path / "moved", arrays)
    for side, entries in tokens.items():
        write_vocab(moved / f"vocab.{side}.0.json", entries)
    run("convert", moved, tmp_path / "converted").ok()
    data = data_flags(write_corpus(tmp_path, [("a b", "c")], [("a b", "c")]))
    run("train", data, "--params", moved, "-o", out, "--max-updates 1").ok()

    def results(folder, **options):
        return [
            (r.text, round(r.score, 4))
            for r in s2s.Translator(folder, **options).translate(["a b c", "b x"], max_output_length=5)
        ]

    assert results(moved) == results(tmp_path / "converted") == results(out, checkpoints=0) == results(old)
    lexicon = np.full((len(tokens["src"]), 1), tokens["trg"].index("c"))
    np.save(tmp_path / "lexicon.npy", lexicon)
    (listed,) = run("lexicon", "inspect -m", moved, "-l", tmp_path / "lexicon.npy", stdin="a").lines[1:2]
    assert " c(" in listed and " a(" not in listed


def test_a_model_with_a_length_task_opens_without_its_head(old, tmp_path):
    head = {
        "length_ratio_layer_dense0_weight": np.ones((1, 4), "f4"),
        "length_ratio_layer_dense0_bias": np.ones(1, "f4"),
    }
    config = CONFIG.replace("config_length_task: null", "config_length_task: !LengthRatioConfig {num_layers: 1}")
    assert config != CONFIG
    folder = write_folder(tmp_path / "length", random_arrays() | head, config)
    before = snapshot(folder)
    assert run("translate", "-m", folder, stdin="a b").lines == run("translate", "-m", old, stdin="a b").lines
    run("translate", "-m", folder, "--brevity-penalty-type learned").refused("learned")
    assert snapshot(folder) == before


def test_rouge_by_hand():
    output, reference = ["a", "b", "b", "c"], ["a", "b", "d", "c", "e"]
    assert rouge("rouge1", output, reference) == pytest.approx(2 * 1 * 0.6 / 1.6)
    assert rouge("rouge2", output, reference) == pytest.approx(2 * (1 / 3) * (1 / 4) / (1 / 3 + 1 / 4))
    assert rouge("rougel", output, reference) == pytest.approx(2.5625 * 0.6 * 0.75 / (0.6 + 1.5625 * 0.75))
    assert {rouge(name, [], reference) for name in ("rouge1", "rouge2", "rougel")} == {0}


def test_evaluate_prints_several_files_as_sockeye_does(tmp_path):
    texts = {"ref": ["a b", "c d"], "first": ["a b", "c x"], "second": ["x y", "c x"]}
    reference, *outputs = (write_lines(tmp_path / name, lines) for name, lines in texts.items())
    flags = "-r", reference, "-i", *outputs, "--no-sacrebleu --metrics rouge1"
    assert run("evaluate", *flags, "rouge2").lines == ["0.500\t0.354\t0.250\t0.354"]
    assert run("evaluate", *flags, "--sentence").lines == [f"{value:.3f}\t(-)" for value in (1, 0.5, 0, 0.5)]


def test_rouge_picks_checkpoints(toy, out, tmp_path):
    train(toy, out, "--optimized-metric rouge1 --max-updates 40 --checkpoint-interval 20").ok()
    values = column(out, "rouge1-val")
    assert (out / "params.best").read_bytes() == (out / f"params.0000{1 + np.argmax(values)}").read_bytes()
    assert max(values) > 1
    run("average", out, "-n 1 --metric rouge1 -o", tmp_path / "average").ok()
    assert read_weights(tmp_path / "average")["output.bias"].equal(weights(out)["output.bias"])
