import gc
import json
import logging
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import s2s
from tests.helpers import child_environment, last_params, pronounced_rows, run, toy_pairs, train

SOURCES = [source for source, _ in toy_pairs(20, 3)]


@pytest.mark.parametrize(
    "options", [{}, {"beam_size": 3, "length_penalty_alpha": 0.5}, {"top_k": 4, "seed": 2, "beam_size": 1}]
)
def test_it_matches_the_command_line_exactly(learnt_bpe, options):
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items())
    printed = run("translate", "-m", learnt_bpe, "--output-type json", flags, stdin="\n".join(SOURCES) + "\n").lines
    results = s2s.Translator(learnt_bpe).translate(SOURCES, **options)
    assert [(r.text, r.score) for r in results] == [(f["translation"], f["score"]) for f in map(json.loads, printed)]
    assert all(isinstance(result, s2s.Translation) and result.attention is None for result in results)


def test_several_threads(learnt):
    translator = s2s.Translator(str(learnt))

    def work(k):
        lines = SOURCES[k : k + 5]
        return translator.translate(lines, beam_size=1 + k % 4, sample=k % 2 or None, seed=k), translator.score(
            lines, lines
        )

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == list(map(work, range(16)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: t.translate("one"), "list of lines"),
        (lambda t: t.translate([[]]), "line 1"),
        (lambda t: t.translate(["\ud800"]), "unpaired surrogate"),
        (lambda t: t.translate(["one"], beam=3), "did you mean beam_size"),
        (lambda t: t.translate(["one"], beam_size=0), "beam-size"),
        (lambda t: t.score(["one"], []), "1 sources but 0 targets"),
        (lambda t: t.score(["one"], [1]), "target 1"),
        (lambda t: s2s.Translator("no such folder"), "no such folder"),
        (lambda t: s2s.train_model(ouput="x"), "did you mean output"),
    ],
)
def test_mistakes_raise_and_nothing_is_printed(learnt, capfd, call, message):
    translator = s2s.Translator(learnt)
    assert translator.translate([]) == translator.score([], []) == [] and translator.translate(["one " * 30])
    with pytest.raises(s2s.S2SError, match=message):
        call(translator)
    assert capfd.readouterr() == ("", "")


def test_train_model_equals_the_command_and_leaves_its_host_alone(toy, tmp_path, out, capfd):
    files = {
        "source": "train.src",
        "target": "train.trg",
        "validation_source": "dev.src",
        "validation_target": "dev.trg",
    }
    sizes = {"num_layers": (1, 1), "rnn_num_hidden": 16, "num_embed": "8", "batch_size": 60, "max_updates": 6}
    sizes["encoder"] = "rnn"
    state, level = torch.get_rng_state(), logging.getLogger("s2s").level
    with torch.no_grad():
        folder = s2s.train_model(
            **{k: toy / v for k, v in files.items()}, **sizes, initial_learning_rate=0.01, output=out
        )
    assert torch.equal(state, torch.get_rng_state()) and level == logging.getLogger("s2s").level
    assert capfd.readouterr() == ("", "") and "Training finished" in (folder / "log").read_text()
    train(toy, tmp_path / "command").ok()
    assert last_params(folder) == last_params(tmp_path / "command")


@pytest.mark.parametrize("count", [300, 1100])
def test_many_lines_in_two_threads_give_what_one_gives_and_leave_no_trace(count, lexicon_model):
    lines = [word.upper() if k % 3 else f"{word} {word[::-1]}" for k, (word, _) in enumerate(pronounced_rows(count, 7))]
    options = {"nbest_size": 2, "batch_size": 32}
    try:
        together = s2s.Translator(lexicon_model, threads=2).translate(lines, **options)
        assert torch.get_num_threads() == 2 and gc.isenabled()
    finally:
        alone = s2s.Translator(lexicon_model, threads=1).translate(lines, **options)
    assert [[h.text for h in r.alternatives] for r in together] == [[h.text for h in r.alternatives] for r in alone]
    assert [r.probability for r in together] == pytest.approx([r.probability for r in alone], abs=1e-4)


def test_the_public_names():
    names = ["Hypothesis", "S2SError", "Score", "Translation", "Translator", "evaluate", "read_pairs", "train_model"]
    assert sorted(s2s.__all__) == names
    assert all(getattr(s2s, name).__doc__ for name in s2s.__all__)


POOL = """
import multiprocessing, sys, s2s, torch

def inherited(line):
    return translator.translate([line] * 200)[0].text

def fail(folder):
    s2s.train_model(pairs="none.tsv", validation_pairs="none.tsv", output=folder, preset="char")

if __name__ == "__main__":
    translator = s2s.Translator(sys.argv[1], threads=2)
    torch.ones(2**20).sum()  # both threads have run
    assert inherited("one two") == "eins zwei"
    with multiprocessing.get_context(sys.argv[2]).Pool(2) as pool:
        if sys.argv[2] == "fork":
            assert pool.map(inherited, ["six ten"] * 2) == ["sechs zehn"] * 2
        assert pool.map(translator.translate, [["six ten"]] * 2) == [translator.translate(["six ten"])] * 2
        try:
            pool.map(fail, ["/dev/null/model"])
        except s2s.S2SError as error:
            print(type(error).__name__, error.exit_status, inherited("one two"))
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow
def test_translators_and_errors_pass_through_a_process_pool(learnt, tmp_path, method):
    (tmp_path / "pool.py").write_text(POOL)
    command = [sys.executable, tmp_path / "pool.py", learnt, method]
    done = subprocess.run(command, env=child_environment(), capture_output=True, text=True, timeout=200)
    assert done.stdout == "WriteError 4 eins zwei\n", done.stderr


def test_a_pickled_translator_needs_no_folder(learnt_bpe, tmp_path):
    translator = s2s.Translator([shutil.copytree(learnt_bpe, tmp_path / "copy"), learnt_bpe])
    expected = translator.translate(["one two"], nbest_size=2)
    pickled = pickle.dumps((translator, expected))
    shutil.rmtree(tmp_path / "copy")
    copy, results = pickle.loads(pickled)
    assert copy.translate(["one two"], nbest_size=2) == results == expected


def test_a_path_that_cannot_be_used_is_an_s2s_error():
    with pytest.raises(s2s.S2SError, match="too long"):
        s2s.Translator("x" * 300)
