"""Sends a training command its way: to an ensemble for words, or to one model with chosen options."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from s2s.auto import choices
from s2s.auto.run import train_words
from s2s.auto.setup import has_validation_files
from s2s.auto.traits import Traits, look_at
from s2s.config.auto import AUTO, is_ensemble
from s2s.config.data import CorpusConfig
from s2s.config.options import flag, require
from s2s.config.training import TrainDeviceConfig
from s2s.data.prepare.joining import load_together
from s2s.data.reader import read_again
from s2s.files.logs import BRIEF, LogFile
from s2s.text.tokenizers import SUBWORD_KINDS
from s2s.training.distributed.agreement import require_rereadable_files
from s2s.training.distributed.team import Team
from s2s.training.run_folder import RunFolder
from s2s.training.setup import train

logger = logging.getLogger("s2s.auto")

MOST_WORD_ROWS = 1_000_000  # that are held in memory
_ONLY_FOR_ONE_MODEL = ("prepared_data", "source_factors", "corpus_weights")


def _suits_an_ensemble(given: Mapping[str, Any], traits: Traits) -> bool:
    if any(map(given.get, _ONLY_FOR_ONE_MODEL)) or set(given.get("tokenizer", ())) & set(SUBWORD_KINDS):
        return False
    if "params" in given:
        return is_ensemble(given["params"])
    return bool(given.get("members")) or (not traits.are_sentences and traits.rows <= MOST_WORD_ROWS)


def _single_plan(given: Mapping[str, Any], traits: Traits) -> dict[str, Any]:
    plan = choices.single_choices(traits)
    if given.get("source_factors") and not given.get("source_factors_num_embed"):
        plan["source_factors_combine"] = "sum"
    if given.get("prepared_data"):
        codec = load_together(given["prepared_data"]).codec
        if codec.source_vocabs[0] != codec.target_vocab:
            plan |= {"shared_vocab": False, "weight_tying_type": "trg_softmax"}
        plan |= {"source_factors_combine": "sum"} if codec.factor_count else {}
    elif not has_validation_files(given):
        plan["validation_split"] = choices.held_out_rows(traits.rows)
    kind = "sentences" if traits.are_sentences else "words"
    message = "The task: %s pairs of %s. They get one attention model; --dry-run prints its options."
    logger.info(message, f"{traits.rows:,}", kind, extra=BRIEF)
    return plan


def _train_one_model(given: Mapping[str, Any], log: LogFile, team: Team, traits: Traits | None = None) -> None:
    for name in ("members", "dictionary"):
        require(not given.get(name), f"{flag(name)} is for the word ensembles of --preset auto", "drop it")
    device = TrainDeviceConfig.build(given)
    if team.size == 1 and device.processes > 1:
        from s2s.training.distributed.launch import launch

        return launch(given, device)
    train(given, log, team, traits and _single_plan(given, traits))


def start_training(given: Mapping[str, Any], log: LogFile, team: Team) -> None:
    """Start or resume the run that these options describe. They come from `TrainConfig.gather`."""
    folder, is_alone = RunFolder(Path(given["output"])), team.size == 1
    may_resume = not (given.get("overwrite_output") or given.get("dry_run"))
    if given.get("preset") != AUTO or team.broadcast(may_resume and folder.has_trained_states()):
        return _train_one_model(given, log, team)
    if is_alone and may_resume and folder.plan.exists():
        return train_words(given, None, log)
    texts = [] if given.get("prepared_data") else CorpusConfig.build(given).files()
    paths = [path for files in texts for path in files.paths]
    if not is_alone:
        require_rereadable_files(paths)
    with read_again(paths):
        traits = look_at(given)
        if is_alone and _suits_an_ensemble(given, traits):
            return train_words(given, traits, log)
        _train_one_model(given, log, team, traits)
