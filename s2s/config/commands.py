"""The base of each command's options, and those of the commands that have no file of their own."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from s2s.config import legacy, version1
from s2s.config.auto import AUTO, AutoConfig, folder_named_for
from s2s.config.common import DeviceConfig, DiagnosisConfig, LogConfig, ReadConfig
from s2s.config.data import CorpusConfig, TableConfig, TextConfig, TrainDataConfig, VocabConfig
from s2s.config.documents import read_yaml
from s2s.config.families import FAMILIES, family_named
from s2s.config.kinds import (
    COUNT,
    FILE,
    FILES,
    FOLDER,
    OUTPUT_FILE,
    OUTPUT_FOLDER,
    SWITCH,
    TEXT,
    choice,
    integer,
    many,
    shown,
)
from s2s.config.model import Architecture, DropoutConfig, InitConfig
from s2s.config.options import Option, Options, flag, option, require, suggestion
from s2s.config.presets import FOR_OTHER_OPTIMIZERS, PRESETS
from s2s.config.repeats import resolve_repeats, warn_of_dropped
from s2s.config.search import USUAL_MARGIN, ScoringConfig, SearchConfig
from s2s.config.training import (
    METRIC,
    BatchConfig,
    CheckpointConfig,
    LimitConfig,
    OptimizerConfig,
    ScheduleConfig,
    TrainDeviceConfig,
    TuningConfig,
)
from s2s.errors import InputError

logger = logging.getLogger("s2s.config")


@dataclass(frozen=True)
class Command(Options):
    """The top-level group of a command's options."""

    LEGACY: ClassVar[legacy.Legacy] = legacy.Legacy()
    REQUIRED: ClassVar[tuple[str, ...]] = ()
    COMMON: ClassVar[tuple[str, ...]] = ()  # if there are any, --help shows only these options, and --help-all the rest
    EXAMPLE: ClassVar[str] = ""

    @classmethod
    def gather(cls, typed: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the converted options: those in the file that `config` names, overridden by the `typed` ones."""
        given = resolve_repeats(typed, cls.declared())
        path = given.get("config")
        values = cls._converted(read_yaml(path), f"{path}: ") if path else {}
        flags = cls._converted(given, "")
        for name, spec in cls.declared().items():
            if spec.kind.role == "input" and name in values and name in flags:
                warn_of_dropped(values[name], flags[name], f"{flag(name)} replaces its value in {path}")
        values |= flags
        if path:
            values["config"] = str(path)
        for name, what in cls.LEGACY.refused.items():
            require(
                legacy.is_default(values.pop(name, None) or False, False),
                f"{flag(name)}: s2s does not support {what}",
                "drop the flag",
            )
        ignored = [
            flag(name)
            for name, default in cls.LEGACY.ignored.items()
            if name in values and not legacy.is_default(values.pop(name), default)
        ]
        if ignored:
            logger.warning("Ignoring flags that have no effect in s2s: %s", " ".join(ignored))
        return values

    @classmethod
    def _converted(cls, values: Mapping[str, Any], origin: str) -> dict[str, Any]:
        declared = cls.declared()
        names = {name: name for name in (*declared, *cls.LEGACY.ignored, *cls.LEGACY.refused, "config")}
        for name, spec in declared.items():
            names |= {alias[2:].replace("-", "_"): name for alias in spec.aliases if alias.startswith("--")}
        converted: dict[str, Any] = {}
        for key, value in values.items():
            name = names.get(key.lstrip("-").replace("-", "_"), "")
            if not name:
                raise InputError(f"{origin}unknown option {shown(key)}", suggestion(key.replace("-", "_"), names))
            require(name not in converted, f"{origin}{flag(name)} is given twice", "keep one")
            if value is not None and name != "config":
                converted[name] = declared[name].convert(name, value, origin) if name in declared else value
        return converted

    @classmethod
    def build(cls, values: Mapping[str, Any]) -> Self:
        for name in cls.REQUIRED:
            spelling = name if cls.declared()[name].positional else flag(name)
            require(values.get(name), f"{spelling} is required", "see --help")
        return super().build(values)


@dataclass(frozen=True)
class TrainConfig(Command):
    """Training run."""

    LEGACY = legacy.TRAIN
    REQUIRED = ("output",)
    COMMON = (
        *("file", "output", "source", "target", "columns", "preset"),
        *("validation_pairs", "validation_source", "validation_target", "validation_split"),
        *("max_seconds", "params", "dictionary", "known_words", "use_cpu", "threads", "dry_run"),
    )
    EXAMPLE = "s2s train lexicon.tsv -o model"

    data: TrainDataConfig
    model: Architecture
    dropout: DropoutConfig
    init: InitConfig
    batch: BatchConfig
    optim: OptimizerConfig
    schedule: ScheduleConfig
    checkpoint: CheckpointConfig
    limits: LimitConfig
    tuning: TuningConfig
    auto: AutoConfig
    device: TrainDeviceConfig
    diagnosis: DiagnosisConfig
    log: LogConfig
    output: str = option("", OUTPUT_FOLDER, "the model folder to create, or to resume", "-o")
    preset: str | None = option(
        None, choice(AUTO, *PRESETS), "auto chooses by the data, and is the default without --encoder or --config"
    )
    overwrite_output: bool = option(False, SWITCH, "delete the model in the folder and start again")
    seed: int = option(13, integer(0), "random seed for initial weights, data order and dropout")
    dry_run: bool = option(False, SWITCH, "read the data, report sizes and what auto chooses, and write nothing")

    def __post_init__(self) -> None:
        self.data.require_validation(may_have_none=self.preset == AUTO)
        self.model.check_training(self.dropout, bool(self.data.source_root))
        if self.data.source_root:
            self._check_for_arrays()
        if self.tuning.extend_vocab:
            require(self.tuning.params, "--extend-vocab extends the model of --params", "name that model")
            require(not self.data.prepared_data, "--extend-vocab needs the text", "give it in place of --prepared-data")

    @property
    def extends_vocab(self) -> bool:
        """Returns whether to extend vocabularies. The default is yes, unless flags fix them or freeze parameters."""
        data, tuning = self.data, self.tuning
        if tuning.extend_vocab is not None:
            return tuning.extend_vocab
        files = data.vocab.source_vocab or data.vocab.target_vocab or data.vocab.source_factor_vocabs
        is_fixed = data.prepared_data or files or any(data.vocab.num_words)
        return not (is_fixed or tuning.fixed_param_names or tuning.fixed_param_strategy or self.values().get("lhuc"))

    def _check_for_arrays(self) -> None:
        data, corpus = self.data, self.data.corpus
        for name, given in (
            ("--prepared-data", data.prepared_data),
            ("--source-factors", corpus.source_factors),
            ("--source-vocab", data.vocab.source_vocab),
            ("--hallucinate", data.hallucinate),
            ("--copy", self.model.copy),
            ("a features column", "features" in corpus.table.columns),
        ):
            require(not given, f"{name} needs a source of text, and --source-root makes it arrays", "drop one")

    @classmethod
    def gather(cls, typed: Mapping[str, Any]) -> dict[str, Any]:
        values = super().gather(typed)
        if files := values.pop("file", ()):
            values["pairs"] = *files, *values.get("pairs", ())
            values.setdefault("output", folder_named_for(files[0]))
        # Every Sockeye command names its encoder or its decoder, and must get Sockeye's defaults.
        is_auto = not values.keys() & {"preset", "config", "encoder", "decoder", "source_root"}
        return values | {"preset": AUTO} if is_auto else values

    @classmethod
    def groups(cls) -> dict[str, dict[str, Option]]:
        groups, shared = super().groups(), Architecture.declared()
        for family in FAMILIES.values():
            for title, options in family.config.groups().items():
                groups[title] = {name: spec for name, spec in options.items() if name not in shared}
        return groups

    @classmethod
    def _subgroups_for(cls, values: Mapping[str, Any]) -> dict[str, type[Options]]:
        return cls._subgroups() | {"model": family_named(values.get("family")).config}

    @classmethod
    def defaults(cls, stored: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Returns the option defaults and the presets: the current ones, or those that a run has `stored`.

        A run keeps the defaults it began with, so upgrading s2s cannot change it. Runs without a `split_seed` chose
        their held-out rows by --seed, and those without `follows_clock` were cut off by --max-seconds. Those without
        `needs_a_common_word` took any file with repeated rows for running text, and those without `beam_margin`
        calibrated a word ensemble with its whole beam.
        """
        if stored is None:
            behaviour = {
                "split_seed": cls.seed,
                "follows_clock": True,
                "needs_a_common_word": True,
                "beam_margin": USUAL_MARGIN,
            }
            return {"options": cls.default_values(), "presets": PRESETS, "optimizers": FOR_OTHER_OPTIMIZERS} | behaviour
        return {"optimizers": {}, **stored} | {
            "options": cls.earlier_values() | stored.get("options", {}),
            "presets": PRESETS | stored.get("presets", version1.PRESETS),
        }

    @staticmethod
    def overruled(preset: Mapping[str, Any], given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the preset's options that `given` does not override, adjusted to be consistent with `given`."""
        preset = dict(preset)
        if "checkpoint_interval" in given:  # an explicit interval is used exactly
            preset.pop("min_checkpoint_interval", None)
        if any(given.get(name) for name in ("validation_source", "validation_target", "validation_pairs")):
            preset.pop("validation_split", None)
        if "optimizer" in preset and given.get("optimizer", preset["optimizer"]) != preset["optimizer"]:
            preset.pop("optimizer_params", None)
            preset |= defaults["optimizers"].get(given["optimizer"], {})
        return {name: value for name, value in preset.items() if name not in given}

    @classmethod
    def resolve(
        cls, given: Mapping[str, Any], inherited: Mapping[str, Any], defaults: Mapping[str, Any] | None = None
    ) -> Self:
        """Builds the config. `given` overrides what is `inherited` from a model or data, which overrides a preset."""
        defaults = defaults or cls.defaults()
        preset = cls.overruled(defaults["presets"].get(given.get("preset"), {}), given, defaults)
        return cls.build({**defaults["options"], **preset, **inherited, **given})

    @classmethod
    def check_early(cls, given: Mapping[str, Any]) -> TrainDeviceConfig:
        """Checks all that it can without opening a model, which needs torch. Returns the device options."""
        is_auto, may_resume = given.get("preset") == AUTO, os.path.isdir(given.get("output", ""))
        require(not (is_auto and given.get("source_root")), "--preset auto is for text", "give --source-root another")
        if not (is_auto or may_resume or "params" in given):
            return cls.resolve(given, {}).device
        require(given.get("output"), "--output is required", "see --help")
        TrainDataConfig.build(given).require_validation(may_have_none=is_auto)
        return TrainDeviceConfig.build(given)


SOURCE_ROOT_HELP = (
    "for a model that reads arrays: the folder of the files named in the input (default: the current one)"
)


@dataclass(frozen=True)
class EnsembleConfig(Options):
    """Models."""

    models: tuple[str, ...] = option(
        (), many(FOLDER, split=False), "a model folder, s2s's or Sockeye's; several are an ensemble", "-m", "--model"
    )
    checkpoints: tuple[int, ...] = option((), many(integer(0)), "each model's checkpoint (default: its best)", "-c")

    def __post_init__(self) -> None:
        require(
            len(self.checkpoints) in (0, len(self.models)),
            f"--checkpoints has {len(self.checkpoints)} numbers for {len(self.models)} models",
            "give one for each",
        )


@dataclass(frozen=True)
class ServeConfig(Command):
    """Server."""

    REQUIRED = ("models",)

    ensemble: EnsembleConfig
    search: SearchConfig
    device: DeviceConfig
    log: LogConfig
    host: str = option("127.0.0.1", TEXT, "the address to listen on; there is no authentication")
    port: int = option(8000, integer(0, 65535), "the port; 0 takes a free one")
    max_body_size: int = option(256 * 1024, COUNT, "maximum bytes in a request; larger ones get status 413")
    max_beam_size: int = option(32, COUNT, "maximum beam size of a request; larger ones get status 422")
    max_queue: int = option(256, COUNT, "maximum waiting requests; further ones get status 503")

    def __post_init__(self) -> None:
        require(
            self.search.beam_size <= self.max_beam_size,
            f"--beam-size {self.search.beam_size} is more than --max-beam-size {self.max_beam_size}",
            "change one",
        )


@dataclass(frozen=True)
class ScoreConfig(Command):
    """Model, input and output."""

    LEGACY = legacy.SCORE
    REQUIRED = ("model",)

    scoring: ScoringConfig
    read: ReadConfig
    table: TableConfig
    device: DeviceConfig
    log: LogConfig
    model: str = option("", FOLDER, "a model folder, s2s's or Sockeye's", "-m")
    source: str = option("", FILE, "source text", "-s")
    source_root: str | None = option(None, FOLDER, SOURCE_ROOT_HELP, "-sr")
    target: str = option("", FILE, "target text, line by line with the source", "-t")
    source_factors: tuple[str, ...] = option((), FILES, "factor files, with one value per source word", "-sf")
    pairs: str | None = option(None, FILE, "both sides in one file, read as in training")
    output: str | None = option(None, OUTPUT_FILE, "write here, with a log beside it (default: standard output)", "-o")
    output_type: str = option("score", choice("score", "pair_with_score", "json"), "what to print")
    attention: bool = option(False, SWITCH, "print JSON, with attention weights")

    def __post_init__(self) -> None:
        if self.pairs:
            require(
                not (self.source or self.target or self.source_factors),
                "--pairs replaces --source and --target, and takes no factors",
                "give one or the other",
            )
            return
        for name in ("source", "target"):
            require(getattr(self, name), f"{flag(name)} is required", "give it, or a table to --pairs")


@dataclass(frozen=True)
class PrepareConfig(Command):
    """Output."""

    LEGACY = legacy.PREPARE_DATA
    REQUIRED = ("output",)

    corpus: CorpusConfig
    text: TextConfig
    vocab: VocabConfig
    log: LogConfig
    output: str = option("", OUTPUT_FOLDER, "the folder to create", "-o")
    vocab_from: str | None = option(
        None, FOLDER, "take the text handling, tokenizers and vocabularies of this model or prepared folder"
    )
    seed: int = option(13, integer(0), "random seed for the sample that subwords are learnt from")
    workers: int | None = option(
        None, integer(1, 1024), "processes that tokenize (default: the cores this process may use)", "--threads"
    )

    def __post_init__(self) -> None:
        self.corpus.files()


@dataclass(frozen=True)
class AverageConfig(Command):
    """Averaging."""

    REQUIRED = ("inputs", "output")

    log: LogConfig
    inputs: tuple[str, ...] = option((), FILES, "a model folder, or parameter files", positional=True)
    output: str = option("", OUTPUT_FILE, "the parameter file to write", "-o")
    n: int = option(4, COUNT, "how many checkpoints to average")
    metric: str = option("perplexity", METRIC, "the validation metric that ranks checkpoints")
    strategy: str = option(
        "best",
        choice("best", "last", "lifespan"),
        "the best N; the N that end at the best; or the N that stayed best the longest",
    )


@dataclass(frozen=True)
class InfoConfig(Command):
    """Model."""

    REQUIRED = ("model",)

    log: LogConfig
    model: str = option("", FOLDER, "a model folder, or an ONNX file from s2s.export", positional=True)


@dataclass(frozen=True)
class ConvertConfig(Command):
    """Conversion."""

    REQUIRED = ("old", "new")

    log: LogConfig
    old: str = option("", FOLDER, "a Sockeye 1 model folder, which is left as it is", positional=True)
    new: str = option("", OUTPUT_FOLDER, "the s2s model folder to create", positional=True)
