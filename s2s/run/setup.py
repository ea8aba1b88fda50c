"""From a command's options to a run that is ready to train. Nothing is written, and everything is checked."""

import contextlib
import hashlib
import itertools
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from s2s import checkpoint
from s2s.backends.device import choose_device, choose_worker_device
from s2s.config.auto import AUTO
from s2s.config.commands import TrainConfig
from s2s.config.options import as_plain, flag, require, spell
from s2s.data.prepare.build import TrainingData, log_corpus, warn_of_lacking
from s2s.data.prepare.joining import load_together
from s2s.errors import InputError
from s2s.files.logs import BRIEF
from s2s.inference.dictionary import read_dictionary
from s2s.model.description import Description, Model
from s2s.run import plan_v1
from s2s.run.choices import choose, reads_lines
from s2s.run.data_source import DataSource, WordData
from s2s.run.initial import describe_model, initial_models
from s2s.run.plan import MAY_CHANGE_ON_RESUME, Plan, is_ensemble
from s2s.run.traits import look_at
from s2s.run.unused_options import refuse_unused_options
from s2s.system import read_whole
from s2s.text.known import KnownWords
from s2s.training import finetune
from s2s.training.distributed.agreement import require_agreement
from s2s.training.distributed.team import Team
from s2s.training.identity import NEW_RUN, data_identity, require_same, require_same_options
from s2s.training.progress import Progress
from s2s.training.run_folder import RunFolder, Sections
from s2s.training.validation import Validator

logger = logging.getLogger("s2s.training")


class Start(NamedTuple):
    """What a command starts from."""

    given: Mapping[str, Any]
    folder: RunFolder
    team: Team
    writes: bool  # whether this process writes to the folder
    stored: Description | None  # of the run that is resumed
    progress: Progress | None  # likewise
    tensors: Sections  # likewise, on the leader alone
    parent: Description | None  # of the model of --params
    defaults: dict[str, Any]  # the stored run's, or today's with the choices of --preset auto


class TrainingRun(NamedTuple):
    plan: Plan
    folder: RunFolder
    team: Team
    device: torch.device
    data_source: DataSource
    data: TrainingData
    words: WordData | None  # for an ensemble
    validator: Validator
    description: Description
    models: list[Model]  # of the members
    progress: Progress
    tensors: Sections
    stored: Description | None
    parent: Description | None


def look(given: Mapping[str, Any], folder: RunFolder, team: Team) -> Start:
    """Reads what the folder holds. For a new run of --preset auto, it looks at the data and chooses the options."""
    stored, progress, parent = None, None, None
    tensors: Sections = {}
    writes = team.leads and not given.get("dry_run")
    if writes and folder.can_resume(given.get("overwrite_output", False)):
        stored = checkpoint.read_description(folder.path)
        if folder.has_states():
            tensors, progress = folder.latest_state()
    resumes_one_model = progress is not None and not is_ensemble(progress.defaults)
    require(
        not stored or resumes_one_model or (given.get("preset") == AUTO and team.size == 1),
        f"{folder.path} holds an ensemble's run, from --preset auto",
        "resume it with its own command, or choose a new --output",
    )
    if team.leads and "params" in given:
        parent = stored if resumes_one_model else finetune.read_parent(given["params"], folder.path)
    if stored and not progress:
        stored, progress = plan_v1.migrate(folder.plan_v1, stored, given, parent)
    stored, progress, parent = team.broadcast((stored, progress, parent))  # so the others need not see the folder
    defaults = TrainConfig.defaults(progress.defaults if progress else None)
    if not progress and given.get("preset") == AUTO:
        traits = look_at(given, parent)
        chosen = choose(given, traits, parent, may_be_ensemble=team.size == 1)
        defaults["presets"] = defaults["presets"] | {AUTO: chosen}
        defaults["reads_lines"] = not parent and reads_lines(traits, chosen)
    return Start(given, folder, team, writes, stored, progress, tensors, parent, defaults)


def _plan(start: Start, prepared: TrainingData | None) -> Plan:
    given, defaults, parent = dict(start.given), start.defaults, start.parent
    if given.get("preset") == AUTO and AUTO in defaults["presets"]:  # a flag that is left out later keeps its value
        if kept := sorted(defaults.get("given", {}).keys() - given.keys()):
            logger.info("The run keeps its own %s.", ", ".join(map(flag, kept)), extra=BRIEF)
        given = defaults.get("given", {}) | given
        remembered = {name: as_plain(value) for name, value in given.items() if name not in MAY_CHANGE_ON_RESUME}
        defaults = defaults | {"given": remembered}
    inherited = finetune.inherited_options(parent, with_architecture=not is_ensemble(defaults)) if parent else {}
    if inherited.get("lhuc"):  # scales that the parent has cannot be taken away
        given["lhuc"] = sorted({*inherited["lhuc"], *given.get("lhuc", ())})
    if start.progress:  # a limit that the data has decided stays
        limits = zip(given.get("max_seq_len", (0, 0)), start.progress.identity["max_seq_len"], strict=True)
        given["max_seq_len"] = tuple(now or before for now, before in limits)
    if prepared:
        inherited |= prepared.codec.config.values()
        if given.get("max_seq_len", (0, 0)) not in ((0, 0), prepared.max_seq_len):
            logger.warning("The data was prepared with --max-seq-len %s, which stands", spell(prepared.max_seq_len))
        given["max_seq_len"] = prepared.max_seq_len
    plan = Plan.resolve(given, inherited, defaults)
    return replace(plan, given=given | {"lhuc": start.given.get("lhuc", ())}) if inherited.get("lhuc") else plan


def _take_device(plan: Plan, team: Team) -> torch.device:
    config = plan.config.device
    if plan.is_ensemble:  # small models leave a GPU idle
        require(len(config.gpus) < 2, "--device-ids: an ensemble trains on one GPU at most", "name one, or none")
        return choose_device(config, prefers_cpu=True)
    if team.size > 1 and config.workers not in (None, team.size, team.rank_info.local_size):
        logger.warning("Ignoring --workers %d: torchrun has started %d", config.workers, team.size)
    device = choose_worker_device(config, team.rank_info.local_rank, team.rank_info.local_size)
    team.use(device)
    return device


def _known_words(start: Start, config: TrainConfig, description: Description, words: WordData | None) -> KnownWords:
    """A new --dictionary replaces the run's earlier one. A parent's entries stay, unless the new rows correct them."""
    known = start.stored.known if start.stored else KnownWords()
    if config.auto.dictionary or not start.stored:
        inherited = start.parent.known.dictionary if start.parent and start.parent is not start.stored else {}
        corrected = {name for key, word in words.rows.words.items() for name in (key, word.source)} if words else ()
        kept = {key: answers for key, answers in inherited.items() if key not in corrected}
        given = read_dictionary(config.auto.dictionary, config.data.corpus.read, description)
        known = replace(known, dictionary=kept | given)
    return known if config.auto.known_words else known.without_table()


def _set_up(start: Start, data_source: DataSource) -> TrainingRun:
    folder, team, stored, progress, parent = start.folder, start.team, start.stored, start.progress, start.parent
    prepared = load_together(start.given["prepared_data"]) if start.given.get("prepared_data") else None
    plan = _plan(start, prepared)
    config, device, options = plan.config, _take_device(plan, team), plan.identity()
    if progress:
        require_same_options(options, progress.identity, folder.path)
    elif parent:
        finetune.check_against_parent([member.config for member in plan.members], parent, plan.is_ensemble)
        logger.info("Architecture, vocabularies and tokenizers come from the model of --params")
    problem = f"--family {config.model.family} is only for the members of an ensemble, which this run cannot have"
    cure = "give only a file of pairs, with no preset, prepared data, factors or subwords"
    require(plan.is_ensemble or not config.model.writes_labels, problem, cure)
    problem = "--extend-vocab needs the vocabularies beside --params"
    require(parent or not config.tuning.extend_vocab, problem, "name a model folder")

    seed = progress.seed if progress else config.seed
    data, words = data_source.load(plan, stored, parent, prepared, seed)
    if plan.is_auto and not stored:
        refuse_unused_options(plan, data)
    description = stored or describe_model(plan, data, parent)
    description = replace(description, known=_known_words(start, config, description, words))
    validator = Validator(config, description, team, data)
    log_corpus(data, validator.corpus)
    if not stored:
        warn_of_lacking(data, "--extend-vocab adds them")
    has_weights = bool(progress) and not plan.is_ensemble
    models = initial_models(plan, description, parent, None if has_weights else seed, team.leads)

    frozen = [name for name, weight in models[0].network.named_parameters() if not weight.requires_grad]
    inputs = data_identity(config, data, validator.digest, frozen)
    if plan.is_ensemble:  # a member that has yet to begin will read the parent
        weights = read_whole(finetune.weights_file(config.tuning.params)) if config.tuning.params else None
        inputs["the model of --params"] = hashlib.sha256(weights).hexdigest() if weights else ""
    identity = options | inputs | {"max_seq_len": list(data.max_seq_len)}
    require_agreement(team, config, identity)
    if progress:
        require_same(inputs, progress.identity, f"the run in {folder.path}", NEW_RUN)
    progress = progress or Progress(seed, identity)
    progress.identity, progress.defaults = identity, plan.defaults
    return TrainingRun(
        *(plan, folder, team, device, data_source, data, words, validator),
        *(description, models, progress, start.tensors, stored, parent),
    )


def set_up(start: Start, data_source: DataSource) -> TrainingRun:
    """Plans the run, reads its data, and checks both against any run that the folder holds."""
    try:
        return _set_up(start, data_source)
    except InputError:
        has_tables = start.given.get("pairs") or start.given.get("validation_pairs")
        is_old = start.progress and "hide_tags" not in start.progress.defaults.get("options", {})
        if not (is_old and has_tables and start.team.size == 1):
            raise
        # A run of an earlier release guessed its files' quoting and headers by other rules. Its digests show what it
        # found, and the run stores that with its defaults from now on.
        for header, quoting in itertools.product(("auto", "yes", "no"), ("auto", "none", "csv")):
            options = start.defaults["options"] | {"pairs_header": header, "pairs_quoting": quoting}
            with contextlib.suppress(InputError):
                return _set_up(start._replace(defaults=start.defaults | {"options": options}), data_source)
        raise
