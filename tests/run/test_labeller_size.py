"""A budget chooses the labellers' size. The machine's speed is given, so nothing here depends on timing."""

import pytest
import yaml

from s2s import checkpoint
from s2s.config.training import TrainDeviceConfig
from s2s.run import labeller_size
from s2s.run.labeller_size import SIZES, products_a_second
from tests.helpers import accented_lines, run, tiny_labelling_model, write_rows


@pytest.fixture
def rows(tmp_path, monkeypatch):
    monkeypatch.setattr(labeller_size, "products_a_second", lambda device: 1e9)
    return write_rows(tmp_path / "rows.tsv", accented_lines(200, 0))


def planned(rows, *flags):
    done = run("train", rows, "-o", rows.parent / "model", "--dry-run", *flags).ok()
    return yaml.safe_load(done.out)["members"][-1], done.err


@pytest.mark.parametrize("size", SIZES)
def test_the_count_of_weights_is_the_networks(size):
    options = {name: value for name, value in size._asdict().items() if name.startswith("labeller_")}
    encoder = tiny_labelling_model("labeller", **options)[0].network.encoder
    assert size.weights == sum(weight.numel() for weight in encoder.parameters() if weight.dim() == 2)


def test_the_largest_size_that_fits_is_taken_and_named(rows):
    usual, _ = planned(rows)
    seconds = [3 * usual["batch_size"] * usual["learning_rate_decay_length"] * size.weights / 1e9 for size in SIZES]
    for budget, size in zip([1.01 * seconds[0], 0.99 * seconds[0], 0.99 * seconds[1], 0], [0, 1, 2, 2], strict=True):
        member, log = planned(rows, "--max-seconds", budget)
        assert member.items() >= SIZES[size]._asdict().items() and ("the labellers have only" in log) == bool(size)
        assert member["encoder_output_dropout"] < usual["encoder_output_dropout"] if size else member == usual


@pytest.mark.parametrize("flag", ["--labeller-num-layers 1", "--learning-rate-decay-length 5", "--batch-size 50"])
def test_a_size_or_schedule_that_the_user_gives_keeps_the_other_choices(rows, flag):
    assert planned(rows, flag, "--max-seconds 1")[0] == planned(rows, flag)[0]


def test_a_resumed_run_keeps_its_size(rows):
    for flags in ("--max-seconds 20 --max-updates 2", "--max-updates 3"):
        run("train", rows, "-o", rows.parent / "model", "--workers 1", flags).ok()
        members = checkpoint.read_description(rows.parent / "model").model.ensemble_members
        assert members[-1].model.labeller_num_hidden == SIZES[-1].labeller_num_hidden


@pytest.mark.parametrize("options", [{}, {"precision": "bf16"}, {"backend": "reference"}])
def test_the_speed_can_be_measured(options):
    assert 0 < products_a_second(TrainDeviceConfig.build(options)) < float("inf")
