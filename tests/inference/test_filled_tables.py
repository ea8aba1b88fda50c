"""A table comes back whole, with new columns, and can be scored, corrected and learnt from."""

import csv
import io
import json
import zipfile

import openpyxl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import s2s
from tests.helpers import lines_of, run, write_lines, write_rows

PEOPLE = 'id,word,note\r\n007,test,"said ""hi"",\r\nand left"\r\n\r\n008,,=1+1\r\n"009",stint\r\n'


def fill(model, path, name, *flags):
    output = path.with_name(name)
    run("translate", "-m", model, "-i", path, "-o", output, *flags).ok()
    return output


def saved(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return path


def rows_of(path):
    return list(csv.reader(io.StringIO(path.read_bytes().decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_csv_keeps_its_own_text(encoding, lexicon_model, tmp_path):
    filled = fill(lexicon_model, saved(tmp_path / "a.csv", PEOPLE, encoding), "b.csv", "--columns word")
    assert filled.read_bytes().decode() == "\ufeff" * (encoding != "utf-8") + (
        "id,word,note,word output,word probability\r\n"
        '007,test,"said ""hi"",\r\nand left",T E S T,1.0\r\n\r\n008,,=1+1,,\r\n"009",stint,,N A I,1.0\r\n'
    )


def test_semicolons_a_title_and_decimal_commas(lexicon_model, tmp_path):
    table = write_lines(tmp_path / "a.csv", ["Liste", "Wort;Preis", "test;1,50", "stint;2,00", "test;3,10"])
    filled = fill(lexicon_model, table, "b.csv", "--columns Wort --nbest-size 2")
    assert lines_of(filled)[:4] == [
        "Liste",
        "Wort;Preis;Wort output;Wort probability;Wort output 2;Wort probability 2",
        "test;1,50;T E S T;1,0;T I S;1,0",
        "stint;2,00;N A I;1,0;;",
    ]


@given(
    st.lists(st.lists(st.text('0a ,;"\n\r\t=é', max_size=5), min_size=2, max_size=2), max_size=6),
    st.sampled_from(["\n", "\r\n"]),
)
def test_every_other_cell_keeps_its_value(lexicon_model, tmp_path_factory, others, end):
    rows, text = [["a", "word", "b"], *([first, "test", second] for first, second in others)], io.StringIO()
    csv.writer(text, lineterminator=end, quoting=csv.QUOTE_ALL).writerows(rows)
    table = saved(tmp_path_factory.mktemp("csv") / "a.csv", text.getvalue())
    filled = rows_of(fill(lexicon_model, table, "b.csv", "--columns word --delimiter comma"))
    assert [row[:3] for row in filled] == rows and [row[3] for row in filled[1:]] == ["T E S T"] * len(others)


def test_a_tsv_stays_readable_whatever_its_quotes(learnt, tmp_path):
    table = write_lines(tmp_path / "a.tsv", ["word\tnote", '"one"\t"a"', 'two\t5" nail'])
    filled = fill(learnt, table, "b.tsv", "--output-type table --columns word")
    assert [(row.source, *row.targets) for row in s2s.read_pairs(filled, columns="note,word output")] == [
        ("a", "eins"),
        ('5" nail', "zwei"),
    ]
    assert lines_of(filled)[0] == "word\tnote\tword output\tword score"


def test_plain_text_and_other_formats_become_tables_with_a_header(lexicon_model, tmp_path):
    text = write_lines(tmp_path / "a.txt", ["test", "", "=stint"])
    assert rows_of(fill(lexicon_model, text, "b.csv"))[:3] == [
        ["source", "output", "probability"],
        ["test", "T E S T", "1.0"],
        ["", "", ""],
    ]
    assert rows_of(tmp_path / "b.csv")[3][0] == " =stint"
    assert lines_of(fill(lexicon_model, text, "c.csv", "--output-type translation"))[:2] == ["T E S T", ""]
    objects = write_lines(tmp_path / "a.jsonl", [json.dumps({"id": "01", "word": "test"})])
    assert rows_of(fill(lexicon_model, objects, "d.csv", "--columns word"))[1] == ["01", "test", "T E S T", "1.0"]
    pairs = write_rows(tmp_path / "a.tsv", [("test", "T I S"), ("stint", "N A I")])
    assert rows_of(fill(lexicon_model, pairs, "e.csv"))[0] == ["source", "target", "output", "probability"]


def test_a_workbook_changes_only_by_its_new_cells(inflector, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet, other, bold = book.add_worksheet("Words"), book.add_worksheet(), book.add_format({"bold": True})
        for number, row in enumerate(
            [["zip", "lemma", "tags", "sum"], ["007", "walk", "V;PST"], [], [12.5, "a_x0041_<b", "N;PL"]]
        ):
            sheet.write_row(number, 0, row)
        sheet.write_formula("D2", "=1+1", None, 2)
        sheet.write_blank("F2", None, bold)
        other.write("A1", "notes")
    filled = fill(inflector, tmp_path / "a.xlsx", "b.xlsx", "--sheet Words")
    rows = list(openpyxl.load_workbook(filled, data_only=True)["Words"].values)
    assert rows[0][4:] == ("lemma output", "lemma score") and rows[1][:5] == ("007", "walk", "V;PST", 2, "walked")
    assert rows[3][0] == 12.5 and isinstance(rows[1][5], float) and not any(rows[2])
    assert openpyxl.load_workbook(filled)["Words"]["D2"].value == "=1+1"
    expected = s2s.Translator(inflector).translate(["a_x0041_<b"], features="N;PL")[0].text
    assert [(row.targets[0], row.features) for row in s2s.read_pairs(filled, sheet="Words")] == [
        ("walked", "V;PST"),
        (expected, "N;PL"),
    ]
    old, new = (zipfile.ZipFile(path) for path in (tmp_path / "a.xlsx", filled))
    assert [name for name in old.namelist() if old.read(name) != new.read(name)] == ["xl/worksheets/sheet1.xml"]


@pytest.mark.parametrize("name", ["b.csv", "b.xlsx"])
def test_evaluate_reads_the_outputs_and_the_references_beside_them(name, lexicon_model, tmp_path):
    table = write_lines(tmp_path / "a.csv", ["id,word,said", "1,test,T I S", "", "2,stint,N A I"])
    filled = fill(lexicon_model, table, name, "--columns word --nbest-size 2")
    references = write_lines(tmp_path / "said.txt", ["T I S", "", "N A I"])
    for flags in ([], ["--columns", "word,said"], ["--pairs", table], ["-r", references]):
        lines = run("evaluate", "-i", filled, flags).lines
        assert lines[0].endswith("= 50.00") and lines[1].startswith("Top-2") and lines[1].endswith("= 100.00")
    run("train", filled, "-o", tmp_path / "model").refused("'said' may be the target", "--columns 'word,word output'")


def test_a_corrected_table_is_a_dictionary_and_training_rows(lexicon_model, tmp_path):
    filled = fill(lexicon_model, saved(tmp_path / "a.csv", PEOPLE), "b.csv", "--columns word --nbest-size 2")
    corrected = saved(tmp_path / "c.csv", filled.read_bytes().decode().replace("N A I", "S T I N T"))
    assert [(row.source, *row.targets) for row in s2s.read_pairs(corrected)] == [
        ("test", "T E S T"),
        ("stint", "S T I N T"),
    ]
    assert run("translate", "-m", lexicon_model, "--dictionary", corrected, stdin="stint\n").lines == ["S T I N T"]
    assert run("evaluate", "--pairs", corrected, "-i", filled).lines[0].endswith("= 50.00")
    run("evaluate", "-i", filled).refused("which column holds the references")


def test_mistakes_are_refused_and_nothing_is_lost(lexicon_model, tmp_path):
    table = saved(tmp_path / "a.csv", PEOPLE)
    filled = fill(lexicon_model, table, "b.csv", "--columns word")
    before = filled.read_bytes()
    run("translate", "-m", lexicon_model, "-i", table, "--columns signup -o", filled).refused("signup", table)
    run("translate", "-m", lexicon_model, "-i", filled, "--columns word -o", tmp_path / "c.csv").refused("already has")
    assert filled.read_bytes() == before and not (tmp_path / "c.csv").exists()


def test_a_sorted_or_half_checked_sheet_is_scored_by_its_sources(lexicon_model, tmp_path):
    table = write_lines(tmp_path / "a.csv", ["word,said", "test,T E S T", "cent,", "stint,N A I"])
    header, *rows = lines_of(filled := fill(lexicon_model, table, "b.csv", "--columns word"))
    assert run("evaluate", "-i", filled).lines[0].endswith("= 100.00")
    for kept in (rows[::-1], rows[1:]):
        other = write_lines(tmp_path / "c.csv", [header, *kept])
        assert (
            run("evaluate", "--pairs", other, "--columns", ["word,word output"], "-i", filled)
            .lines[0]
            .endswith("= 100.00")
        )
    run("evaluate", "--pairs", table, "--columns word,said -i", other).refused("lacks 'test'")


def test_corrections_are_neither_overwritten_nor_outvoted(lexicon_model, tmp_path):
    table = write_lines(tmp_path / "a.csv", ["id,word", "1,cent", "2,cent"])
    for _ in range(2):
        filled = fill(lexicon_model, table, "b.csv", "--columns word")
    edited = saved(filled, filled.read_bytes().decode().replace("2,cent,S", "2,cent,K")).read_bytes()
    run("translate", "-m", lexicon_model, "-i", table, "--columns word -o", filled).refused("has been edited")
    run("translate", "-m", lexicon_model, "--dictionary", filled, stdin="cent").refused("line 3", "all rows")
    assert filled.read_bytes() == edited


@pytest.mark.parametrize(
    "lines", [["id, word", "1, test"], ["id,word,note", "1,test", "2", "3"], ["A title", "", "word", "test"]]
)
def test_a_named_column_is_found_in_untidy_files(lines, lexicon_model, tmp_path):
    filled = fill(lexicon_model, write_lines(tmp_path / "a.csv", lines), "b.csv", "--columns word")
    assert [(row.source, *row.targets) for row in s2s.read_pairs(filled, columns="word,word output")] == [
        ("test", "T E S T")
    ]


@pytest.mark.parametrize("columns", ["verb", "verb,tags"])
def test_tags_are_found_beside_a_named_column(columns, inflector, tmp_path):
    table = write_lines(tmp_path / "a.csv", ["verb,tags,note", "jump,V;PST,a"])
    assert run("translate", "-m", inflector, "-i", table, "--columns", columns).lines == ["jumped"]


@pytest.mark.parametrize("is_a_table", [True, False])
def test_new_columns_are_shown_and_sort_with_the_others(is_a_table, lexicon_model, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        book.add_worksheet("Notes").write_row(0, 0, ["Author", "Me"])
        sheet = book.add_worksheet("Words")
        for number, row in enumerate([["id", "word"], ["1", "test"], ["2", "stint"]], 1):
            sheet.write_row(number, 1, row)
        sheet.set_column("D:XFD", None, None, {"hidden": True})
        if is_a_table:
            sheet.add_table("B2:C4", {"columns": [{"header": "id"}, {"header": "word"}]})
        else:
            sheet.autofilter("B2:C4")
    filled = fill(lexicon_model, tmp_path / "a.xlsx", "b.xlsx", "--columns word")
    sheet = openpyxl.load_workbook(filled)["Words"]
    assert not sheet.column_dimensions["D"].hidden and [row.source for row in s2s.read_pairs(filled)] == [
        "test",
        "stint",
    ]
    if is_a_table:
        (table,) = sheet.tables.values()
        assert table.ref == table.autoFilter.ref == "B2:E4" and table.column_names == [
            cell.value for cell in sheet[2][1:]
        ]
    else:
        assert sheet.auto_filter.ref == "B2:E4"


def test_a_note_beside_a_row_of_a_workbook_does_not_keep_it_from_being_filled(lexicon_model, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["id", "word"], ["1", "test"], ["2", "stint", "call back"], ["3", "test"]]):
            sheet.write_row(number, 0, row)
    assert rows_of(fill(lexicon_model, tmp_path / "a.xlsx", "b.csv", "--columns word"))[2][2:4] == [
        "call back",
        "N A I",
    ]


def test_json_has_the_source(learnt):
    assert (
        json.loads(run("translate", "-m", learnt, "--output-type json", stdin="one two\n").out)["source"] == "one two"
    )
