"""The arrays hold what the codec gives line by line, however the work is shared out."""

import gzip
import os
import random
import signal
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from s2s.config.data import CorpusConfig, TextConfig, VocabConfig
from s2s.data import arrays, spool
from s2s.data.prepare import build, cleaning, misalignment, numbering, progress
from s2s.data.prepare.folder import load_prepared
from s2s.data.prepare.word_index import WordIndex
from s2s.data.vocab import Vocabulary
from s2s.errors import InputError
from s2s.text.characters import is_blank, squeeze
from tests.helpers import (
    child_environment,
    finish,
    lines_of,
    run,
    snapshot,
    start,
    toy_pairs,
    training_data,
    wait_for,
    write_corpus,
    write_lines,
)

ODD = [
    "ΟΔΟΣ",
    "e\u0301",
    "▁",
    "a▁b",
    "▅",
    "<unk>",
    "</s>",
    "一二三",
    "\x01",
    "a\u200bb",
    "😀",
    "1000",
    "w" * 24,
    "w" * 25,
]


def odd_pairs(count, seed=0):
    rng = random.Random(seed)

    def line():
        words = [rng.choice([*ODD, "".join(rng.choices("abcDé", k=4))]) for _ in range(rng.randrange(7))]
        return rng.choice([" ", " ", "  ", "\xa0", "\0"]).join(words) + rng.choice(["", " "])

    return [(line(), line()) for _ in range(count)]


@pytest.fixture
def small_parts(monkeypatch):
    """A few hundred pairs take the paths of a large corpus: many chunks and blocks, and mapped files."""
    monkeypatch.setattr(cleaning, "CHUNK_CHARS", 100)
    monkeypatch.setattr(arrays, "BLOCK", 7)
    for module in (arrays, spool):
        monkeypatch.setattr(module, "IN_MEMORY", 100)


@pytest.fixture
def started(monkeypatch):
    """The worker processes."""
    processes, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: processes.append(popen(*a, **k)) or processes[-1])
    return processes


def odd_corpus(folder):
    pairs = odd_pairs(600)
    write_corpus(folder, pairs, [])
    write_lines(folder / "train.len", [" ".join(f"F{len(w)}" for w in squeeze(source).split()) for source, _ in pairs])
    return pairs


def text_flags(folder):
    return ["-s", folder / "train.src", "-t", folder / "train.trg", "-sf", folder / "train.len", "--no-logfile"]


def sentences(side):
    return [side.ids[start:end].T.tolist() for start, end in zip(side.offsets, side.offsets[1:], strict=False)]


@pytest.mark.parametrize("remembered", [5, 10**6])
@pytest.mark.parametrize("kind", ["word", "char", "bpe", "unigram"])
def test_the_arrays_are_what_the_codec_gives(tmp_path, monkeypatch, small_parts, kind, remembered):
    monkeypatch.setattr(numbering, "MAX_REMEMBERED", remembered)
    monkeypatch.setattr(build, "SUBWORD_SAMPLE", 4)  # so that some characters are unknown to the subwords
    pairs, limit = odd_corpus(tmp_path), 5 if kind == "word" else 10
    names = {"source": tmp_path / "train.src", "target": tmp_path / "train.trg"}
    config = CorpusConfig.build(names | {"source_factors": [tmp_path / "train.len"], "max_seq_len": limit})
    text = TextConfig((kind, kind), True, ("nfc", "nfd"))
    data = training_data(config, text, VocabConfig(subword_vocab_size=(60, 60)))
    codec, factors = data.codec, lines_of(tmp_path / "train.len")
    tokens = [(codec.source_tokens(s, [f]), codec.target_tokens(t)) for (s, t), f in zip(pairs, factors, strict=True)]
    filled = [(source, target) for source, target in tokens if source[0] and target]
    kept = [(source, target) for source, target in filled if max(len(source[0]), len(target)) <= limit]
    assert sentences(data.corpus.source) == [codec.source_ids(source) for source, _ in kept]
    assert sentences(data.corpus.target) == [[codec.target_vocab.encode(target)] for _, target in kept]
    assert data.dropped == {"empty": len(tokens) - len(filled), "too long": len(filled) - len(kept)}
    assert all(data.dropped.values())
    counts = Counter(token for _, target in tokens for token in target)
    assert codec.target_vocab == Vocabulary.build(dict.fromkeys(codec.target_tokenizer.inventory(), 0) | counts)


@pytest.mark.parametrize("kind", ["word", "char", "bpe", "unigram"])
def test_whole_chunks_may_be_blank(tmp_path, small_parts, kind):
    write_corpus(tmp_path, [("", "")] * 64 + [("", "a")] * 64 + [("a", "")] * 64 + [("a", "a")], [])
    log = run("prepare_data", text_flags(tmp_path), "--workers 1 --tokenizer", kind, "-o", tmp_path / "p").ok().err
    assert "1 kept, 192 dropped (192 empty" in log


@given(st.lists(st.lists(st.lists(st.sampled_from([*ODD, "w" * 8, "w" * 9, "w" * 26, "w" * 23 + "é"])))))
def test_words_that_share_a_slot_or_a_beginning_are_told_apart(texts):
    index = WordIndex(0)
    for lines in texts:
        numbers, counts = index.number_text("".join(" ".join(line) + "\n" for line in lines).encode())
        known = index.since(0)
        assert [known[number].decode() for number in numbers] == [word for line in lines for word in line]
        assert list(counts) == list(map(len, lines))


def test_no_printable_character_is_blank_or_separates_words():
    printable = filter(str.isprintable, map(chr, range(sys.maxunicode + 1)))
    assert [letter for letter in printable if is_blank(letter) or letter.isspace()] == [" "]


@pytest.mark.parametrize("flags", ["--tokenizer word:char --num-words 20", "--tokenizer bpe:unigram --lowercase"])
def test_the_result_does_not_depend_on_workers_or_chunks(tmp_path, request, started, flags):
    odd_corpus(tmp_path)
    run("prepare_data", text_flags(tmp_path), flags, "-o", tmp_path / "whole", "--workers 2").ok()
    request.getfixturevalue("small_parts")
    for count in (1, 2):
        assert not started
        run("prepare_data", text_flags(tmp_path), flags, "-o", tmp_path / str(count), "--workers", count).ok()
        assert snapshot(tmp_path / str(count)) == snapshot(tmp_path / "whole")
    assert len(started) == 2 and None not in [process.returncode for process in started]


def test_packed_pairs_from_standard_input_with_progress(tmp_path, monkeypatch, small_parts):
    pairs = toy_pairs(400, 0)
    run("prepare_data", text_flags(write_corpus(tmp_path, pairs, []))[:4], "--no-logfile -o", tmp_path / "two").ok()
    monkeypatch.setattr(progress, "INTERVAL", 0)
    rows = "".join('"{}"\t"{}"\n'.format(source.replace(" ", "\n", 1), target) for source, target in pairs)
    flags = "--pairs - --pairs-quoting csv --workers 2 --no-logfile -o"
    log = run("prepare_data", flags, tmp_path / "one", stdin=gzip.compress(rows.encode())).ok().err
    assert snapshot(tmp_path / "one") == snapshot(tmp_path / "two")
    assert "Read 64 pairs" in log and "Tokenized 400 pairs" in log and "(100%" in log


@pytest.mark.parametrize("count", [1, 2])
def test_the_first_fault_is_the_one_reported(tmp_path, small_parts, started, count):
    write_corpus(tmp_path, toy_pairs(600, 0), [])
    flags = [*text_flags(tmp_path), "-o", tmp_path / "prepared", "--workers", count]
    write_lines(tmp_path / "train.trg", lines_of(tmp_path / "train.trg")[:500])
    run("prepare_data", flags).refused("train.src has 600", "train.trg has 500")
    factors = lines_of(tmp_path / "train.len")
    write_lines(tmp_path / "train.len", [*factors[:489], "1", *factors[490:]])
    run("prepare_data", flags).refused("train.len, line 490", "1 factors")
    assert not (tmp_path / "prepared").exists() and None not in [process.returncode for process in started]


def test_a_slip_in_a_later_window_is_reported_once(tmp_path, monkeypatch, small_parts):
    monkeypatch.setattr(misalignment, "WINDOW", 300)
    pairs = toy_pairs(1001, 0)
    write_corpus(tmp_path, pairs[:450] + [(pairs[k][0], pairs[k + 1][1]) for k in range(450, 1000)], [])
    log = run("prepare_data", text_flags(tmp_path), "--workers 1 -o", tmp_path / "prepared").ok().err
    assert log.count("out of step") == 1 and abs(int(log.split("near line ")[1].split(";")[0]) - 451) <= 12


def test_the_sample_is_bounded_in_bytes_too(tmp_path, monkeypatch):
    write_corpus(tmp_path, [("a" * 49, "b" * 49)] * 100, [])
    monkeypatch.setattr(build, "SUBWORD_SAMPLE_BYTES", 1000)
    assert "from 10 of 100 pairs" in run("prepare_data", text_flags(tmp_path), "--tokenizer bpe -o", tmp_path / "p").err


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, 5), (signal.SIGTERM, 1)])
def test_a_worker_that_dies_ends_the_command(tmp_path, monkeypatch, small_parts, started, number, status):
    write_corpus(tmp_path, toy_pairs(900, 0), [])
    monkeypatch.setattr(progress.ProgressLog, "add", lambda *_: started[1].send_signal(number))
    result = run("prepare_data", text_flags(tmp_path), "--workers 2 -o", tmp_path / "prepared")
    result.refused("helper process", "--threads", status=status)
    assert not (tmp_path / "prepared").exists() and None not in [process.returncode for process in started]


def children(process):
    with open(f"/proc/{process.pid}/task/{process.pid}/children") as file:
        return file.read().split()


@pytest.mark.skipif(not os.path.exists(f"/proc/self/task/{os.getpid()}/children"), reason="needs Linux's /proc")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_and_no_file_outlives_a_stopped_command(tmp_path, number):
    lines = 6 * cleaning.CHUNK_CHARS // 1000
    target = write_lines(tmp_path / "target", ["b"] * (lines + 1))
    options = {"stdin": subprocess.PIPE, "process_group": 0}
    process = start("prepare_data", "-s - -t", target, "-o", tmp_path / "prepared", "--workers 2", **options)
    process.stdin.write((b"a" * 999 + b"\n") * lines)
    process.stdin.flush()
    wait_for(lambda: len(children(process)) >= 2, process)
    os.killpg(process.pid, number)
    result = finish(process)  # workers share its standard error, so this waits for them too
    assert (result.status, result.err) == (130 if number == signal.SIGINT else -9, "")
    assert list(tmp_path.iterdir()) == [target]


def test_preparing_does_not_import_torch(toy, tmp_path):
    script = "import sys, s2s.prepare_data as p; sys.exit(p.main(sys.argv[1:]) or 'torch' in sys.modules)"
    flags = [*text_flags(toy), "--tokenizer", "bpe", "-o", tmp_path]
    assert subprocess.run([sys.executable, "-c", script, *flags], env=child_environment()).returncode == 0


def test_a_preparation_stopped_at_any_file_is_not_taken_for_a_whole_one(toy, big_toy, tmp_path, monkeypatch):
    folder, replace = tmp_path / "prepared", os.replace
    run("prepare_data", text_flags(toy), "-o", folder).ok()
    whole = snapshot(folder)
    for name in whole:

        def stopped(partial, path, name=name):
            if path.name == name:
                raise KeyboardInterrupt
            replace(partial, path)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", stopped)
            assert run("prepare_data", text_flags(big_toy), "-o", folder).status == 130
        with pytest.raises(InputError, match="no finished preparation"):
            load_prepared(folder)
        run("prepare_data", text_flags(toy), "-o", folder).ok()
        assert snapshot(folder) == whole


@pytest.mark.parametrize("keep", [0, 20, -4])
def test_a_cut_array_is_refused(toy, tmp_path, keep):
    run("prepare_data", text_flags(toy), "-o", tmp_path).ok()
    path = tmp_path / "target.ids.npy"
    assert np.array_equal(np.load(path), load_prepared(tmp_path).corpus.target.ids)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(InputError, match="damaged.*s2s.prepare_data"):
        load_prepared(tmp_path)
