import pytest

from tests.helpers import pronounced_rows, run, toy_pairs, write_lines, write_rows


@pytest.mark.slow
def test_wrong_rows_come_first(tmp_path):
    rows = pronounced_rows(150, 0)
    right = {number: rows[number - 2][1] for number in (12, 77)}
    for number, phones in right.items():
        rows[number - 2] = rows[number - 2][0], phones + " T"
    path = write_rows(tmp_path / "rows.tsv", [("word", "phones"), *rows])
    header, *found = (line.split("\t") for line in run("audit", path, "--folds 2 --max-updates 120").lines)
    assert header == ["line", "source", "target", "answer", "probability"]
    assert {int(line): (word, target) for line, word, target, _, _ in found} == dict(enumerate(rows, 2))
    assert {int(line): answer for line, _, _, answer, _ in found[:2]} == right and float(found[0][4]) > 0.5


def test_what_it_cannot_audit_is_refused(tmp_path):
    path = write_rows(tmp_path / "rows.tsv", toy_pairs(50, 0))
    run("audit", path).refused("rows.tsv", "sentences")
    run("audit", path, "-o", path).refused("also an input")
    run("audit", write_rows(path, pronounced_rows(5, 0))).refused("rows.tsv", "at least 20")
    run("audit", write_lines(path, ["cat\tK A T"] * 30)).refused("one source")
