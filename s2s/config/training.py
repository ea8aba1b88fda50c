"""The training options."""

from dataclasses import dataclass
from typing import Any

from s2s.config.common import DeviceConfig
from s2s.config.kinds import (
    COUNT,
    FILE,
    FRACTION,
    POSITIVE,
    SWITCH,
    TEXT,
    Kind,
    choice,
    integer,
    many,
    number,
    shown,
    table,
)
from s2s.config.model import Architecture
from s2s.config.options import Options, option, require

HIGHER_IS_BETTER = {
    "perplexity": False,
    "accuracy": True,
    "bleu": True,
    "chrf": True,
    "rouge1": True,
    "wer": False,
    "ser": False,
}
METRIC = choice(*HIGHER_IS_BETTER, refused=("length-ratio-mse",))
BLEU_TOKENIZER = choice("auto", "13a", "none", "intl", "char", "zh")

# Each optimiser's settings, with MXNet's names and defaults.
OPTIMIZER_SETTINGS: dict[str, dict[str, float]] = {
    "adam": {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8},
    "adamw": {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8},
    "nadam": {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8, "schedule_decay": 0.004},
    "sgd": {"momentum": 0.0},
    "nag": {"momentum": 0.0},
    "rmsprop": {"gamma1": 0.9, "gamma2": 0.9, "epsilon": 1e-8, "centered": 0.0},
    "adagrad": {"eps": 1e-7},
    "adadelta": {"rho": 0.9, "epsilon": 1e-5},
}


def _setting(value: Any) -> float:
    return number(0).convert({"true": 1, "false": 0}.get(str(value).lower(), value))


def _duration(value: Any) -> int | str:
    word = TEXT.convert(value)
    try:
        return f"{POSITIVE.convert(word[:-1]):g}e" if word.endswith("e") else COUNT.convert(word)
    except ValueError:
        raise ValueError(f"expected updates (4000) or epochs (1e, 0.5e), got {shown(value)}") from None


DURATION = Kind(_duration, "N")


def in_epochs(duration: int | str) -> float | None:
    """Returns the number of epochs in a duration, or None if it is given in updates."""
    return float(duration[:-1]) if isinstance(duration, str) else None


def _seconds(value: Any) -> float:
    word = TEXT.convert(value)
    unit = {"s": 1, "m": 60, "h": 3600}.get(word[-1])
    try:
        return number(0).convert(word[:-1] if unit else word) * (unit or 1)
    except ValueError:
        raise ValueError(f"expected a time such as 90s, 10m or 1h, got {shown(value)}") from None


@dataclass(frozen=True)
class TrainDeviceConfig(DeviceConfig):
    """Hardware."""

    device_ids: tuple[int, ...] = option(
        (-1,), many(integer(-1024, 1024)), "the GPUs to use, or -N for the first N; -1 takes one if any, else the CPU"
    )
    threads: int | None = option(None, integer(1, 1024), "CPU threads of each worker (default: its share of the cores)")
    workers: int | None = option(
        None, integer(1, 1024), "data-parallel processes, on the CPU or with a GPU each (default: one per device)"
    )
    no_whole_loops: bool = option(
        False, SWITCH, "on a GPU, run recurrent layers one kernel at a time, which is slower", earlier=False
    )
    worker_timeout: float = option(
        600.0, Kind(_seconds, "TIME"), "end the run if a worker keeps the others waiting this long: seconds, 10m, 1h"
    )

    def __post_init__(self) -> None:
        ids = self.device_ids
        require(
            self.use_cpu or len(ids) == 1 or (min(ids, default=-1) >= 0 and len(set(ids)) == len(ids)),
            "--device-ids repeats a GPU, or mixes GPUs with a count",
            "name each GPU once, as in 0 1, or give only their count, as in -2",
        )
        require(
            not self.gpus or self.workers in (None, len(self.gpus)),
            f"--workers {self.workers} does not match --device-ids, and each worker needs a GPU",
            "drop one of the flags",
        )
        require(
            1 <= self.worker_timeout <= 10**6, "--worker-timeout is out of range", "give a time from 1s to 1000000s"
        )

    @property
    def gpus(self) -> tuple[int, ...]:
        """Returns the ids of the requested GPUs, or () for the CPU or if s2s may choose."""
        if self.use_cpu or self.device_ids == (-1,):
            return ()
        return self.device_ids if self.device_ids[0] >= 0 else tuple(range(-self.device_ids[0]))

    @property
    def processes(self) -> int:
        return self.workers or len(self.gpus) or 1


@dataclass(frozen=True)
class BatchConfig(Options):
    """Batches and loss."""

    batch_size: int = option(4096, integer(1, 2**40), "target tokens, or sentences, in a batch", "-b")
    batch_type: str = option("word", choice("word", "sentence"), "what --batch-size counts")
    update_interval: int = option(1, COUNT, "batches to accumulate gradients over for one update")
    loss: str = option("cross-entropy", choice("cross-entropy"), "the training objective")
    label_smoothing: float = option(0.1, FRACTION, "probability spread over the wrong tokens")
    copy_generator_weight: float = option(
        0.5, number(0, 1), "with --copy, the weight of an auxiliary loss on the generator alone", earlier=0.0
    )
    softmax_samples: int = option(
        0, integer(0), "on a CPU, train the softmax on a batch's tokens and this many others; 0 takes all", earlier=0
    )
    loss_normalization_type: str = option(
        "valid", choice("valid", "batch"), "divide the loss by the real target tokens, or by --batch-size"
    )

    def samples_softmax(self, model: Architecture, vocabulary: int) -> bool:
        """Returns whether --softmax-samples applies to this model, whose softmax has `vocabulary` tokens."""
        return model.family == "recurrent" and not model.copy and 0 < 2 * self.softmax_samples <= vocabulary


@dataclass(frozen=True)
class OptimizerConfig(Options):
    """Optimiser."""

    optimizer: str = option("adam", choice(*OPTIMIZER_SETTINGS, refused=("eve",)), "the update rule")
    optimizer_params: tuple[tuple[str, float], ...] = option(
        (), table(TEXT, Kind(_setting, "X"), "NAME:X,..."), "optimiser settings, as in beta2:0.98,epsilon:1e-9"
    )
    momentum: float | None = option(None, FRACTION, "momentum of sgd and nag")
    weight_decay: float = option(0.0, number(0, 1e6), "L2 term in the gradient of matrices; adamw decays directly")
    weight_average_decay: float = option(
        0.0, FRACTION, "decay of an exponential moving average of the weights, which is validated and saved"
    )
    gradient_clipping_type: str = option(
        "none", choice("none", "norm", "abs"), "clip the whole gradient's norm, or each element"
    )
    gradient_clipping_threshold: float = option(
        1.0, number(high=1e30), "the clipping limit; 0 or less turns clipping off"
    )
    nonfinite_policy: str = option(
        "skip",
        choice("skip", "shrink", "stop"),
        "on a non-finite step: drop it; drop it and scale the weights by 0.95; or exit",
    )

    def __post_init__(self) -> None:
        known = OPTIMIZER_SETTINGS[self.optimizer]
        require(
            not self.momentum or "momentum" in known,
            f"--momentum: {self.optimizer} has no momentum",
            "drop the flag or use --optimizer sgd or nag",
        )
        for name, value in self.optimizer_params:
            require(name in known, f"--optimizer-params: {self.optimizer} has no {name}", f"use {', '.join(known)}")
            require(not name.startswith("eps") or value > 0, f"--optimizer-params: {name} is 0", "it must be above 0")
            require(name == "centered" or value < 1, f"--optimizer-params: {name} is {value:g}", "it must be below 1")

    def settings(self) -> dict[str, float]:
        momentum = {"momentum": self.momentum} if self.momentum else {}
        return OPTIMIZER_SETTINGS[self.optimizer] | momentum | dict(self.optimizer_params)


@dataclass(frozen=True)
class ScheduleConfig(Options):
    """Learning rate."""

    initial_learning_rate: float = option(0.0002, number(0), "the rate before any decay")
    learning_rate_warmup: int = option(0, integer(0), "number of warm-up updates")
    learning_rate_scheduler_type: str = option(
        "plateau-reduce",
        choice("plateau-reduce", "fixed-rate-inv-sqrt-t", "fixed-rate-inv-t", "fixed-step", "linear", "cosine"),
        "the learning rate schedule",
    )
    learning_rate_reduce_factor: float = option(0.7, number(0, 1, above=True), "multiplies the rate on a plateau")
    learning_rate_reduce_num_not_improved: int = option(
        8, integer(0), "checkpoints without improvement that make a plateau"
    )
    learning_rate_half_life: float = option(10.0, POSITIVE, "checkpoints until the inv-t schedules halve the rate")
    learning_rate_schedule: tuple[tuple[float, int], ...] = option(
        (), table(number(0), COUNT, "RATE:UPDATES,..."), "the stages of fixed-step; training ends after the last"
    )
    learning_rate_decay_length: int | str | None = option(
        None, DURATION, "updates, or epochs as in 20e, in which linear and cosine reach 0; training ends there"
    )
    learning_rate_decay_param_reset: bool = option(False, SWITCH, "go back to the best weights on a plateau")
    learning_rate_decay_optimizer_states_reset: str = option(
        "off", choice("off", "initial", "best"), "which optimiser state to go back to on a plateau"
    )

    def __post_init__(self) -> None:
        require(
            (self.learning_rate_scheduler_type == "fixed-step") == bool(self.learning_rate_schedule),
            "--learning-rate-scheduler-type fixed-step and --learning-rate-schedule need each other",
            "give both",
        )
        require(
            self.learning_rate_decay_length or not self.ends,
            f"--learning-rate-scheduler-type {self.learning_rate_scheduler_type} needs an end",
            "give --learning-rate-decay-length, as in 20e",
        )

    @property
    def ends(self) -> bool:
        return self.learning_rate_scheduler_type in ("linear", "cosine")


@dataclass(frozen=True)
class CheckpointConfig(Options):
    """Checkpoints and validation."""

    checkpoint_interval: int | str = option(
        4000, DURATION, "updates, or epochs as in 1e, between checkpoints", "--checkpoint-frequency"
    )
    min_checkpoint_interval: int = option(
        0, integer(0), "multiply an interval in epochs until it has this many updates", earlier=0
    )
    save_state_every: float = option(
        600.0, Kind(_seconds, "TIME"), "also save the training state this often: seconds, or 90s, 10m, 1h"
    )
    keep_last_params: int = option(-1, integer(-1), "keep only the last N and the best N checkpoints; -1 keeps all")
    keep_initializations: bool = option(False, SWITCH, "never delete params.00000, the untrained weights")
    metrics: tuple[str, ...] = option(
        ("perplexity",),
        many(choice("perplexity", "accuracy", refused=("length-ratio-mse",))),
        "what to report for training and validation data",
    )
    optimized_metric: str = option("perplexity", METRIC, "the metric for the best checkpoint, plateaus and stopping")
    max_output_length: int | None = option(
        None, integer(1, 10**6), "maximum search steps in validation (default: as in translate)", earlier=None
    )
    decode_and_evaluate: int = option(
        500, integer(-1), "validation sentences to translate at a checkpoint; -1 is all, 0 none"
    )
    bleu_tokenize: str = option(
        "auto", BLEU_TOKENIZER, "sacreBLEU's tokeniser; auto is 13a, or zh or char for unspaced text", earlier="13a"
    )
    log_samples: bool = option(
        False, SWITCH, "put five validation sentences, with outputs and attention, in TensorBoard", earlier=False
    )
    use_tensorboard: bool = option(False, SWITCH, "no effect; TensorBoard events are always written")


@dataclass(frozen=True)
class LimitConfig(Options):
    """When to stop."""

    max_num_checkpoint_not_improved: int = option(
        32, integer(-(2**62)), "stop after this many checkpoints without improvement; negative turns this off"
    )
    max_updates: int | None = option(None, integer(0), "stop after this many updates")
    max_num_epochs: int | None = option(None, integer(0), "stop after this many epochs")
    max_samples: int | None = option(None, integer(0), "stop after this many sentences")
    max_seconds: float | None = option(
        None, Kind(_seconds, "TIME"), "time limit: for the whole run if the schedule has an end, else for training"
    )
    max_checkpoints: int | None = option(None, COUNT, "stop after this many further checkpoints")
    min_updates: int | None = option(None, integer(0), "no early stop before this many updates")
    min_num_epochs: int | None = option(None, integer(0), "no early stop before this many epochs")
    min_samples: int | None = option(None, integer(0), "no early stop before this many sentences")


@dataclass(frozen=True)
class TuningConfig(Options):
    """Fine-tuning."""

    params: str | None = option(
        None, FILE, "start from these weights; in a model folder, also take its architecture and text handling", "-p"
    )
    extend_vocab: bool | None = option(
        None, SWITCH, "add the text's new tokens to the vocabularies of --params (default: if possible)", earlier=False
    )
    allow_missing_params: bool = option(False, SWITCH, "initialise the parameters that --params lacks")
    fixed_param_names: tuple[str, ...] = option((), many(TEXT, "*"), "parameters to freeze, by s2s's or Sockeye's name")
    fixed_param_strategy: str | None = option(
        None,
        choice("all_except_decoder", "all_except_outer_layers", "all_except_embeddings", "all_except_output_proj"),
        "freeze a group of parameters",
    )
