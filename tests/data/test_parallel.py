"""Every file that a user names is used or mentioned, and no table is taken for text."""

import pytest

from tests.helpers import (
    TINY,
    column,
    last_params,
    lines_of,
    run,
    snapshot,
    toy_pairs,
    train,
    write_corpus,
    write_lines,
)


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The training text whole, and as parts a and b; in two files with factors, and as a table."""
    monkeypatch.chdir(tmp_path)
    pairs = toy_pairs(60, 1)
    for name, part in {"all": pairs, "a": pairs[:25], "b": pairs[25:]}.items():
        write_corpus(tmp_path / name, part, part)
        write_lines(tmp_path / f"{name}.tsv", map("\t".join, part))
    return tmp_path


def trained(flags, name="m"):
    return run("train", TINY, "-o", name, flags)


WHOLE = "--pairs all.tsv --validation-pairs all.tsv"


@pytest.mark.parametrize(
    "flags",
    [
        "--pairs a.tsv --pairs b.tsv --validation-pairs a.tsv b.tsv",
        "--pairs a.tsv b.tsv -vs a/dev.src b/dev.src -vt a/dev.trg b/dev.trg",
        "-s a/train.src -t a/train.trg -s b/train.src -t b/train.trg --validation-pairs all.tsv",
    ],
)
def test_several_files_are_joined(here, flags):
    trained(WHOLE, "whole").ok()
    assert "Training pairs: 60 kept" in trained(flags).ok().err
    assert last_params(here / "m") == last_params(here / "whole")
    assert column(here / "m", "perplexity-val") == column(here / "whole", "perplexity-val")


def test_several_files_with_factors_are_prepared_as_one(here):
    run("prepare_data", "-s all/train.src -t all/train.trg -sf all/train.len -o whole --no-logfile").ok()
    flags = "-s a/train.src b/train.src -t a/train.trg b/train.trg -o parts --no-logfile"
    run("prepare_data", flags, "-sf a/train.len b/train.len").ok()
    parts, whole = snapshot(here / "parts"), snapshot(here / "whole")
    assert parts.pop("data.yaml") == whole.pop("data.yaml") + b"sizes:\n- 25\n- 35\n"
    assert parts == whole
    run("prepare_data", flags, "-sf a/train.len").refused("--source-factors names 1 files for 2")


def test_parts_are_checked_by_themselves(here):
    flags = "-o p -s a/train.src b/train.src -t"
    run("prepare_data", flags, "all/train.trg").refused("2 and 1 files")
    run("prepare_data", flags, "b/train.trg a/train.trg").refused("a/train.src has 25", "b/train.trg has 35")
    run("prepare_data", "-o p --pairs a.tsv", write_lines(here / "empty.tsv", [])).refused("empty.tsv")
    run("prepare_data", "-o p -s - -t -").refused("--source and --target", "standard input")


def test_a_positional_argument_may_still_follow_the_text(here, learnt):
    run("lexicon", "-m", learnt, "-o lexicon --pairs a.tsv --pairs b.tsv create").ok()


def test_a_flag_takes_its_last_value_and_names_the_file_that_it_drops(here, learnt):
    result = run("translate", "-m", learnt, "-i a/dev.src -i b/dev.src -b 2 -b 3")
    assert len(result.lines) == 35 and "Not using a/dev.src: only the last --input counts" in result.err
    assert "Not using nowhere" in run("translate", "-m nowhere -m", learnt).ok().err
    assert "Not using" not in run("translate", "-m", learnt, "-i a/dev.src -i ./a/dev.src").ok().err
    write_lines(here / "one.yaml", ["seed: 1"])
    write_lines(here / "two.yaml", ["pairs: a.tsv", "output: elsewhere"])
    log = trained(f"--config one.yaml --config two.yaml {WHOLE}").ok().err
    assert "Not using one.yaml" in log and "Not using a.tsv" in log and "elsewhere" not in log


def test_scripts_can_still_override_one_side_or_repeat_their_flags(here):
    log = trained("-s a/train.src -t all/train.trg -s all/train.src --validation-pairs a.tsv --dry-run").ok().err
    assert "Not using a/train.src" in log and "60 kept" in log
    log = trained(f"{WHOLE} {WHOLE} --dry-run").ok().err
    assert "Not using" not in log and "60 kept" in log
    assert "120 kept" in trained("--pairs all.tsv all.tsv --validation-pairs a.tsv --dry-run").ok().err


def test_tabs_that_make_no_columns_bring_only_a_warning(here):
    tabbed = write_lines(here / "tabs", [line.replace(" ", "\t") for line in lines_of(here / "all/train.src")])
    assert "tabs may be a table" in run("prepare_data", "-o p -t all/train.trg -s", tabbed).ok().err


def test_a_table_is_not_taken_for_one_side(here, learnt):
    for command, flags in [
        ("train", f"{TINY} -o m -s all.tsv -t all/train.trg --validation-pairs all.tsv"),
        ("train", f"{TINY} -o m --pairs all.tsv -vs all/dev.src -vt all.tsv"),
        ("prepare_data", "-o p -s all/train.src -t all.tsv"),
        ("translate", f"-m {learnt} -i all/dev.src --avoid-list all.tsv"),
        ("score", f"-m {learnt} -s all.tsv -t all/dev.trg"),
        ("evaluate", "-r all.tsv -i all/dev.trg"),
        ("evaluate", "-r all/dev.trg -i all.tsv"),
    ]:
        assert not run(command, flags).refused("all.tsv looks like a table", "--allow-tabs").out
        assert (
            "tab"
            not in run(command, flags, "--allow-tabs --dry-run" if command == "train" else "--allow-tabs").ok().err
        )


def test_a_stray_tab_is_a_space_and_a_lone_row_gets_a_warning(learnt):
    assert run("translate", "-m", learnt, stdin="one\ttwo\nsix ten\t\nten six\n").lines[0] == "eins zwei"
    assert "Line 1 holds a tab" in run("translate", "-m", learnt, stdin="one\teins\n").ok().err


@pytest.mark.parametrize(
    "flags", ["-vs dev.src -vt wrong right", "-vs dev.src -vt right -vt wrong", "--validation-pairs dev.tsv"]
)
def test_validation_takes_any_listed_reference_as_right(here, learnt, flags):
    sources, right, wrong = ["one two six", "ten six two"], ["eins zwei sechs", "zehn sechs zwei"], ["drei", "vier"]
    for name, lines in {"dev.src": sources, "right": right, "wrong": wrong}.items():
        write_lines(here / name, lines)
    write_lines(here / "dev.tsv", map("\t".join, zip(sources * 2, wrong + right, strict=True)))
    options = "--max-updates 0 --decode-and-evaluate -1 --params"
    log = run("train", "--pairs all.tsv -o m", flags, options, learnt).ok().err
    assert column(here / "m", "ser-val") == column(here / "m", "wer-val") == [0] and "2 of 2 sentences" in log


def test_the_rows_of_a_table_cannot_slip(here):
    pairs = toy_pairs(301, 0)
    rows = [(source, target) for (source, _), (_, target) in zip(pairs, pairs[1:], strict=False)]
    write_lines(here / "odd.tsv", map("\t".join, rows))
    assert "slip" not in trained("--pairs odd.tsv --validation-pairs odd.tsv --dry-run").ok().err
    assert train(write_corpus(here / "odd", rows, rows), here / "m", "--dry-run").ok().err.count("slip") == 2


def test_no_advice_is_given_that_is_already_followed(here, poison):
    write_lines(here / "words.tsv", ["ab\tba", "abc\tcba"])
    flags = "--pairs words.tsv --validation-pairs words.tsv --preset char"
    assert not trained(flags).ok().warnings
    write_lines(here / "other.tsv", ["xy\tyx"])
    log = trained(f"{flags} --validation-pairs other.tsv --dry-run").ok().err
    assert "Many validation tokens are unknown" in log and "bpe" not in log
    poison({1})
    error = trained(f"{flags} --nonfinite-policy stop", "n").refused("--initial-learning-rate", status=3).err
    assert "clipping" not in error and "warmup" not in error
