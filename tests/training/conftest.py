import math

import pytest

from s2s.training.progress import Tally
from s2s.training.validation import Validator


@pytest.fixture
def perplexities(monkeypatch):
    """Call it with the validation perplexities that the next checkpoints get."""

    def arm(*values):
        waiting = iter(values)
        monkeypatch.setattr(Validator, "measure", lambda *_: Tally(nll=math.log(next(waiting)), tokens=1))

    return arm
