import pytest

from s2s.training.loop import Trainer
from tests.helpers import finish, pronounced_rows, run, start, toy_pairs, wait_for, write_lines, write_rows


@pytest.mark.slow
def test_wrong_rows_come_first(tmp_path):
    rows = pronounced_rows(150, 0)
    right = {number: rows[number - 2][1] for number in (12, 77)}
    for number, phones in right.items():
        rows[number - 2] = rows[number - 2][0], phones + " T"
    path = write_rows(tmp_path / "rows.tsv", [("word", "phones"), *rows])
    header, *found = (line.split("\t") for line in run("audit", path, "--max-updates 120").lines)
    assert header == ["line", "source", "target", "answer", "probability"]
    assert {int(line): (word, target) for line, word, target, _, _ in found} == dict(enumerate(rows, 2))
    assert {int(line): answer for line, _, _, answer, _ in found[:2]} == right and float(found[0][4]) > 0.5


def test_what_it_cannot_audit_is_refused(tmp_path):
    path = write_rows(tmp_path / "rows.tsv", toy_pairs(50, 0))
    run("audit", path).refused("rows.tsv", "sentences")
    run("audit", path, "-o", path).refused("also an input")
    run("audit", write_rows(path, pronounced_rows(5, 0))).refused("rows.tsv", "at least 20")
    run("audit", write_lines(path, ["cat\tK A T"] * 30)).refused("one source")


def test_a_word_may_be_written_both_composed_and_decomposed(tmp_path):
    rows = [*pronounced_rows(25, 0), ("caf\u00e9", "K A F E"), ("cafe\u0301", "K A F E")]
    lines = run("audit", write_rows(tmp_path / "rows.tsv", rows), "--folds 2 --max-updates 2").lines[1:]
    answers = {int(line.split("\t")[0]): line.split("\t")[3:] for line in lines}
    assert len(answers) == 27 and answers[26] == answers[27]


@pytest.mark.slow
def test_it_resumes_after_sigterm(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache := tmp_path / "cache"))
    command = write_rows(tmp_path / "rows.tsv", pronounced_rows(30, 0)), "--folds 2 --max-updates 60"
    process = start("audit", *command)
    wait_for(lambda: any(cache.glob("s2s/audits/*/training_state/members/0.1")), process)
    process.terminate()
    done = finish(process)
    assert done.status == 143 and done.err.endswith("the same command resumes\n")
    (first,) = cache.glob("s2s/audits/*/training_state/members/0.0/params.best")
    trained = []
    with monkeypatch.context() as spying:
        spying.setattr(Trainer, "run", lambda self, *rest, real=Trainer.run: trained.append(real(self, *rest)))
        resumed = run("audit", *command).lines
    assert len(trained) < 4 and not first.exists()
    assert resumed == run("audit", *command).lines
