"""Arrays of feature vectors as the source."""

import json
import pickle
import random
import shutil
import threading

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import s2s
from s2s.backends import Backend
from s2s.config.model import DropoutConfig
from s2s.data import vectors
from s2s.data.batches import make_batch
from s2s.data.corpus import Corpus
from s2s.data.vectors import Vectors, VectorSide
from s2s.model.layers import Rates
from s2s.model.padding import pad_batch
from s2s.model.recordings import Objective
from tests.helpers import (
    TINY,
    finish,
    last_params,
    lines_of,
    random_corpus,
    run,
    start,
    tiny_model,
    weights,
    write_lines,
    write_rows,
)

WORDS = ["red", "green", "blue", "black"]
LEARN = (
    "--num-layers 1 --rnn-num-hidden 32 --num-embed 8 --batch-size 100 --initial-learning-rate 0.01 --max-updates 250"
)
IMAGE = "--encoder image-pretrain-cnn --image-encoder-num-hidden 10"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Each vector marks one word. Names have capitals, spaces and decomposed accents, which must stay."""
    folder, rng = tmp_path_factory.mktemp("arrays"), random.Random(0)
    (folder / "root").mkdir()
    for part, count in (("train", 150), ("dev", 8)):
        rows = []
        for number in range(count):
            ids = rng.sample(range(4), rng.randint(1, 4))
            array, name = np.eye(5)[ids], f"{part}  E\u0301{number}.np{'yz'[number % 2]}"
            np.savez(folder / "root" / name, data=array) if number % 2 else np.save(folder / "root" / name, array)
            rows.append((name, " ".join(WORDS[index] for index in ids)))
        write_rows(folder / f"{part}.tsv", rows)
        for suffix, lines in zip(("list", "txt"), zip(*rows, strict=True), strict=True):
            write_lines(folder / f"{part}.{suffix}", lines)
    return folder


def files(data):
    training = ["-sr", data / "root", "-s", data / "train.list", "-t", data / "train.txt"]
    return [*training, "-vs", data / "dev.list", "-vt", data / "dev.txt"]


@pytest.fixture(scope="module")
def model(data):
    assert not run("train", files(data), LEARN, "--lowercase --bleu-tokenize char -o", data / "model").ok().warnings
    return data / "model"


def test_it_learns_and_every_search_agrees(data, model):
    flags = "-m", model, "-sr", data / "root", "-i", data / "dev.list"
    expected = lines_of(data / "dev.txt")
    for more in ("", "--backend reference", "-b 1", "--fast", ["-m", model, model]):
        assert run("translate", *flags, more).lines == expected
    printed = [json.loads(line) for line in run("translate", *flags, "--attention").lines]
    count = len(expected[0].split())
    assert np.shape(printed[0]["attention"]) == (count + 1, count) and printed[0]["source_tokens"][0] == "0"
    scores = run("score", "-m", model, "-sr", data / "root", "-s", data / "dev.list", "-t", data / "dev.txt").lines
    assert list(map(float, scores)) == pytest.approx([fields["score"] for fields in printed], abs=2e-3)


def test_the_api_takes_arrays_of_each_shape_and_paths(data, model):
    translator, rows = s2s.Translator(model), np.eye(5)
    grid = rows[[2, 0, 1, 3]].T.reshape(5, 2, 2)
    path = data / "root" / lines_of(data / "dev.list")[0]
    lines = [rows[[1, 0]], rows[2], grid, torch.eye(5)[:2], path, "", {"text": rows[:1], "constraints": ["blue </s>"]}]
    texts = [result.text for result in pickle.loads(pickle.dumps(translator)).translate(lines)]
    assert texts[:-1] == ["green red", "blue", "blue red green black", "red green", lines_of(data / "dev.txt")[0], ""]
    assert texts[-1].endswith("blue")
    good, bad = translator.score([rows[:2]] * 2, ["red green", "black"])
    assert good.logprob > bad.logprob + 3
    assert not translator.translate([np.tile(rows, (60, 1))])[0].error  # far longer than any in training
    for lines, message in (
        ([rows[:, :4]], "not 5"),
        ([rows * np.nan], "not finite"),
        (rows, "one array"),
        ([{}], "numbers"),
    ):
        with pytest.raises(s2s.S2SError, match=message):
            translator.translate(lines)


def spoil(path, fault):
    match fault:
        case "cannot be read":
            path.unlink()
        case "not 5":
            np.save(path, np.ones((2, 4)))
        case "not finite":
            np.save(path, np.full((2, 5), 1e300))
        case "pickle":
            np.save(path, np.array([{}], object))
        case "whole":
            path.write_bytes(path.read_bytes()[:-8])
        case "shape":
            np.save(path, np.ones((1, 5, 2, 2)))


@pytest.mark.parametrize("fault", ["cannot be read", "not 5", "not finite", "pickle", "whole", "shape"])
def test_a_bad_array_is_an_error_with_its_line(data, model, tmp_path, out, fault):
    copy = shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("model"))
    spoil(copy / "root" / lines_of(copy / "dev.list")[2], fault)
    run("train", files(copy), TINY, "-o", out).refused("dev.list", "line 3", fault)
    result = run("translate", "-m", model, "-sr", copy / "root", "-i", copy / "dev.list").refused("line 3", fault)
    assert len(result.out.splitlines()) == 2
    run("score", "-m", model, "-sr", copy / "root", "--pairs", copy / "dev.tsv").refused("line 3", fault)
    spoil(copy / "root" / lines_of(copy / "train.list")[6], fault)
    run("train", files(copy), TINY, "-o", out).refused("train.list, line 7", fault)
    assert not (out / "config.yaml").exists()


@pytest.mark.parametrize(
    "flags", ["", f"{IMAGE} --image-encoder-global-vector --tokenizer bpe --subword-vocab-size 24"]
)
@pytest.mark.slow
def test_resuming_is_exact_with_any_workers(data, tmp_path, out, flags):
    flags = (
        "-sr",
        data / "root",
        "--pairs",
        data / "train.tsv",
        TINY,
        flags,
        "--validation-split 10 --update-interval 2",
    )
    flags += ("--rnn-decoder-hidden-dropout 0 --optimizer sgd --decode-and-evaluate 3",)
    assert "FAILED" not in run("train", *flags, "-o", tmp_path / "whole", "--max-updates 12 --check-backend").ok().err
    run("train", *flags, "-o", out, "--max-updates 5").ok()
    run("train", "--config", out / "args.yaml", "--max-updates 12").ok()
    assert last_params(out) == last_params(tmp_path / "whole")
    for updates in (5, 12):
        finish(start("train", *flags, "--workers 2 -o", tmp_path / "two", f"--max-updates {updates}")).ok()
    assert_close(weights(tmp_path / "two", 2), weights(out, 2), atol=1e-5, rtol=0)


def test_batches_are_read_ahead_of_the_step(data, out, monkeypatch):
    threads, pad = [], VectorSide.pad
    monkeypatch.setattr(
        VectorSide, "pad", lambda *given: threads.append(threading.current_thread().name) or pad(*given)
    )
    run("train", files(data), TINY, "-o", out, "--max-updates 30").ok()
    assert sum("read-ahead" in name for name in threads) >= 29


def test_several_captions_are_one_images_references(data, out, tmp_path):
    name = lines_of(data / "dev.list")[0]
    captions = write_rows(tmp_path / "captions.tsv", [(name, "red"), (name, "blue"), (name, "red green")])
    flags = "--validation-pairs", captions, TINY, "--decode-and-evaluate -1 -o", out
    assert "translates 1 of 1 sentences" in run("train", files(data)[:6], *flags).ok().err


def test_sockeyes_command_lines(data, out):
    flags = (
        "-vsr",
        data / "root",
        IMAGE,
        "--decoder rnn --no-image-encoder-global-descriptor --max-output-length 9 --use-cpu",
    )
    flags += ("-sis 3 224 224 --load-all-features-to-memory --image-positional-embedding-type none",)
    run("image_captioning.train", files(data), TINY, *flags, "-o", out).ok()
    shapes = {
        name: tuple(weight.shape) for name, weight in weights(out).items() if not name.startswith("decoder.layers")
    }
    assert shapes["encoder.local.weight"] == (10, 5) and shapes["encoder.pooled.weight"] == (10, 10)
    assert shapes["decoder.hidden.weight"] == (16, 26) and shapes["decoder.starts.0.linear.weight"] == (16, 10)
    line = json.dumps({"text": lines_of(data / "dev.list")[0], "constraints": ["blue"]})
    flags = "--models", out, "--source-root", data / "root"
    (caption,) = run("image_captioning.captioner", *flags, "--json-input --max-output-length 20", stdin=line).lines
    assert "blue" in caption
    run("image_captioning.captioner", *flags, "--extract-image-features").refused("does not support")
    flags = "-m", out, "-sr", data / "root", "-s", data / "dev.list", "-t", data / "dev.txt"
    assert len(run("image_captioning.score", *flags).lines) == 8


def test_what_needs_text_is_refused_by_name(data, model, learnt, tmp_path, out):
    for flags in ("--copy", "--hallucinate 5", "--weight-tying --weight-tying-type src_trg"):
        run("train", files(data), TINY, flags, "-o", out).refused("--source-root")
    run("train", files(data)[2:], TINY, IMAGE, "-o", out).refused("--source-root")
    run("train", files(data)[2:], "--params", model, "-o", out).refused("reads arrays")
    run("serve", "-m", model, "--port 0").refused("arrays", "server")
    run("export", "-m", model, "-o", tmp_path / "model.onnx").refused("arrays")
    run("translate", "-m", model, "--protect").refused("--protect")
    run("translate", "-m", model, "-o", tmp_path / "image.npy").refused("array")
    run("translate", "-m", learnt, "-sr", data).refused("--source-root")


def test_a_file_with_several_arrays_must_name_one(tmp_path):
    np.savez(tmp_path / "one.npz", np.ones(3))
    assert vectors.read_vectors(tmp_path / "one.npz", "").shape == (1, 3)
    np.savez(tmp_path / "two.npz", np.ones(3), np.ones(3))
    with pytest.raises(s2s.S2SError, match="2 arrays"):
        vectors.read_vectors(tmp_path / "two.npz", "")


def vector_batch(lengths, with_eos, seed=0):
    rng = np.random.default_rng(seed)
    arrays = [Vectors.from_array(rng.normal(size=(length, 5)), "", 5) for length, _ in lengths]
    corpus = Corpus(VectorSide.of(arrays, 5), random_corpus(lengths, seed).target)
    return make_batch(corpus, np.arange(len(lengths)), with_eos)


GLOBAL = {"encoder": "image-pretrain-cnn", "image_encoder_num_hidden": 12, "image_encoder_global_vector": True}


def test_the_image_encoder_is_sockeyes():
    encoder, batch = tiny_model(vector_size=5, **GLOBAL).network.encoder, vector_batch([(4, 1), (2, 1)], True)
    states = encoder(Backend(), batch.source.tokens, batch.source.lengths, Rates()).states
    local = (batch.source.tokens[:2, 1] @ encoder.local.weight.T).relu()
    expected = torch.cat([local, (encoder.pooled.weight @ local.mean(0)).relu()[None], torch.zeros(2, 12)])
    assert_close(states[1], expected)


@pytest.mark.parametrize(
    "options",
    [
        {"num_layers": 2, "rnn_projection_size": 4},
        GLOBAL
        | {"num_layers": 2, "rnn_attention_in_upper_layers": True, "rnn_enc_last_hidden_concat_to_embedding": True},
        GLOBAL | {"rnn_attention_type": "dot", "rnn_context_gating": True},
        GLOBAL | {"rnn_attention_type": "bilinear", "rnn_decoder_state_init": "zero"},
        GLOBAL | {"rnn_attention_type": "mhdot", "rnn_attention_mhdot_heads": 3},
        GLOBAL | {"rnn_attention_type": "coverage", "rnn_attention_coverage_type": "gru"},
    ],
    ids=range(6),
)
def test_fast_paths_equal_the_reference(native, options):
    network = tiny_model(vector_size=5, **options).network
    dropout = DropoutConfig.build({"rnn_dropout_inputs": 0.2, "rnn_dropout_states": 0.2, "encoder_output_dropout": 0.2})

    def results(backend, batch, dropout):
        torch.manual_seed(1)
        loss = network.loss(backend, batch, Objective(0.1, dropout)).smoothed
        return loss, torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)

    for seed, lengths in enumerate([[(3, 2), (1, 4)], [(6, 1)], [(2, 3)] * 9]):
        batch = vector_batch(lengths, "encoder" in options, seed)
        assert_close(results(native, batch, dropout), results(Backend(), batch, dropout), atol=2e-4, rtol=1e-3)
        padded = pad_batch(batch, network)  # as for a CUDA graph
        assert_close(results(native, padded, None), results(Backend(), batch, None), atol=2e-4, rtol=1e-3)
