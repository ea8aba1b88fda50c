"""The fit of weights and probabilities, on scores whose truth is known."""

import numpy as np
import pytest

from s2s.model.description import Calibration
from s2s.run.calibration import Candidates


def drawn(count):
    """Only the first of two members knows anything."""
    rng = np.random.default_rng(0)
    scores = -rng.exponential(4, (count, 5, 2))
    chances = Calibration(1.2, -4).probabilities(scores[..., 0])
    right = np.array([rng.multinomial(1, [*row, 0])[:5] for row in chances]).reshape(count, 5)
    return Candidates([], [], right, np.ones((count, 1))), scores


def test_many_rows_give_the_true_values():
    candidates, scores = drawn(3000)
    (useful, useless), outside = candidates.fit(scores, np.array([0.4, 0.4]))
    assert useful == pytest.approx(1.2, rel=0.1) and useless < 0.1 and outside == pytest.approx(-4, abs=0.6)


@pytest.mark.parametrize("count", [0, 2])
def test_few_rows_leave_the_weights_near_equal(count):
    candidates, scores = drawn(count)
    assert candidates.fit(scores, np.array([0.4, 0.4]))[0] == pytest.approx([0.4, 0.4], rel=0.5)
