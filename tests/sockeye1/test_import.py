"""The importer, on folders that the tests write."""

import re
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import s2s
from s2s import checkpoint
from s2s.errors import InputError
from s2s.sockeye1.names import sockeye_name
from s2s.sockeye1.params import read_params
from tests.helpers import data_flags, run, snapshot, tiny_model, weights, write_corpus
from tests.sockeye1.writer import CONFIG, logprob, pack, random_arrays, write_folder
from tests.variety import ARCHITECTURES

ARRAYS = random_arrays()
PAIRS = [("a b c", "c e\u0301 a b"), ("e\u0301", "b")]


@pytest.fixture
def old(tmp_path):
    return write_folder(tmp_path / "old", ARRAYS)


def logprobs(folder, **options):
    return [score.logprob for score in s2s.Translator(folder, **options).score(*zip(*PAIRS, strict=True))]


@pytest.mark.parametrize("backend", ["fused", "reference"])
@pytest.mark.parametrize("with_eos", [True, False])
def test_log_probabilities_equal_an_independent_computation(tmp_path, backend, with_eos):
    config = CONFIG if with_eos else CONFIG.replace("  source_with_eos: true\n", "")  # as in older files
    expected = [logprob(ARRAYS, *pair, with_eos) for pair in PAIRS]
    assert logprobs(write_folder(tmp_path / "old", ARRAYS, config), backend=backend) == pytest.approx(
        expected, abs=1e-4
    )


def test_conversion_changes_no_result_and_not_the_old_folder(old, out):
    before, text = snapshot(old), "a b c a b c a\nb\n"
    run("convert", old, out).ok()
    first, second = (run("translate", "-m", folder, "--output-type json", stdin=text) for folder in (old, out))
    assert first.lines == second.lines and logprobs(old) == logprobs(out)
    assert all("Line 1 has 7 tokens in a row, more than 5" in result.err for result in (first, second))
    assert snapshot(old) == before and checkpoint.is_s2s_folder(out)
    run("convert", old, out).refused("exists")
    run("convert", old, old / "new").refused("inside")


def test_fine_tuning_inherits_and_leaves_the_folder_alone(old, out, tmp_path):
    before, data = snapshot(old), data_flags(write_corpus(tmp_path, PAIRS, PAIRS))
    run("train", data, "-o", old, "--max-updates 1").refused("--params")
    run("train", data, "-o", out, "--params", old / "params.best", "--max-updates 20 --keep-initializations").ok()
    assert snapshot(old) == before
    assert logprobs(out, checkpoints=0) == logprobs(old) and sum(logprobs(out)) > sum(logprobs(old))


def test_fine_tuning_from_prepared_data(old, out, tmp_path):
    data = data_flags(write_corpus(tmp_path, [("a b", "c")], [("a", "b")]))
    tune = [*data[4:], "-d", tmp_path / "prepared", "-o", out, "--params", old / "params.best", "--max-updates", 1]
    run("prepare_data", data[:4], "-o", tmp_path / "prepared").ok()
    run("train", tune).refused("--vocab-from")
    vocabs = ["--source-vocab", old / "vocab.src.0.json", "--target-vocab", old / "vocab.trg.0.json"]
    run("prepare_data", data[:4], vocabs, "-o", tmp_path / "prepared").ok()
    run("train", tune).ok()
    run("prepare_data", data[:4], "--vocab-from", old, "-o", tmp_path / "prepared").ok()
    run("train", tune, "-o", tmp_path / "again").ok()


def test_an_average_of_its_checkpoints_can_be_its_params_best(old):
    other = random_arrays(1)
    (old / "params.00002").write_bytes(pack(other))
    (old / "metrics").write_text("1\tepoch=1\tperplexity-val=9.5\n2\tepoch=2\tperplexity-val=8.5\n")
    run("average", "-n 2 -o", old / "params.best", old).ok()
    mean = {name: (ARRAYS[name] + other[name]) / 2 for name in ARRAYS}
    assert logprobs(old) == pytest.approx([logprob(mean, *pair) for pair in PAIRS], abs=1e-4)
    assert (old / "params.00001").read_bytes() == pack(ARRAYS) and weights(old).keys() == ARRAYS.keys()


@pytest.mark.parametrize(
    ("before", "after", "mention"),
    [
        ("!RecurrentEncoderConfig", "!TransformerConfig", "Transformer"),
        ("!RecurrentDecoderConfig", "!ConvolutionalDecoderConfig", "CNN"),
        ("!RecurrentEncoderConfig", "!EmptyEncoderConfig", "--decoder-only"),
        ("conv_config: null", "conv_config: !ConvolutionalEmbeddingConfig {a: 1}", "rnn-with-conv-embed"),
        ("num_pointers: 0", "num_pointers: 9", "--attention-based-copying"),
        ("lnglstm", "lstm", "does not call for"),
        ("num_layers: 2", "num_layers: 3", "lacks encoder_rnn_l1"),
        ("num_layers: 2", "num_layers: 1000000000", "num-layers"),
        ("num_hidden: 6", "num_hidden: 1000000", "shape"),
        ("vocab_target_size: 8", "vocab_target_size: 9", "vocab"),
        ("vocab_target_size: 8", "", "lacks 'vocab_target_size'"),
        ("num_pointers: 0", "num_pointers: !!python/object/apply:os.getpid []", "config"),
        (CONFIG, CONFIG[:200], "config"),
    ],
    ids=lambda text: text[:20],
)
def test_unsupported_and_inconsistent_models_are_refused_by_name(old, out, before, after, mention):
    (old / "config").write_text(CONFIG.replace(before, after))
    run("translate", "-m", old, stdin="a\n").refused(mention)
    run("convert", old, out).refused(mention)
    assert not out.exists()


def test_other_versions_and_non_finite_weights_are_refused(old):
    (old / "params.00001").write_bytes(pack(ARRAYS | {"target_output_bias": np.full(8, np.nan, np.float32)}))
    run("translate", "-m", old).refused("target_output_bias", "finite")
    (old / "version").write_text("3.1.34")
    run("translate", "-m", old).refused("Sockeye 3.1.34")


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_parameter_has_a_sockeye_name_of_its_own(name):
    network = tiny_model(**ARCHITECTURES[name]).network
    by_own = {own: sockeye_name(own, network.config) for own, _ in network.named_parameters()}
    names = list(filter(None, by_own.values()))
    new = re.compile(r"output\.gate\.|embeddings\.tags|.*\.projection\b")  # what Sockeye's models never have
    assert all(name or new.match(own) for own, name in by_own.items())
    assert len(set(names)) == len(names) and not any("." in name for name in names)


SHAPES = st.lists(st.integers(1, 3), min_size=1, max_size=3)
FILES = st.dictionaries(st.text("ab_é", max_size=4), st.tuples(SHAPES, st.sampled_from(["f4", "f8", "f2"])), max_size=3)


@given(FILES, st.data())
def test_the_parser_reads_whole_files_and_refuses_cut_or_altered_ones(tmp_path, layout, data):
    arrays = {name: np.arange(np.prod(shape), dtype=kind).reshape(shape) for name, (shape, kind) in layout.items()}
    path, whole = tmp_path / "params", pack(arrays)
    path.write_bytes(whole)
    assert {n: t.tolist() for n, t in read_params(path).items()} == {n: a.tolist() for n, a in arrays.items()}
    position = data.draw(st.integers(0, len(whole) - 1))
    path.write_bytes(whole[:position])
    with pytest.raises(InputError, match="damaged"):
        checkpoint.read_weights(path)
    path.write_bytes(whole[:position] + data.draw(st.binary(min_size=1, max_size=8)) + whole[position + 1 :])
    try:
        assert sum(weight.numel() for weight in checkpoint.read_weights(path).values()) < len(whole)
    except InputError as error:
        assert str(path) in str(error)


@pytest.mark.parametrize("offset", [16, 36, -13])
def test_a_header_that_claims_too_much_is_refused(tmp_path, offset):
    data = bytearray(pack({"a": np.zeros((2, 2), np.float32)}))
    data[offset : offset + 8] = struct.pack("<Q", 2**45)
    (tmp_path / "params").write_bytes(data)
    with pytest.raises(InputError, match="claims more"):
        read_params(tmp_path / "params")
