"""What each training flag does, seen from outside."""

import html
import json
import math
import re
import shutil

import pytest
import sacrebleu
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.text.text_plugin import text_array_to_html
from tensorboard.util.tensor_util import make_ndarray
from torch.testing import assert_close

from s2s import checkpoint
from s2s.config.commands import TrainConfig
from s2s.config.options import flag as flag_of
from s2s.train import main
from s2s.training.step import Updater
from tests.helpers import (
    TINY,
    column,
    data_flags,
    last_params,
    lines_of,
    metrics,
    on_terminal,
    run,
    snapshot,
    toy_pairs,
    train,
    weights,
    write_corpus,
)


def test_it_learns_and_validation_agrees_with_later_scoring(learnt, big_toy):
    references = lines_of(big_toy / "dev.trg")
    best = min(metrics(learnt), key=lambda row: row["perplexity-val"])
    outputs = run("translate", "-m", learnt, "-i", big_toy / "dev.src").lines
    assert (
        best["bleu-val"] == pytest.approx(sacrebleu.corpus_bleu(outputs, [references]).score) and best["bleu-val"] > 85
    )
    assert best["chrf-val"] == pytest.approx(sacrebleu.corpus_chrf(outputs, [references]).score)
    assert best["ser-val"] == pytest.approx(100 * sum(map(str.__ne__, outputs, references)) / 30)
    assert best["accuracy-val"] > 0.9 and best["wer-val"] < 10
    printed = run("score", "-m", learnt, "-s", big_toy / "dev.src", "-t", big_toy / "dev.trg", "--output-type json")
    values = [value for line in printed.lines for value in json.loads(line)["token_logprobs"]]
    assert best["perplexity-val"] == pytest.approx(math.exp(-sum(values) / len(values)), rel=1e-5)


def test_the_folder_log_and_metrics_keep_sockeyes_layout(learnt):
    names = "args.yaml config.yaml log metrics params.00000 params.00003 params.best vocab.src.0.json vocab.trg.0.json"
    assert {*names.split(), "training_state", "tensorboard"} <= {path.name for path in learnt.iterdir()}
    number, *cells = lines_of(learnt / "metrics")[1].split("\t")
    keys = [cell.split("=")[0] for cell in cells]
    always = "converged diverged epoch gradient-norm learning-rate perplexity-train perplexity-val time-elapsed"
    added = "used-gpu-memory updates skipped-updates target-tokens-per-sec accuracy-train"
    assert number == "2" and keys == sorted(keys) and {*always.split(), *added.split()} <= set(keys)
    log = (learnt / "log").read_text()
    for pattern in (
        r"^\[\d{4}-\d\d-\d\d:\d\d:\d\d:\d\d:INFO:s2s.data:\w+\] Training pairs: 1500 kept, 0 dropped",
        r"Vocabulary sizes: source=\[14\] target=14",
        r"Unknown tokens in validation data: 0.00% source",
        r"Total # of parameters: \d+",
        r"Device: CPU, 1 threads? \(no GPU found\). Backend: fused",
        r"Epoch\[1\] Batch \[50\]\tSpeed: \S+ samples/sec \S+ tokens/sec \S+ updates/sec\tperplexity=",
        r"Checkpoint \[1\]\tUpdates=150 Epoch=3 Samples=\d+ Time-cost=\S+ Updates/sec=",
        r"Checkpoint \[1\]\tValidation-perplexity=",
        r"Validation-perplexity improved to \S+ \(delta=inf\)",
        r"beam 5; BLEU signature nrefs:1",
        r"Training finished, can be continued later. Best checkpoint: \d. Best validation perplexity: ",
    ):
        assert re.search(pattern, log, re.MULTILINE), pattern


def test_tensorboard_gets_curves_pictures_and_escaped_samples(tmp_path, out):
    odd = "a|b *c* <s> `d` [e](f) &amp; _g_ \\"
    data = write_corpus(tmp_path, toy_pairs(50, 0), [(odd, "eins")])
    train(data, out, "--use-tensorboard --log-samples --max-updates 50 --decode-and-evaluate 1").ok()
    events = EventAccumulator(str(out / "tensorboard")).Reload()
    trained = {f"train/{name}" for name in ("loss", "learning-rate", "gradient-norm", "skipped-updates")}
    assert trained | {"train/target-tokens-per-sec", "loss-val", "bleu-val", "wer-val"} <= set(events.Tags()["scalars"])
    assert events.Images("attention/1")[0].encoded_image_string.startswith(b"\x89PNG")
    page = text_array_to_html(make_ndarray(events.Tensors("samples")[0].tensor_proto)[0, ...], True)
    assert html.unescape(re.findall("<td>(.*)</td>", page)[0]) == odd


def test_a_bar_on_a_terminal_and_plain_lines_in_a_pipe(toy, tmp_path):
    shown = on_terminal("train", data_flags(toy), "-o", tmp_path / "a", TINY, "--max-updates 100")
    assert re.search(rb"\d+/100 \[\d\d:\d\d left, loss \d\.\d+, [\d,]+ tokens/s\]", shown)
    assert "\r" not in train(toy, tmp_path / "b").ok().err


def test_a_terminal_gets_a_few_lines_and_the_log_file_gets_sockeyes(big_toy, out):
    flags = "--max-updates 200 --checkpoint-interval 100 --decode-and-evaluate 5"
    shown = on_terminal("train", data_flags(big_toy), "-o", out, TINY, flags).decode()
    lines = [line.rpartition("\r")[2] for line in shown.split("\r\n")]
    starts = (
        "Training pairs",
        "Vocabulary",
        "Model: ",
        "Device",
        "Checkpoint 1",
        "Checkpoint 2",
        "Stopping",
        "chrF on",
        "  copying",
        "  a look-up",
    )
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=False)] == list(starts)
    assert lines[-2].startswith("The model is in")
    assert re.fullmatch(r"Checkpoint 2 \(update 200, 00:\d\d\): validation perplexity [\d.]+, bleu [\d.]+", lines[5])
    assert "INFO" not in shown and "Batch [150]" in (out / "log").read_text()


def test_help_is_short_and_help_all_has_the_presets_values(capsys):
    for flag in ("--help", "--help-all"):
        with pytest.raises(SystemExit):
            main([flag])
    short, whole = capsys.readouterr().out.split("usage:")[1:]
    assert len(short.splitlines()) <= 50 and "example:" in short and "--rnn-num-hidden" not in short
    assert all(flag_of(name) in whole for name in TrainConfig.declared().keys() - {"file"})
    assert "small: 320; char: 256; inflection: 128" in " ".join(whole.split())


def test_quiet_no_logfile_loglevel_and_dry_run(toy, tmp_path, out):
    assert train(toy, tmp_path / "a", "--quiet --loglevel DEBUG").ok().err == ""
    assert ":DEBUG:" in (tmp_path / "a/log").read_text()
    assert "DEBUG" not in train(toy, tmp_path / "b", "--no-logfile").ok().err and not (tmp_path / "b/log").exists()
    assert "Total # of parameters" in train(toy, out, "--dry-run").ok().err and not out.exists()


def test_devices(toy, out):
    train(toy, out, "--device-ids 0").refused("--device-ids 0", "no such GPU")
    try:
        assert (
            "CPU, 2 threads. Backend: reference"
            in train(toy, out, "--device-ids 0 --use-cpu --threads 2 --backend reference").ok().err
        )
    finally:
        torch.set_num_threads(1)


@pytest.mark.parametrize(
    ("flags", "updates"),
    [
        ("--max-updates 3 --checkpoint-frequency 100", [3]),
        ("--max-updates 7 --checkpoint-interval 3", [3, 6, 7]),
        ("--max-updates 0", [0]),
        ("--max-num-epochs 2 --checkpoint-interval 1e", [10, 20]),
        ("--max-num-epochs 1 --checkpoint-interval 0.5e", [5, 10]),
        ("--max-num-epochs 2 --checkpoint-interval 1e --update-interval 4", [3, 6]),
        ("--max-samples 35", [4]),
        ("--learning-rate-scheduler-type linear --learning-rate-decay-length 1.5e", [15]),
        ("--max-seconds 0 --checkpoint-interval 3", [0]),
        ("--max-checkpoints 2 --checkpoint-interval 3", [3, 6]),
        ("--learning-rate-scheduler-type fixed-step --learning-rate-schedule 0.1:2,0.01:3", [5]),
    ],
)
def test_limits_and_intervals(toy, out, flags, updates):
    train(toy, out, "--max-updates 99 --batch-type sentence --batch-size 10", flags).ok()
    assert column(out, "updates") == updates and run("translate", "-m", out, stdin="one\n").lines[0]


def test_max_checkpoints_counts_further_ones(toy, out):
    for count in (2, 4):
        train(toy, out, "--max-checkpoints 2 --checkpoint-interval 1").ok()
        assert len(metrics(out)) == count


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ("", 3),
        ("--min-updates 9", 5),
        ("--min-samples 70", 4),
        ("--min-num-epochs 1", 5),
        ("--max-num-checkpoint-not-improved -1", 7),
    ],
)
def test_early_stopping(toy, out, perplexities, flags, count):
    perplexities(*[5] * 7)
    usual = "--max-updates 14 --batch-type sentence --batch-size 10 --checkpoint-interval 2"
    train(toy, out, usual, "--max-num-checkpoint-not-improved 2", flags).ok()
    assert column(out, "converged") == [False] * (count - 1) + [count < 7]


@pytest.mark.parametrize(
    ("flags", "rates"),
    [
        ("", [1, 1, 1, 1, 1, 0.5, 0.5, 0.25]),
        ("--learning-rate-warmup 6", [2 / 7, 3 / 7, 4 / 7, 5 / 7, 6 / 7, 1, 0.5, 0.5]),
        (
            "--learning-rate-scheduler-type fixed-rate-inv-t --learning-rate-half-life 2",
            [2 / (2 + t) for t in range(1, 9)],
        ),
    ],
)
def test_plateaus(toy, out, perplexities, flags, rates):
    perplexities(9, 9, 8, 8, 8, 8, 8, 8)
    usual = "--learning-rate-reduce-factor 0.5 --learning-rate-reduce-num-not-improved 2"
    train(toy, out, "--max-updates 8 --checkpoint-interval 1", usual, flags).ok()
    assert column(out, "learning-rate") == pytest.approx([0.01 * rate for rate in rates])


@pytest.mark.parametrize(
    ("flags", "checkpoint", "count"),
    [
        ("", 2, 2),
        ("--learning-rate-decay-param-reset", 1, 2),
        ("--learning-rate-decay-optimizer-states-reset best", 2, 1),
        ("--learning-rate-decay-optimizer-states-reset initial", 2, 0),
    ],
)
def test_resets_on_a_plateau(toy, out, perplexities, monkeypatch, flags, checkpoint, count):
    perplexities(5, 6, 7)
    seen, step = [], Updater.step

    def watched(self, *arguments):
        seen.append((self.network.output.bias.detach().clone(), int(self.optimizer.count)))
        return step(self, *arguments)

    monkeypatch.setattr(Updater, "step", watched)
    train(toy, out, "--max-updates 3 --checkpoint-interval 1 --learning-rate-reduce-num-not-improved 1", flags).ok()
    assert torch.equal(seen[2][0], weights(out, checkpoint)["output.bias"]) and seen[2][1] == count


@pytest.mark.parametrize(
    ("metric", "pick"), [("accuracy", max), ("bleu", max), ("chrf", max), ("wer", min), ("ser", min)]
)
def test_any_metric_can_pick_the_best(toy, out, metric, pick, monkeypatch):
    monkeypatch.setattr("s2s.inference.plots.is_available", lambda: False)
    train(toy, out, "--max-updates 40 --checkpoint-interval 8 --optimized-metric", metric).ok()
    rows = enumerate(metrics(out), 1)
    best, _ = pick(rows, key=lambda item: (item[1][f"{metric}-val"], item[1]["perplexity-val"] * (pick is min)))
    assert (out / "params.best").read_bytes() == checkpoint.params_path(out, best).read_bytes()


def test_perplexity_breaks_a_tie_in_error_rates(toy, out, perplexities):
    perplexities(9, 7, 8)
    train(toy, out, "--checkpoint-interval 1 --max-updates 3 --optimized-metric ser --initial-learning-rate 1e-6").ok()
    assert len(set(column(out, "ser-val"))) == 1 and len({path.read_bytes() for path in out.glob("params.0*")}) == 4
    assert (out / "params.best").read_bytes() == (out / "params.00002").read_bytes()


@pytest.mark.parametrize(("flags", "kept"), [("", [2, 3, 5, 6]), ("--keep-initializations", [0, 2, 3, 5, 6])])
def test_the_best_and_the_last_are_kept(toy, out, perplexities, flags, kept):
    perplexities(9, 5, 6, 7, 8, 9)
    train(toy, out, "--checkpoint-interval 1 --keep-last-params 2", flags).ok()
    assert checkpoint.saved_checkpoints(out) == kept
    log = run("average", out, "-n 4 -o", out / "mean").ok().err
    assert "checkpoints [4] are gone" in log and "params.00006" in log


def test_the_moving_average_is_what_is_saved_and_leaves_training_alone(toy, tmp_path, out, poison):
    poison({2})
    train(toy, tmp_path / "plain", "--checkpoint-interval 1").ok()
    train(toy, out, "--checkpoint-interval 1 --weight-average-decay 0.25").ok()
    mean = weights(out, 0)
    for update in range(1, 7):
        share, plain = max(0.75, 9 / (9 + update)), weights(tmp_path / "plain", update)
        mean = {name: (1 - share) * mean[name] + share * plain[name] for name in mean}
        assert_close(weights(out, update), mean)
    assert column(out, "perplexity-train") == column(tmp_path / "plain", "perplexity-train")
    assert column(out, "perplexity-val")[-1] != column(tmp_path / "plain", "perplexity-val")[-1]


def test_gradient_normalisation_and_accumulation(toy, tmp_path):
    def change(name, flags):
        usual = "--optimizer sgd --initial-learning-rate 1 --rnn-decoder-hidden-dropout 0 --max-updates 1"
        train(toy, tmp_path / name, usual, "--batch-type sentence --batch-size 100 --loss cross-entropy", flags).ok()
        return weights(tmp_path / name)["output.bias"]  # it starts at zero

    whole, tokens = change("whole", ""), sum(len(line.split()) + 1 for line in lines_of(toy / "train.trg"))
    assert_close(change("parts", "--batch-size 25 --update-interval 4"), whole)
    assert_close(change("batch", "--loss-normalization-type batch"), whole * tokens / 100)
    # <pad> is never a label, so all that smoothing changes for it is its share of the probability.
    assert (change("smooth", "--label-smoothing 0.36") - whole)[0].item() == pytest.approx(0.26 / 13, rel=1e-4)


@pytest.mark.parametrize(
    "flags",
    [
        "--seed 1",
        "--embed-dropout 0.3",
        "--rnn-dropout-inputs 0.3",
        "--rnn-dropout-states 0.3",
        "--rnn-dropout-recurrent 0.3",
        "--rnn-decoder-hidden-dropout 0",
        "--weight-init uniform --weight-init-scale 0.1",
        "--weight-decay 0.1",
        "--word-dropout 0.3",
        "--encoder-output-dropout 0.3",
        "--output-dropout 0.3",
        "--gradient-clipping-type norm --gradient-clipping-threshold 0.01",
    ],
)
def test_flags_reach_the_trainer(toy, tmp_path, flags):
    results = []
    for number, extra in enumerate(("", "", flags)):
        train(toy, tmp_path / str(number), extra, "--max-updates 2").ok()
        results.append(last_params(tmp_path / str(number)))
    assert results[0] == results[1] != results[2]


def test_a_copied_folder_takes_and_gives_raw_text(tmp_path, out):
    pairs = [("Café, bitte!", "Coffee, please!"), ("Tee?", "Some tea?")] * 10
    flags = "--tokenizer bpe --shared-vocab --lowercase --max-updates 80 --weight-tying --weight-tying-type src_trg"
    assert "Learnt" in train(write_corpus(tmp_path / "data", pairs, pairs[:2]), out, flags).ok().err
    copy = shutil.move(out, tmp_path / "ein Ordner, kopiért")
    shutil.rmtree(tmp_path / "data")
    files = snapshot(copy)
    assert (
        files["vocab.src.0.json"] == files["vocab.trg.0.json"]
        and files["subword.src.model"] == files["subword.trg.model"]
    )
    assert run("translate", "-m", copy, stdin="CAFE\u0301, Bitte!\nTee?\n").lines == ["coffee, please!", "some tea?"]


@pytest.mark.parametrize("preset", ["small", "char"])
def test_presets_train(toy, out, preset):
    run("train", data_flags(toy), "-o", out, "--max-updates 2 --decode-and-evaluate 0 --preset", preset).ok()
    assert checkpoint.read_description(out).model.rnn_num_hidden == {"small": 320, "char": 256}[preset]
