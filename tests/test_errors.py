import pickle

import pytest

from s2s import errors
from s2s.storage import DamagedFileError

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
    assert errors.is_out_of_memory(RuntimeError("could not create a primitive"))
    assert not errors.is_out_of_memory(RuntimeError("could not create a primitive descriptor for the matmul primitive"))
