"""Each option is given to the plain command. It must have an effect, or be refused before anything is written.

The cases are made from the options' declarations, so a new option that the run passes over fails here.
"""

import pytest

from s2s.config.commands import TrainConfig
from s2s.config.options import flag
from tests.helpers import accented_lines, inflected_rows, metrics, run, snapshot, toy_pairs, write_lines, write_rows

# Each kind of run: its rows, and the flags that make it quick.
RUNS = {
    "words": (
        [(lemma.title(), f"{form.title()}é\N{NO-BREAK SPACE}s", tags) for lemma, form, tags in inflected_rows(30, 0)],
        "--rnn-num-hidden 8 --rnn-attention-num-hidden 8 --num-embed 8 --transducer-num-embed 8 --hallucinate 10 "
        "--transducer-num-hidden 8 --transducer-num-joint 8 --learning-rate-decay-length 6 --learning-rate-warmup 1",
    ),
    "lines": (
        [(f"{source.title()} é", f"{target.title()}\N{NO-BREAK SPACE}é") for source, target in accented_lines(30, 0)]
        + [("a rare q", "à rare q")],
        "--labeller-num-hidden 8 --labeller-num-embed 8 --learning-rate-decay-length 6 --learning-rate-warmup 1 "
        "--batch-size 350",
    ),
    "sentences": (
        [(f"{source.title()} é", f"{target.title()} é") for source, target in toy_pairs(30, 0)],
        "--rnn-num-hidden 8 --rnn-attention-num-hidden 8 --num-embed 8 --batch-size 100 --subword-vocab-size 60 "
        "--learning-rate-decay-length 6 --learning-rate-warmup 1 --checkpoint-interval 2",
    ),
}
# Values for options whose declarations offer none that would matter in so short a run.
VALUES = {
    "family": ["transducer"],
    "format": ["jsonl"],
    "pairs_header": ["yes"],
    "precision": ["bf16"],
    "bleu_tokenize": ["char"],
    "weight_init": ["uniform --weight-init-scale 0.1"],
    "weight_average_decay": ["0.1"],
    "keep_initializations": ["--keep-last-params 1"],
    "optimized_metric": ["ser", "bleu"],
    "learning_rate_scheduler_type": ["cosine", "plateau-reduce --max-updates 6", "fixed-rate-inv-t --max-updates 6"],
    "columns": ["target,source"],
    "sheet": ["2"],
    "feature_separator": ["P"],
    "optimizer_params": ["beta1:0.5"],
    "learning_rate_schedule": ["0.01:3,0.001:3"],
    "learning_rate_decay_length": ["4", "2e"],
    "fixed_param_names": ["output.bias"],
    "gradient_clipping_threshold": ["0.001"],
    "max_seq_len": ["7"],
    "pad_vocab_to_multiple_of": ["64"],
    "max_num_epochs": ["1"],
    "max_seconds": ["0"],
    "max_checkpoints": ["1"],
    "keep_last_params": ["1"],
    "max_output_length": ["1"],
    "decode_and_evaluate": ["1"],
    "subword_vocab_size": ["50"],
}
# These name files or hardware, need special data, or must leave the result as it is. Each has tests of its own.
TESTED_ELSEWHERE = {
    *("output", "file", "source", "target", "pairs", "prepared_data", "params", "members", "ensemble_members"),
    *("overwrite_output", "dry_run", "save_state_every", "nonfinite_policy", "quiet", "loglevel"),
    *("encoding", "usual_columns", "pairs_quoting", "use_tensorboard", "loss"),
    "max_num_checkpoint_not_improved",
    *("device_ids", "use_cpu", "threads", "workers", "backend", "check_backend", "no_cuda_graphs", "no_whole_loops"),
}


def other_values(name, spec):
    metavar = spec.kind.metavar or ""
    if name in VALUES:
        return VALUES[name]
    if spec.kind.nargs == 0:
        return [""]
    if metavar.startswith("{"):
        return metavar[1 : metavar.index("}")].split(",")[-2:]
    if metavar in ("FILE", "FOLDER"):
        return [metavar]
    for number in ("0.45", "4"):
        try:
            spec.kind.convert(number)
        except ValueError:
            continue
        return [number]
    raise AssertionError(f"give {name} an entry in VALUES")


def outcome(folder):
    """Returns what a run has made: the content of the model's files, the others' names, and the logs' sizes."""
    files = snapshot(folder)
    model = {name: files[name] for name in files if name.startswith(("params.", "vocab", "known", "decode"))}
    measured = metrics(folder) if "metrics" in files else None
    curves = sum(path.stat().st_size for path in folder.glob("tensorboard/**/events*"))
    names = sorted(name for name in files if not name.startswith("tensorboard"))  # those hold the time
    return model, measured, files["config.yaml"], files.get("log", b"").count(b"\n"), names, curves


@pytest.fixture(scope="module", params=RUNS)
def plain(request, tmp_path_factory):
    """Returns a function that runs the plain command with further flags, and its outcome without any."""
    (rows, quick), folder = RUNS[request.param], tmp_path_factory.mktemp(request.param)
    path = write_rows(folder / "rows.tsv", rows)

    def train(out, *flags):
        return run("train", path, "-o", out, quick, *flags)

    train(folder / "model").ok()
    return train, outcome(folder / "model")


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(TrainConfig.declared().keys() - TESTED_ELSEWHERE))
def test_an_option_has_an_effect_or_is_refused_at_once(name, plain, tmp_path):
    (train, usual), spec = plain, TrainConfig.declared()[name]
    paths = {"FILE": write_lines(tmp_path / "other.tsv", ["a\tb\tV"] * 3), "FOLDER": tmp_path}
    cases = [(flag(name), paths.get(value, value)) for value in other_values(name, spec)]
    cases += [(f"--no-{flag(name)[2:]}",)] * (spec.kind.nargs == 0)

    def is_ignored(number, flags):
        done = train(out := tmp_path / str(number), *flags)
        if done.status:
            assert not done.refused().out and not out.exists()
            return False
        return outcome(out) == usual

    ignored = [flags for number, flags in enumerate(cases) if is_ignored(number, flags)]
    may_be_the_runs_own = spec.kind.nargs == 0 or (name not in VALUES and len(cases) > 1)
    assert len(ignored) <= may_be_the_runs_own, ignored


@pytest.mark.parametrize(
    "flags",
    [
        "--optimized-metric ser",
        "--learning-rate-scheduler-type plateau-reduce",
        "--profile 2",
        "--ensemble-members []",
        "--sheet 2",
    ],
)
def test_an_option_that_an_ensemble_cannot_use_is_named(flags, tmp_path, out):
    run("train", write_rows(tmp_path / "rows.tsv", RUNS["words"][0]), "-o", out, flags).refused(flags.split()[0])
    assert not out.exists()


def test_a_schedule_in_epochs_counts_epochs(tmp_path, out):
    rows, quick = RUNS["words"]
    flags = "--hallucinate 0 --batch-size 9 --validation-split 3 --learning-rate-decay-length 2e"
    log = run("train", write_rows(tmp_path / "rows.tsv", [row[:2] for row in rows]), "-o", out, quick, flags).ok().err
    assert log.count("is done after 6 updates") == 6
