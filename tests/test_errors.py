import pickle
import threading
from pathlib import Path

import pytest

from s2s import errors
from s2s.errors.recovery import is_out_of_memory
from s2s.files.storage import DamagedFileError
from tests.helpers import run, train

EXAMPLES = [
    errors.S2SError("a; b"),
    errors.InputError("a; b", "c"),
    errors.WriteError("a; b", OSError(28, "No space left")),
    errors.Interrupted("a; b", "c", 15),
    DamagedFileError("a; b", "cut short"),
]


@pytest.mark.parametrize("error", EXAMPLES, ids=lambda error: type(error).__name__)
def test_problem_and_cure_stay_apart_and_survive_pickling(error):
    assert "a; b" in error.problem and "a; b" not in error.cure
    assert str(error) == "; ".join(filter(None, (error.problem, error.cure)))
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_a_shape_that_onednn_does_not_support_is_no_lack_of_memory():
    assert is_out_of_memory(RuntimeError("could not create a primitive"))
    assert not is_out_of_memory(RuntimeError("could not create a primitive descriptor for the matmul primitive"))


def test_a_name_that_is_too_long_is_one_line(learnt, toy, tmp_path):
    long = tmp_path / ("x" * 300)
    text = "-s", toy / "dev.src", "-t", toy / "dev.trg"
    for result in (
        run("translate", "-m", long),
        run("translate", "-m", learnt, "-o", long),
        run("translate", "-m", learnt, "--restrict-lexicon", long),
        run("score", "-m", long, *text),
        run("average", long, "-o", tmp_path / "a"),
        run("convert", learnt, long),
        run("lexicon", "-m", learnt, *text, "-o", long),
        run("prepare_data", *text, "-o", long),
        train(toy, long),
        train(toy, tmp_path / "m", "--params", long),
    ):
        assert result.status in (2, 4)
        result.refused("name too long", status=result.status)


def test_a_folder_that_cannot_be_read_is_one_line(learnt, monkeypatch):
    """Permissions do not stop root, so the refusal is planted."""

    def refuse(path, **_):
        raise PermissionError(13, "Permission denied", str(path))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "stat", refuse)
        result = run("translate", "-m", learnt)
    result.refused(learnt, "Permission denied")


def test_no_room_for_a_thread_is_a_lack_of_memory(learnt, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr("s2s.inference.threads.parallel_searches", lambda device: 2)
    monkeypatch.setattr("s2s.backends.device.torch.set_num_threads", lambda count: None)
    run("translate", "-m", learnt, "--batch-size 1", stdin="one\n" * 8).refused("out of memory", "--threads", status=5)
