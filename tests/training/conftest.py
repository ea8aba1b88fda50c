import math

import pytest

from s2s.training.progress import Tally
from s2s.training.step import Updater
from s2s.training.validation import Validator


@pytest.fixture
def poison(monkeypatch):
    """Call it with the steps (from 0) that get a NaN gradient."""

    def arm(steps):
        gradients = Updater._gradients

        def poisoned(self, batches, divisor, seed):
            sums = gradients(self, batches, divisor, seed)
            if seed[-1] in steps:
                self.network.output.bias.grad[0] = math.nan
            return sums

        monkeypatch.setattr(Updater, "_gradients", poisoned)

    return arm


@pytest.fixture
def perplexities(monkeypatch):
    """Call it with the validation perplexities that the next checkpoints get."""

    def arm(*values):
        waiting = iter(values)
        monkeypatch.setattr(Validator, "measure", lambda *_: Tally(nll=math.log(next(waiting)), tokens=1))

    return arm
