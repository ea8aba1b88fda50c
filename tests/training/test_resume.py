import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

from s2s import checkpoint
from s2s.config.training import OPTIMIZER_SETTINGS
from tests.helpers import (
    TINY,
    child_environment,
    column,
    data_flags,
    finish,
    last_params,
    lines_of,
    metrics,
    run,
    snapshot,
    start,
    train,
    wait_for,
    words,
    write_lines,
)

# Dropout, warm-up, plateaus, going back to the best weights, and pruning: all that a resumed run must remember.
BUSY = (
    "--embed-dropout 0.1 --rnn-dropout-inputs 0.1 --rnn-dropout-states 0.1 --rnn-dropout-recurrent 0.1 "
    "--initial-learning-rate 0.15 --learning-rate-warmup 3 --learning-rate-reduce-num-not-improved 1 "
    "--learning-rate-decay-param-reset --learning-rate-decay-optimizer-states-reset best "
    "--weight-average-decay 0.5 --checkpoint-interval 4 --max-updates 24 --keep-last-params 1"
)


def outcome(folder):
    params = {path.name: path.read_bytes() for path in folder.glob("params.*")}
    return params, metrics(folder), sorted(path.name for path in folder.iterdir())


def curves(folder):
    """The steps of one curve, as each of TensorBoard's two readers sees them."""
    plain = event_accumulator.EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("perplexity-val")
    plugin = plugin_event_accumulator.EventAccumulator(str(folder / "tensorboard")).Reload().Tensors("perplexity-val")
    return [[event.step for event in events] for events in (plain, plugin)]


@pytest.fixture(scope="module")
def unbroken(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken") / "model"
    train(toy, folder, BUSY).ok()
    assert len(set(column(folder, "learning-rate"))) > 1 and column(folder, "epoch")[-1] >= 2
    return folder


@pytest.mark.slow
def test_a_kill_at_each_stage_of_writing(toy, unbroken, tmp_path):
    line = [sys.executable, Path(__file__).with_name("killer.py"), tmp_path, "1", *words(data_flags(toy), TINY, BUSY)]
    subprocess.run(line, env=child_environment(), check=True, timeout=600)
    folders = list(tmp_path.iterdir())
    assert len(folders) > 50
    for folder in folders:
        if (folder / "params.best").exists():
            assert run("translate", "-m", folder, stdin="one\n").lines
        train(toy, folder, BUSY).ok()
        assert outcome(folder) == outcome(unbroken), folder
        assert curves(folder) == [[4, 8, 12, 16, 20, 24]] * 2


def test_saving_on_the_clock_changes_nothing(toy, unbroken, out):
    train(toy, out, BUSY, "--save-state-every 0").ok()
    assert outcome(out) == outcome(unbroken)
    states = sorted(path.name for path in (out / "training_state").glob("state.*"))
    assert states[-1] == "state.00024" and len(states) <= 4


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
@pytest.mark.slow
def test_signals_between_checkpoints(toy, tmp_path, out, number):
    flags = f"{BUSY} --initial-learning-rate 0.01 --checkpoint-interval 100000 --max-updates 100000"
    clock = "--save-state-every 0.05s" if number == signal.SIGKILL else ""
    process = start("train", data_flags(toy), "-o", out, TINY, flags, clock)
    wait_for(lambda: (out / "log").exists() and "Batch [50]" in (out / "log").read_text(), process)
    wait_for(lambda: not clock or any(out.glob("training_state/state.*[2-9]")), process)
    train(toy, out, flags).refused("another trainer", out)
    train(toy, out, flags, "--overwrite-output").refused("another trainer")
    process.send_signal(number)
    result = finish(process)
    assert result.status == (-9 if number == signal.SIGKILL else 128 + number) and "Traceback" not in result.err
    limit = f"--max-updates {50 * (out / 'log').read_text().count('Batch [') + 51}"
    log = train(toy, out, flags, limit).ok().err
    assert "Resuming from update " in log and "from update 0," not in log
    train(toy, tmp_path / "whole", flags, limit).ok()
    assert outcome(out) == outcome(tmp_path / "whole")


def test_translating_while_training(toy, out):
    flags = "--checkpoint-interval 1 --max-updates 100000 --max-num-checkpoint-not-improved -1 --keep-last-params 1 -q"
    process = start("train", data_flags(toy), "-o", out, TINY, flags)
    try:
        wait_for((out / "params.best").exists, process)
        assert all(len(run("translate", "-m", out, stdin="one\n").lines) == 1 for _ in range(20))
    finally:
        process.terminate()
        assert finish(process).status == 143


def test_a_finished_run_is_left_alone_and_can_go_on(toy, unbroken, out):
    for limit in (3, 10, 12, 13):
        train(toy, out, BUSY, f"--max-updates {limit}").ok()
        before = snapshot(out)
        assert "Nothing is left to do" in train(toy, out, BUSY, f"--max-updates {limit}").ok().err
        assert snapshot(out) == before and column(out, "updates")[-1] == limit
    train(toy, out, BUSY).ok()
    assert last_params(out) == last_params(unbroken)
    assert (out / "params.best").read_bytes() == (unbroken / "params.best").read_bytes()
    assert [row for row in metrics(out) if row["updates"] % 4 == 0] == metrics(unbroken)


def test_a_last_checkpoint_off_schedule_is_best_only_while_it_is_last(toy, out, perplexities):
    perplexities(9, 5, 8, 10)
    train(toy, out, "--checkpoint-interval 2 --max-updates 3").ok()
    assert (out / "params.best").read_bytes() == (out / "params.00002").read_bytes()
    train(toy, out, "--checkpoint-interval 2").ok()
    assert (out / "params.best").read_bytes() == (out / "params.00003").read_bytes()


@pytest.mark.parametrize(
    "flags",
    [
        *(f"--optimizer {name}" for name in OPTIMIZER_SETTINGS),
        "--tokenizer unigram:char --update-interval 3 --checkpoint-interval 0.5e --batch-size 300",
        "--learning-rate-scheduler-type cosine --learning-rate-decay-length 1e --word-dropout 0.1",
        "--backend reference --learning-rate-scheduler-type fixed-rate-inv-t",
    ],
)
def test_other_set_ups_resume_exactly(toy, tmp_path, out, flags):
    for limit in (2, 6):
        train(toy, out, flags, f"--max-updates {limit}").ok()
    train(toy, tmp_path / "whole", flags).ok()
    assert last_params(out) == last_params(tmp_path / "whole")


def test_a_converged_run_goes_on_with_more_patience(toy, out, perplexities):
    perplexities(5, 6, 7)
    for patience, count in ((1, 2), (1, 2), (2, 3)):
        train(toy, out, f"--checkpoint-interval 1 --max-num-checkpoint-not-improved {patience}").ok()
        assert column(out, "converged") == [False] * (count - 1) + [True]


@pytest.fixture
def copy(unbroken, out):
    return shutil.copytree(unbroken, out)


def test_what_may_change_on_resume(toy, copy, tmp_path):
    moved = shutil.copytree(toy, tmp_path / "moved")
    (moved / "train.src").write_bytes((toy / "train.src").read_bytes().replace(b"\n", b"\r\n"))
    train(
        moved, copy, BUSY, "--batch-size 7 --batch-type sentence --threads 1 --use-cpu --max-updates 28 --seed 5"
    ).ok()
    assert column(copy, "updates")[-1] == 28
    run("train", "--config", copy / "args.yaml", "--max-updates 30").ok()
    assert column(copy, "updates")[-2:] == [28, 30]


@pytest.mark.parametrize(
    "flags",
    [
        "--rnn-num-hidden 18",
        "--rnn-residual-connections",
        "--num-words 5",
        "--tokenizer char",
        "--max-seq-len 5",
        "--optimizer sgd",
        "--optimized-metric chrf",
    ],
)
def test_what_may_not(toy, copy, flags):
    before = snapshot(copy)
    train(toy, copy, BUSY, "--max-updates 99", flags).refused(flags.split()[0])
    assert snapshot(copy) == before


@pytest.mark.parametrize(
    ("name", "mention"), [("train.src", "--source"), ("train.trg", "--target"), ("dev.trg", "validation")]
)
def test_changed_data_is_refused(toy, copy, tmp_path, name, mention):
    data = shutil.copytree(toy, tmp_path / "data")
    write_lines(data / name, lines_of(data / name)[::-1])
    train(data, copy, BUSY).refused(mention, "differs")


def damage(path, how):
    data = bytearray(path.read_bytes())
    if how == "cut":
        del data[len(data) // 2 :]
    else:
        data[-20 if how == "data" else data.index(b"crc32") + 12] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("how", ["cut", "data", "header"])
def test_damage_is_detected_and_resume_falls_back(toy, unbroken, copy, how):
    damage(copy / "params.best", how)
    run("translate", "-m", copy, stdin="one\n").refused("params.best", "damaged")
    damage(max((copy / "training_state").glob("state.*")), how)
    assert "falling back" in train(toy, copy, BUSY).ok().err
    assert outcome(copy) == outcome(unbroken)


def test_a_folder_whose_states_are_all_damaged_or_gone_is_never_overwritten(toy, copy):
    for path in (copy / "training_state").glob("state.*"):
        damage(path, "data")
    train(toy, copy, BUSY).refused("damaged", "--params")
    shutil.rmtree(copy / "training_state")
    before = snapshot(copy)
    assert "--overwrite-output" not in train(toy, copy, BUSY).refused("--params").err
    assert snapshot(copy) == before


def test_params_best_may_be_replaced_or_linked(toy, copy):
    (copy / "params.best").unlink()
    (copy / "params.best").symlink_to("params.00006")
    linked = (copy / "params.00006").read_bytes()
    assert (
        run("translate", "-m", copy, stdin="one\n").lines == run("translate", "-m", copy, "-c 6", stdin="one\n").lines
    )
    train(toy, copy, BUSY).ok()
    assert (copy / "params.best").is_symlink()
    train(toy, copy, BUSY, "--max-updates 60 --keep-last-params -1").ok()
    assert (copy / "params.00006").read_bytes() == linked and not (copy / "params.best").is_symlink()


def test_pruning_spares_a_checkpoint_that_params_best_links_to(toy, out, perplexities):
    perplexities(5, 6, 7)
    train(toy, out, "--checkpoint-interval 2 --max-updates 4 --keep-last-params 1").ok()
    (out / "params.best").unlink()
    (out / "params.best").symlink_to("params.00002")
    train(toy, out, "--checkpoint-interval 2 --keep-last-params 1").ok()
    assert checkpoint.saved_checkpoints(out) == [1, 2, 3]


@pytest.mark.parametrize("failing", ["params.00004", "state.00004"])
def test_a_failed_write_keeps_the_last_checkpoint(toy, unbroken, out, failing):
    train(toy, out, BUSY, "--max-updates 12").ok()
    size = (out / "params.best").stat().st_size + (100 if "state" in failing else -100)
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))  # noqa: E731
    result = finish(start("train", data_flags(toy), "-o", out, TINY, BUSY, preexec_fn=limit))
    result.refused(failing, "File too large", status=4)
    assert run("translate", "-m", out, "-c 3", stdin="one\n").lines and not list(out.rglob(".*.partial"))
    train(toy, out, BUSY).ok()
    assert outcome(out) == outcome(unbroken)


def test_overwrite_output_removes_only_a_model(toy, copy, tmp_path):
    write_lines(copy / "notes.txt", ["mine"])
    before = snapshot(copy)
    train(toy, copy, "--overwrite-output --max-seq-len 1").refused("--max-seq-len")
    train(toy, copy, "--overwrite-output --params", copy / "params.best").refused("--params")
    assert snapshot(copy) == before
    train(toy, copy, "--overwrite-output --rnn-num-hidden 6").ok()
    assert checkpoint.saved_checkpoints(copy) == [0, 1] and lines_of(copy / "notes.txt") == ["mine"]

    other = tmp_path / "project"
    other.mkdir()
    write_lines(other / "config.yaml", ["mine: true"])
    train(toy, other, "--overwrite-output").refused("not a model folder")
    train(toy, other).refused("config.yaml")
    train(toy, other / "config.yaml").refused("is a file")
    assert snapshot(other) == {"config.yaml": b"mine: true\n"}


def test_files_are_plain_and_get_ordinary_permissions(unbroken):
    mask = os.umask(0)
    os.umask(mask)
    for path in [*unbroken.glob("params.*"), *unbroken.glob("training_state/state.*")]:
        assert safetensors.torch.load_file(path) and not path.is_symlink()
        assert path.stat().st_mode & 0o777 == 0o666 & ~mask
    assert str(unbroken.parent) not in (unbroken / "config.yaml").read_text()
