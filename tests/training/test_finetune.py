import shutil

import pytest
import torch
from torch.testing import assert_close

from s2s import checkpoint
from tests.helpers import column, data_flags, last_params, run, snapshot, train, weights


def tune(toy, out, params, *flags):
    return run(
        "train", data_flags(toy), "-o", out, "--params", params, "--max-updates 2 --decode-and-evaluate 0", *flags
    )


def changed(folder):
    before, after = weights(folder, 0), weights(folder, 1)
    return {name for name in before if not torch.equal(before[name], after[name])}


def test_params_in_a_model_folder_brings_its_architecture_and_text(toy, learnt_bpe, tmp_path, out):
    before = snapshot(learnt_bpe)
    parent = shutil.copytree(learnt_bpe, tmp_path / "parent")
    tune(toy, out, parent / "params.best", "--preset char").ok()
    assert snapshot(parent) == before
    assert_close(weights(out, 0), weights(parent), atol=0, rtol=0)
    assert all(snapshot(out)[name] == before[name] for name in ("vocab.trg.0.json", "subword.trg.model"))
    tune(toy, tmp_path / "whole", parent / "params.best", "--preset char --max-updates 4").ok()
    shutil.rmtree(parent)
    tune(toy, out, parent / "params.best", "--preset char --max-updates 4").ok()
    assert last_params(out) == last_params(tmp_path / "whole")


@pytest.mark.parametrize("flags", ["--rnn-num-hidden 10", "--rnn-encoder-reverse-input", "--tokenizer char"])
def test_flags_that_contradict_the_parent_are_refused(toy, learnt, out, flags):
    tune(toy, out, learnt / "params.best", flags).refused(flags.split()[0], "--params")


def test_another_vocabulary_is_refused(toy, learnt, out):
    tune(toy, out, learnt / "params.best", "--source-vocab", learnt / "vocab.trg.0.json").refused("--source-vocab")


def test_allow_missing_params_lets_a_model_grow(toy, learnt, out):
    assert (
        "Starting anew: encoder.layers.0"
        in tune(toy, out, learnt / "params.best", "--num-layers 2:1 --allow-missing-params").ok().err
    )
    assert torch.equal(weights(out, 0)["output.weight"], weights(learnt)["output.weight"])


def test_a_bare_parameter_file_needs_the_flags(toy, tmp_path, out):
    train(toy, tmp_path / "parent").ok()
    bare = shutil.copy(tmp_path / "parent/params.best", tmp_path / "weights")
    train(toy, out, "--params", bare, "--num-embed 4").refused("shape")
    train(toy, out, "--params", bare, "--num-layers 2").refused("lacks", "--allow-missing-params")
    train(toy, out, "--params", tmp_path / "absent").refused("absent")
    for limit in (2, 4):
        train(toy, tmp_path / "adapted", "--params", bare, f"--lhuc encoder decoder --max-updates {limit}").ok()
    train(toy, out, "--params", bare).ok()
    assert_close(weights(out, 0), weights(tmp_path / "parent"))


@pytest.mark.parametrize(("part", "count"), [("encoder", 2), ("decoder", 1), ("state_init", 2), ("all", 5)])
def test_lhuc_adds_scales_and_trains_only_them(toy, learnt, tmp_path, out, part, count):
    tune(toy, out, learnt / "params.best", "--lhuc", part).ok()
    assert len(changed(out)) == count and all(name.endswith(".lhuc") for name in changed(out))
    run("train", "--config", out / "args.yaml", "--max-updates 3").ok()
    assert column(out, "updates") == [2, 3]
    tune(toy, tmp_path / "again", out / "params.best").ok()
    assert changed(tmp_path / "again") == set(weights(out))


@pytest.mark.parametrize(
    ("strategy", "trained"),
    [
        ("all_except_decoder", ("decoder.",)),
        ("all_except_embeddings", ("embeddings.",)),
        ("all_except_output_proj", ("output.",)),
        (
            "all_except_outer_layers",
            ("encoder.rightward", "encoder.leftward", "encoder.layers.1", "decoder.layers.0", "decoder.layers.2"),
        ),
    ],
)
def test_freezing_strategies(toy, out, strategy, trained):
    train(toy, out, "--num-layers 3 --weight-decay 0.1 --fixed-param-strategy", strategy).ok()
    assert changed(out) == {name for name in weights(out) if name.startswith(trained)}


def test_freezing_by_either_toolkits_names(toy, out):
    train(toy, out, "--fixed-param-names source_embed_wieght").refused("did you mean source_embed_weight")
    train(toy, out, "--fixed-param-names source_embed_weight decoder_rnn_l0_h2h_bias output.bias").ok()
    assert set(weights(out)) - changed(out) == {"embeddings.source", "decoder.layers.0.recurrent.bias", "output.bias"}
    assert checkpoint.load_model(out).description.model.lhuc == ()
