"""Every command that takes pairs takes every format."""

import io

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from s2s.config.documents import read_yaml
from s2s.files.storage import read_tensors, write_tensors
from tests.data.formats.writers import conllu, delimited, save, tables, tmx, workbook
from tests.helpers import TINY, inflected_rows, last_params, run, snapshot, toy_pairs, write_lines, write_rows

SENTENCES = st.text("abcäß中 ,;\"'<&=#1.", max_size=12).map(lambda text: " ".join(f"word{text}word".split()))
WORDS = st.text("abcdé'-", min_size=3, max_size=8).map("w{}".format)
PHONES = st.lists(st.sampled_from(["a", "tʃ", "AH0", "k"]), min_size=2, max_size=5).map(" ".join)
TAGS = st.sampled_from(["V;PST", "NOUN;Case=Nom;Number=Sing", "ADJ;PL"])
PAIRS = toy_pairs(8, 3)


def pair_files(pairs):
    return tables(["source", "target"], pairs) | {"memory.tmx": tmx(pairs)}


def assert_prepared_alike(folder, files):
    results = []
    for name, content in files.items():
        out = folder / f"{name}.prepared"
        run("prepare_data", "--workers 1 --no-logfile --pairs", save(folder / name, content), "-o", out).ok()
        manifest = read_yaml(out / "data.yaml") | {"column_names": None}
        results.append(snapshot(out) | {"data.yaml": manifest})
    assert all(result == results[0] for result in results)


@settings(max_examples=8)
@given(st.lists(st.tuples(SENTENCES, SENTENCES), min_size=2, max_size=5))
def test_sentences_in_every_format_give_the_same_data(tmp_path_factory, pairs):
    assert_prepared_alike(tmp_path_factory.mktemp("formats"), pair_files(pairs))


@settings(max_examples=4)
@given(st.lists(st.tuples(WORDS, WORDS, TAGS), min_size=2, max_size=5))
def test_tagged_words_in_every_format_give_the_same_data(tmp_path_factory, rows):
    files = tables(["form", "lemma", "tags"], rows) | {"treebank.conllu": conllu(rows)}
    assert_prepared_alike(tmp_path_factory.mktemp("formats"), files)


@settings(max_examples=4)
@given(st.lists(st.tuples(WORDS, PHONES), min_size=2, max_size=5))
def test_lexicons_in_every_format_give_the_same_data(tmp_path_factory, pairs):
    layouts = {
        "cmu.dict": "{}(2)  {}",
        "lexiconp.txt": "{} 1.0 {}",
        "mfa.txt": "{}\t0.9\t0.1\t{}",
        "ipa.txt": "{}\t/{}/",
    }
    files = {name: "".join(layout.format(*pair) + "\n" for pair in pairs) for name, layout in layouts.items()}
    assert_prepared_alike(tmp_path_factory.mktemp("formats"), files | {"lines.csv": delimited(pairs)})


@pytest.mark.parametrize("name", [name for name in pair_files([]) if name != "excel.tsv"])
def test_translate_score_and_evaluate(learnt, tmp_path, name):
    path, plain = save(tmp_path / name, pair_files(PAIRS)[name]), write_rows(tmp_path / "plain", PAIRS)
    expected = run("translate", "-m", learnt, stdin="\n".join(source for source, _ in PAIRS))
    assert run("translate", "-m", learnt, "-i", path).lines == expected.lines
    assert run("score", "-m", learnt, "--pairs", path).lines == run("score", "-m", learnt, "--pairs", plain).lines
    references = write_lines(tmp_path / "references", [target for _, target in PAIRS])
    assert "= 100.00" in run("evaluate", "--pairs - -i", references, stdin=path.read_bytes()).lines[0]


def test_all_files_follow_the_first_ones_names(tmp_path):
    rows, turned = toy_pairs(20, 1), [pair[::-1] for pair in PAIRS]
    first, second = (
        write_rows(tmp_path / "a", [("en", "de"), *rows]),
        save(tmp_path / "b.csv", delimited([("German", "English"), *turned])),
    )
    result = run("train", TINY, "--pairs", first, second, "--validation-pairs", second, "-o", tmp_path / "model").ok()
    clean, held = write_rows(tmp_path / "c", rows + PAIRS), write_rows(tmp_path / "d", PAIRS)
    run("train", TINY, "--pairs", clean, "--validation-pairs", held, "-o", tmp_path / "clean").ok()
    assert last_params(tmp_path / "model") == last_params(tmp_path / "clean")
    assert f"Reading {first} as TSV" in result.err.splitlines()[0] and rows[0][0] in result.err.splitlines()[0]
    log = (tmp_path / "model/log").read_text("utf-8")
    assert "source 'en', target 'de'" in log.splitlines()[0] and rows[0][0] not in log
    flags = "-m", tmp_path / "model", "--output-type score -i"
    assert run("translate", *flags, second).lines == run("translate", *flags, held).lines


def test_the_inflection_preset_finds_the_tags(tmp_path, out):
    rows = write_rows(tmp_path / "rows", [(lemma, tags, form) for lemma, form, tags in inflected_rows(30, 1)])
    flags = "--preset inflection --hallucinate 0 --validation-split 5"
    run("train", "--pairs", rows, "-o", out, flags, TINY).ok()
    assert "PST" in (out / "vocab.features.json").read_text() and '"P"' not in (out / "vocab.trg.0.json").read_text()


def test_any_variant_is_right(tmp_path):
    for content, outputs in (
        ("read R IY D\nread(2) R EH D\ncat K AE T\n", "R EH D\nR EH D\nK AE T\n"),
        ("either\t/iðɚ/, /aɪðɚ/\ncat\t/kæt/\n", "aɪðɚ\nkæt\n"),
    ):
        path = save(tmp_path / "lexicon", content)
        assert run("evaluate", "--pairs", path, "--metrics accuracy", stdin=outputs).out.endswith("= 100.00\n")


def test_variants_are_trained_on_and_held_out_together(tmp_path, out):
    path = write_lines(tmp_path / "ipa.txt", [f"word{k}\t/a{k}/, /b{k}/" for k in range(10)])
    result = run("train", "--pairs", path, "--validation-split 3 --tokenizer char -o", out, TINY).ok()
    assert "Holding out 4 of 20 pairs" in result.err


def test_a_treebank_comes_back_with_only_its_lemmas_changed(inflector, tmp_path):
    rows = [("walk", "walked", "V;PST"), ("lamp", "lamps", "N;PL")]
    extra = "1-2\twalklamp" + "\t_" * 8 + "\n"
    gold, blank = ((extra + conllu(own)) * 2 for own in (rows, [(form, "_", tags) for form, _, tags in rows]))
    assert run("translate", "-m", inflector, "--chunk-size 1", stdin=blank).out == gold
    result = run("evaluate", "--pairs", save(tmp_path / "gold.conllu", gold), stdin=gold.replace("lamps", "x"))
    assert result.lines[0].endswith("= 50.00")


def test_a_tagged_model_takes_tables_without_targets(inflector, tmp_path):
    rows = [("walk", "V;PST"), ("lamp", "N;PL")]
    for name, content in (
        ("a.csv", delimited(rows)),
        ("a.xlsx", workbook([("tags", "lemma"), *(row[::-1] for row in rows)])),
    ):
        assert run("translate", "-m", inflector, "-i", save(tmp_path / name, content)).lines == ["walked", "lamps"]
    assert run("translate", "-m", inflector, stdin="lemma\ttags\nwalk\tV;PST\n\n").lines == ["", "walked", ""]
    run("translate", "-m", inflector, "-i", save(tmp_path / "b.csv", "walk\nlamp\n")).refused("features", "--columns")


def test_a_workbook_of_answers_holds_only_text(learnt, tmp_path):
    lines, path = ["one two", "=1+1", "007", "three \x01 four"], tmp_path / "out.xlsx"
    expected = run("translate", "-m", learnt, stdin="\n".join(lines)).lines
    run("translate", "-m", learnt, "-o", path, stdin="\n".join(lines)).ok()
    cells = list(openpyxl.load_workbook(io.BytesIO(path.read_bytes())).active.rows)
    assert {cell.data_type for row in cells for cell in row[:2]} == {"s"}
    assert [[cell.value for cell in row[:2]] for row in cells[1:4]] == [
        list(row) for row in zip(lines[:3], expected, strict=False)
    ]
    assert run("translate", "-m", learnt, "-i", path).lines == expected
    assert run("evaluate", "-i", path, "-r - --metrics accuracy", stdin="\n".join(expected)).out.endswith("= 100.00\n")


def test_one_column_from_a_spreadsheet(tmp_path):
    lines = ['Er sagt "hallo" zu ihr.', "Ja, gut.", "Nein."]
    rows = [[line] for line in lines]
    for name, content in (("a.csv", delimited(rows)), ("b.csv", delimited(rows, ";")), ("a.xlsx", workbook(rows))):
        result = run("evaluate", "--metrics accuracy -r", save(tmp_path / name, content), stdin="\n".join(lines))
        assert result.out.endswith("= 100.00\n")


def test_the_advised_encoding_garbles_no_other_file(tmp_path):
    text = "un café très sucré à Noël\n"
    files = "-r", save(tmp_path / "ref", text.encode("cp1252")), "-i", save(tmp_path / "hyp", text)
    run("evaluate", *files).refused("ref, line 1", "--encoding cp1252")
    assert run("evaluate", *files, "--encoding cp1252").lines[0].endswith("= 100.00")


def test_a_run_from_before_format_keeps_its_reading(tmp_path, out):
    """That release took `it` and `es` for a header, and kept these quotation marks."""
    path = write_rows(tmp_path / "rows", [("it", "es"), ('"one"', '"eins"'), ("cat", "Katze"), ("dog", "Hund")])
    flags = "--pairs", path, "--validation-pairs", path, "-o", out, TINY
    run("train", *flags, "--pairs-header yes --pairs-quoting none").ok()
    run("train", *flags, "--max-updates 8").refused("training data")
    for state in (out / "training_state").glob("state.*"):
        tensors, note = read_tensors(state)
        del note["defaults"]["options"]["format"], note["defaults"]["options"]["hide_tags"]
        write_tensors(state, {name: tensor.clone() for name, tensor in tensors.items()}, note)
    assert "Resuming from update 6" in run("train", *flags, "--max-updates 8").ok().err
