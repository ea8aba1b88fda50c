"""From options to a running trainer. Nothing is written until everything has been checked."""

import contextlib
import itertools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from s2s import checkpoint
from s2s.backends.device import choose_precision, choose_worker_device, describe
from s2s.backends.reference import Backend
from s2s.config.auto import AUTO, Choices
from s2s.config.commands import TrainConfig
from s2s.config.documents import dump_yaml
from s2s.config.model import LengthConfig
from s2s.config.options import as_plain, require, spell
from s2s.data.corpus import Corpus
from s2s.data.prepare.build import TrainingData, log_corpus, warn_of_lacking
from s2s.data.prepare.joining import load_together
from s2s.data.profiles import measured_profile
from s2s.errors import DivergenceError, InputError
from s2s.files.logs import BRIEF, LogFile
from s2s.files.storage import write_file, write_tensors
from s2s.model.description import Description, Model
from s2s.selfcheck.selection import Training, choose_backend
from s2s.sockeye1.names import sockeye_name
from s2s.training import finetune
from s2s.training.data_source import DataSource, mixture_of, training_corpus
from s2s.training.distributed.agreement import require_agreement, require_rereadable
from s2s.training.distributed.team import Team
from s2s.training.finetune import freeze
from s2s.training.identity import data_identity, option_identity, require_same_run
from s2s.training.loop import Trainer
from s2s.training.memory import holding
from s2s.training.overwriting import safe_advice
from s2s.training.progress import Progress
from s2s.training.run_folder import RunFolder
from s2s.training.signals import deferred_signals
from s2s.training.speed import fitted_to_time, measure_speed
from s2s.training.step import seed_torch
from s2s.training.validation import Validator

logger = logging.getLogger("s2s.training")


def _resolve(
    given: Mapping[str, Any], parent: Description | None, prepared: TrainingData | None, defaults: Mapping[str, Any]
) -> TrainConfig:
    inherited = finetune.inherited_options(parent) if parent else {}
    given = dict(given)
    if inherited.get("lhuc"):  # scales that the parent has cannot be taken away
        given["lhuc"] = sorted({*inherited["lhuc"], *given.get("lhuc", ())})
    if prepared:
        inherited |= prepared.codec.config.values()
        if given.get("max_seq_len", (0, 0)) not in ((0, 0), prepared.max_seq_len):
            logger.warning("The data was prepared with --max-seq-len %s, which stands", spell(prepared.max_seq_len))
        given["max_seq_len"] = prepared.max_seq_len
    return TrainConfig.resolve(given, inherited, defaults)


def describe_run(config: TrainConfig, data: TrainingData, base: Description | None) -> Description:
    longest = data.max_seq_len[0]
    if base and not config.data.corpus.max_seq_len[0]:
        longest = max(longest, base.lengths.max_input_tokens)
    with_eos = base.lengths.source_with_eos if base else True
    if data.codec.vector_size:  # --max-seq-len does not apply
        longest = int(data.corpus.source.lengths.max())
        with_eos = config.model.marks_end_of_vectors
    positions = longest + with_eos
    if base and base.longest_source and config.model.has_fixed_positions:
        positions = base.lengths.source_positions
        require(
            longest <= base.longest_source,
            f"the model's location attention takes {base.longest_source} source tokens",
            "lower --max-seq-len",
        )
    mean, deviation = data.corpus.length_ratio(with_eos)
    before = base.lengths if base else LengthConfig()  # a tuned model can still write what its parent could
    lengths = LengthConfig(
        source_with_eos=with_eos,
        max_input_tokens=longest,
        source_positions=positions,
        length_ratio_mean=mean,
        length_ratio_std=deviation,
        length_ratio_max=max(before.length_ratio_max, data.corpus.largest_length_ratio(with_eos)),
        longest_target=max(before.longest_target, int(data.corpus.target.marked_lengths().max())),
    )
    profile = measured_profile(data.corpus, data.codec, base.profile if base else None)
    return Description(config.model, lengths, data.codec, profile)


def _log_model(model: Model, config: TrainConfig, frozen: list[str]) -> None:
    weights = dict(model.network.named_parameters())
    for name, weight in weights.items():
        line = f"{name} {tuple(weight.shape)}"
        if alias := sockeye_name(name, config.model):
            line += f" (Sockeye: {alias})"
        if name in frozen:
            line += " frozen"
        logger.log(logging.INFO if config.dry_run else logging.DEBUG, "%s", line)
    count = sum(weight.numel() for weight in weights.values())
    logger.info("Total # of parameters: %d", count, extra={"brief": f"Model: {count:,} parameters"})
    if frozen:
        logger.info("Frozen parameters: %d", sum(weights[name].numel() for name in frozen))


def _arguments(config: TrainConfig, given: Mapping[str, Any], seed: int) -> bytes:
    """As --config, this file repeats or resumes the run, and never erases it."""
    values = config.values() | {"overwrite_output": False, "seed": seed}
    return dump_yaml(values | ({"lhuc": list(given.get("lhuc", ()))} if "lhuc" in values else {}))


def _take_device(config: TrainConfig, team: Team) -> torch.device:
    if team.size > 1:
        require_rereadable(config)
        if config.device.workers not in (None, team.size, team.rank_info.local_size):
            logger.warning("Ignoring --workers %d: torchrun has started %d", config.device.workers, team.size)
    device = choose_worker_device(config.device, team.rank_info.local_rank, team.rank_info.local_size)
    team.use(device)
    return device


def _precision(config: TrainConfig, device: torch.device, progress: Progress | None) -> str:
    if progress and config.device.precision == "auto":
        return progress.precision
    return choose_precision(config.device, device, config.model.width)


def training_backend(config: TrainConfig, precision: str, model: Model, corpus: Corpus) -> Backend:
    whole_loops = model.network.suits_graphs and not (config.device.no_cuda_graphs or config.device.no_whole_loops)
    training = Training(corpus, config.dropout, whole_loops)
    return choose_backend(config.device.backend, precision, [model], config.diagnosis.check_backend, training)


def _note_arithmetic(progress: Progress, precision: str, backend: str) -> None:
    if precision != progress.precision:
        logger.warning(
            "The run was trained in %s so far, and goes on with --precision %s", progress.precision, precision
        )
    if progress.backend not in ("", backend):
        logger.warning(
            "The run was trained with the backend %s so far, and goes on with %s: the result will differ by rounding",
            *(progress.backend, backend),
        )
    progress.precision, progress.backend = precision, backend


def _with_plan(defaults: Mapping[str, Any], plan: Choices) -> dict[str, Any]:
    return {**defaults, "presets": defaults["presets"] | {AUTO: plan}}


def prepare(
    given: Mapping[str, Any], folder: RunFolder, data_source: DataSource, team: Team, plan: Choices | None = None
) -> Trainer:
    """A trainer that holds the stored state, or else the initial one. A new run takes the `plan` as its preset."""
    own, parent, tensors, progress = None, None, None, None
    if team.leads and not given.get("dry_run") and folder.can_resume(given.get("overwrite_output", False)):
        own = checkpoint.read_description(folder.path)
        tensors, progress = folder.latest_state()
    if team.leads and "params" in given:
        parent = own or finetune.read_parent(given["params"], folder.path)
    own, parent, progress = team.broadcast((own, parent, progress))  # so the others need not see the model folder
    prepared = load_together(given["prepared_data"]) if given.get("prepared_data") else None
    if progress:  # a limit that the data has decided stays
        limits = zip(given.get("max_seq_len", (0, 0)), progress.identity["max_seq_len"], strict=True)
        given = {**given, "max_seq_len": tuple(now or before for now, before in limits)}
    defaults = TrainConfig.defaults(progress.defaults if progress else None)
    defaults = _with_plan(defaults, plan) if plan and not progress else defaults
    config = _resolve(given, parent, prepared, defaults)
    device = _take_device(config, team)
    precision = team.broadcast(_precision(config, device, progress))
    identity = option_identity(config)
    seed = progress.seed if progress else config.seed
    if progress:
        require_same_run(identity, progress.identity, folder.path)
    elif parent:
        finetune.check_against_parent(config, parent)
        logger.info("Architecture, vocabularies and tokenizers come from the model of --params")

    problem = "--extend-vocab needs the vocabularies beside --params"
    require(parent or not config.tuning.extend_vocab, problem, "name a model folder")
    extend = config.extends_vocab and parent is not None and not own
    data = data_source.load(config, own or parent, prepared, seed, extend)
    description = own or describe_run(config, data, parent)
    validator = Validator(config, description, team, data)
    log_corpus(data, validator.corpus)
    if not own:
        warn_of_lacking(data, "--extend-vocab adds them")
    model = Model(description, description.build())
    frozen = freeze(model.network, config.tuning, only_lhuc=bool(given.get("lhuc")))
    identity |= data_identity(data, validator.digest, frozen)
    if config.data.corpus_weights:
        identity["the size of each corpus"] = list(data.sizes)
    require_agreement(team, config, identity)
    if progress:
        require_same_run(identity, progress.identity, folder.path)
    else:
        seed_torch(seed, 0)
        model.network.initialize(config.init)
        if team.leads and config.tuning.params:
            finetune.load_initial_weights(model.network, config, parent, extend)
    corpus = training_corpus(data, config, seed)
    with holding(model.network):
        model.network.to(device)
        backend = training_backend(config, precision, model, corpus)
    _log_model(model, config, frozen)
    logger.info(
        "Device: %s. Backend: %s. Precision: %s.", describe(device, config.device), backend, precision, extra=BRIEF
    )
    if team.size > 1:
        logger.info("%d workers share each batch, each on a device like that.", team.size)

    if plan and not progress and team.size == 1 and device.type == "cpu":
        with holding(model.network):
            defaults = _with_plan(defaults, fitted_to_time(plan, config, measure_speed(model, backend, corpus, config)))
        config = _resolve(given, parent, prepared, defaults)
    progress = progress or Progress(seed, identity, precision=precision)
    progress.defaults = defaults
    mixture = mixture_of(data, config, seed)
    with holding(model.network):
        trainer = Trainer(config, model, backend, corpus, validator, folder, progress, team, mixture)
    if not trainer.is_finished:
        _note_arithmetic(progress, precision, str(backend))
    if tensors:
        trainer.updater.restore(tensors, *trainer.updater.tensors())
    trainer.updater.follow_leader()
    return trainer


def _prepare_as_begun(
    given: Mapping[str, Any], folder: RunFolder, data_source: DataSource, team: Team, plan: Choices | None
) -> Trainer:
    """A run from before --format guessed its files' quoting and headers by other rules. Its digests tell the result."""
    try:
        return prepare(given, folder, data_source, team, plan)
    except InputError:
        stored = folder.previous
        has_tables = given.get("pairs") or given.get("validation_pairs")
        if not (stored and has_tables and team.size == 1) or "format" in stored.defaults.get("options", {}):
            raise
        for header, quoting in itertools.product(("auto", "yes", "no"), ("none", "csv")):
            with contextlib.suppress(InputError):
                return prepare({"pairs_quoting": quoting, "pairs_header": header, **given}, folder, data_source, team)
        raise


def print_options(options: Mapping[str, Any]) -> None:
    """As a file for --config."""
    print(dump_yaml({name: as_plain(value) for name, value in options.items()}).decode(), end="")


def _begin(trainer: Trainer, data_source: DataSource) -> None:
    folder = trainer.folder
    if trainer.config.overwrite_output:
        folder.erase()
    checkpoint.write_description(folder.path, trainer.model.description)
    write_tensors(checkpoint.params_path(folder.path, 0), trainer.weights)
    trainer.save_state()
    data_source.keep()


def _resume(trainer: Trainer, data_source: DataSource) -> None:
    config, progress = trainer.config, trainer.progress
    if progress.rows and not trainer.is_finished:
        progress.rows[-1]["converged"] = False
    trainer.folder.recover(progress)
    trainer.folder.prune(progress, config.checkpoint)
    if not trainer.is_finished:
        data_source.keep()
    if config.seed != progress.seed:
        logger.warning("The run keeps the --seed %d that it started with", progress.seed)
    what = "Nothing is left to do after" if trainer.is_finished else "Resuming from"
    logger.info("%s update %d, checkpoint %d.", what, progress.updates, progress.checkpoint, extra=BRIEF)


def _run(trainer: Trainer, signals: list[int], given: Mapping[str, Any], data_source: DataSource) -> None:
    with safe_advice(given, has_begun=True):
        try:
            trainer.run(signals)
        except DivergenceError:
            data_source.discard()
            raise


def train(given: Mapping[str, Any], log: LogFile, team: Team, plan: Choices | None = None) -> None:
    """Start or resume the run of one model that these options describe. They come from `TrainConfig.gather`."""
    with safe_advice(given):
        _train(given, log, team, plan)


def _train(given: Mapping[str, Any], log: LogFile, team: Team, plan: Choices | None) -> None:
    folder = RunFolder(Path(given["output"]))
    writes = team.leads and not given.get("dry_run")
    lock = folder.locked() if writes else contextlib.nullcontext()
    with lock, contextlib.closing(DataSource(folder.states, writes=writes)) as data_source, torch.enable_grad():
        trainer = _prepare_as_begun(given, folder, data_source, team, plan)
        logger.info("An epoch is %d updates.", trainer.limits.epoch_updates)
        if trainer.config.dry_run:
            logger.info("%s", trainer.updater.memory(trainer.order.examples))
            if plan and team.leads:
                chosen = {"preset": AUTO, **trainer.progress.defaults["presets"][AUTO], **given}
                print_options({name: value for name, value in chosen.items() if name not in ("dry_run", "config")})
            logger.info("Dry run: nothing was written.")
            return
        with deferred_signals() as signals:
            if writes:
                _resume(trainer, data_source) if folder.previous else _begin(trainer, data_source)
            if not trainer.is_finished:
                if writes:
                    log.open(folder.path / "log")
                    write_file(folder.path / "args.yaml", _arguments(trainer.config, given, trainer.progress.seed))
                _run(trainer, signals, given, data_source)
            data_source.discard()
            team.barrier()  # no worker reports success before all is written
        trainer.conclude()
