"""Training text as users have it."""

import bz2
import gzip
import json
import os
import threading
import unicodedata

import pytest

from tests.helpers import (
    TINY,
    last_params,
    lines_of,
    metrics,
    run,
    snapshot,
    toy_pairs,
    train,
    write_corpus,
    write_lines,
)

VARIANTS = {
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2, no last newline": lambda text: bz2.compress(text[:-1].encode()),
    "blank lines": lambda text: (text + "\n \n" * ("eins" in text)).encode(),
    "spaces": lambda text: text.replace(" ", " \t\xa0\r\u2028").replace("\n", " \n").encode(),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
}


@pytest.fixture(scope="module")
def clean(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean") / "model"
    train(toy, folder).ok()
    return last_params(folder), metrics(folder)


def rewritten(toy, folder, change):
    folder.mkdir()
    for path in toy.iterdir():
        (folder / path.name).write_bytes(change(path.read_bytes().decode()))
    return folder


@pytest.mark.parametrize("name", VARIANTS)
def test_the_same_model_as_from_the_clean_files(toy, clean, tmp_path, out, name):
    train(rewritten(toy, tmp_path / "my data, é", VARIANTS[name]), out).ok()
    assert (last_params(out), metrics(out)) == clean


def test_another_encoding_is_named_and_can_be_given(toy, clean, tmp_path, out):
    data = rewritten(toy, tmp_path / "data", lambda text: text.encode("latin-1"))
    line = 1 + next(k for k, text in enumerate(lines_of(toy / "train.trg")) if "ü" in text)
    train(data, out).refused(f"train.trg, line {line}", "--encoding")
    assert not out.exists()
    train(data, out, "--encoding latin-1").ok()
    assert (last_params(out), metrics(out)) == clean


def test_pairs_from_pipes(toy, clean, tmp_path, out):
    for name in ("train", "dev"):
        rows = [
            "source\ttarget",
            *map("\t".join, zip(lines_of(toy / f"{name}.src"), lines_of(toy / f"{name}.trg"), strict=True)),
        ]
        os.mkfifo(tmp_path / name)
        threading.Thread(target=write_lines, args=(tmp_path / name, rows), daemon=True).start()
    run("train", "--pairs", tmp_path / "train", "--validation-pairs", tmp_path / "dev", "-o", out, TINY).ok()
    assert (last_params(out), metrics(out)) == clean


@pytest.mark.parametrize("name", ["train", "dev"])
def test_unequal_line_counts(toy, tmp_path, out, name):
    data = rewritten(toy, tmp_path / "data", str.encode)
    lines = lines_of(data / f"{name}.trg")
    write_lines(data / f"{name}.trg", lines[1:])
    train(data, out).refused(f"{name}.src has {len(lines)}", f"{name}.trg has {len(lines) - 1}")


def test_dropped_pairs_are_counted_and_odd_validation_lines_are_dealt_with(tmp_path, out):
    odd = [("", "eins"), ("  ", "eins"), ("one", "\u200b"), ("one " * 70, "eins " * 70)]
    data = write_corpus(tmp_path, toy_pairs(20, 0) + odd, [*toy_pairs(3, 1), *odd, ("one " * 1001, "eins")])
    log = train(data, out, "--max-seq-len 50 --decode-and-evaluate -1").ok().err
    assert "20 kept, 4 dropped (3 empty, 1 too long)" in log
    assert "3 pairs have an empty side" in log and "1 pairs are longer" in log and "8 of 8 sentences" in log


def test_nothing_left(tmp_path, out):
    long = [("a " * 60, "b " * 60)] * 10
    train(write_corpus(tmp_path, long, long), out, "--max-seq-len 50").refused("10 are longer", "--max-seq-len")
    train(write_corpus(tmp_path, [], long), out, "--tokenizer bpe").refused("train.src")
    train(write_corpus(tmp_path, long, [("", "b")]), out).refused("dev.src")


def test_warnings_for_a_slip_unknown_tokens_and_unspaced_references(tmp_path, out):
    pairs = toy_pairs(300, 0)
    slipped = pairs[:150] + [(pairs[k][0], pairs[k + 1][1]) for k in range(150, 299)]
    flags = "--decode-and-evaluate 1 --optimized-metric bleu --bleu-tokenize 13a"
    log = train(write_corpus(tmp_path, slipped, [("one", "一二三")]), out, flags).ok().err
    assert "out of step near line 15" in log
    assert "Many validation tokens are unknown" in log and "--bleu-tokenize char" in log


def vocab(folder, name):
    return list(json.loads((folder / f"vocab.{name}.json").read_bytes()))[4:]


@pytest.mark.parametrize(
    ("flags", "source", "target"),
    [
        ("", "a b c", "y x"),
        ("--num-words 2:1", "a b", "y"),
        ("--word-min-count 3:1", "a", "y x"),
        ("--shared-vocab", "y a b x c", "y a b x c"),
        ("--pad-vocab-to-multiple-of 4", "a b c <pad7>", "y x <pad6> <pad7>"),
    ],
)
def test_vocabulary_flags(tmp_path, out, flags, source, target):
    pairs = [("a a a b b c", "x y y y")]
    train(write_corpus(tmp_path, pairs, pairs), out, flags, "--max-updates 0").ok()
    assert (vocab(out, "src.0"), vocab(out, "trg.0")) == (source.split(), target.split())


def factor_flags(data):
    return ["--source-factors", data / "train.len", "--validation-source-factors", data / "dev.len"]


def test_saved_vocabularies_can_be_reused(toy, tmp_path, out):
    pairs = [("a <unk> </s> <pad> b", "<s> \xa0 </s>")] * 3
    first, factors = tmp_path / "first", "--source-factors-num-embed 2"
    train(write_corpus(tmp_path, pairs, pairs), first, factor_flags(tmp_path), factors, "--max-updates 30").ok()
    assert run("translate", "-m", first, stdin="a|1 <unk>|5 </s>|4 <pad>|5 b|1\n").lines == ["<s> </s>"]
    given = ["--source-vocab", first / "vocab.src.0.json", "--target-vocab", first / "vocab.trg.0.json"]
    train(toy, out, factor_flags(toy), factors, given, "--source-factor-vocabs", first / "vocab.src.1.json").ok()
    assert all(vocab(out, name) == vocab(first, name) for name in ("src.0", "src.1", "trg.0"))


def test_factors_must_match(toy, tmp_path, out):
    train(toy, out, factor_flags(toy)).refused("--source-factors-num-embed")
    train(toy, out, factor_flags(toy)[:2], "-sfc sum").refused("--validation-source-factors")
    data = rewritten(toy, tmp_path / "data", str.encode)
    write_lines(data / "train.len", [*lines_of(toy / "train.len")[:-1], "1"])
    train(data, out, factor_flags(data), "-sfc sum").refused("train.len, line 100", "1 factors")


def prepared_training(toy, folder, out, *flags):
    return run(
        "train", "--prepared-data", folder, "-vs", toy / "dev.src", "-vt", toy / "dev.trg", "-o", out, TINY, *flags
    )


@pytest.mark.parametrize(
    "flags",
    [
        "--num-words 8 --word-min-count 2 --pad-vocab-to-multiple-of 8 --max-seq-len 5",
        "--tokenizer bpe --shared-vocab --seed 13 --lowercase",
    ],
)
def test_prepared_data_gives_the_same_model_as_the_text(toy, tmp_path, out, flags):
    folder, factors = tmp_path / "prepared", factor_flags(toy)
    run("prepare_data", "-s", toy / "train.src", "-t", toy / "train.trg", factors[:2], "-o", folder, flags).ok()
    for limit in (3, 6):
        prepared_training(toy, folder, out, factors[2:], f"-sfc sum --max-updates {limit}").ok()
    train(toy, tmp_path / "text", flags, factors, "-sfc sum").ok()
    assert last_params(out) == last_params(tmp_path / "text")


def test_unusable_prepared_data(toy, learnt, tmp_path, out):
    folder, text = tmp_path / "prepared", ["-s", toy / "train.src", "-t", toy / "train.trg"]
    before = snapshot(learnt)
    run("prepare_data", text, "-o", learnt).refused("holds a model")
    assert snapshot(learnt) == before
    run("prepare_data", text, "-o", folder).ok()
    prepared_training(toy, folder, out, "--tokenizer char").refused("--tokenizer")
    prepared_training(toy, folder, out, "--weight-tying --weight-tying-type src_trg").refused("--shared-vocab")
    (folder / "source.ids.npy").write_bytes((folder / "source.ids.npy").read_bytes()[:-4] + b"\4\4\0\0")
    prepared_training(toy, folder, out).refused("source.ids.npy", "damaged")
    (folder / "data.yaml").unlink()
    prepared_training(toy, folder, out).refused("no finished preparation")
    (folder / "data.version").write_text("2")
    prepared_training(toy, folder, out).refused("Sockeye", "s2s.prepare_data")
