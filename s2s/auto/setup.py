"""From options and a word task's files to a plan, and to the jobs that carry it out. Nothing is written."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from s2s.auto import choices
from s2s.auto.encoding import EncodedWords
from s2s.auto.member import MemberJob
from s2s.auto.plan import MemberPlan, Plan
from s2s.auto.together import Hardware, architecture_of
from s2s.auto.traits import Traits
from s2s.auto.words import WordRows, read_rows
from s2s.config.commands import TrainConfig
from s2s.config.data import CorpusConfig, TextConfig, TrainDataConfig
from s2s.config.members import MembersConfig
from s2s.config.options import require
from s2s.data.corpus import Corpus
from s2s.model.description import Description
from s2s.model.members.network import MembersNetwork
from s2s.training import finetune
from s2s.training.identity import require_same
from s2s.training.setup import describe_run
from s2s.training.step import mixed_seed, seed_torch

FEWEST_TO_SPLIT = 20  # rows
_TUNING_RATE = 0.3  # of the rate for a new model


def has_validation_files(given: Mapping[str, Any]) -> bool:
    return any(given.get(name) for name in ("validation_source", "validation_target", "validation_pairs"))


def _tuning_choices(traits: Traits, rows: int, parent: Description) -> dict[str, Any]:
    assert isinstance(parent.model, MembersConfig)
    members = parent.model.ensemble_members
    chosen = choices.member_choices(traits, rows, [(member.model.family, member.backward) for member in members])
    for own, member in zip(chosen, members, strict=True):
        own |= {name: value for name, value in member.model.values().items() if name != "copy"}
        own["initial_learning_rate"] *= _TUNING_RATE
    return parent.codec.config.values() | {"copy": parent.model.copy, "members": chosen}


@dataclass(frozen=True)
class WordFiles:
    """What the command's files hold."""

    training: WordRows
    validation: WordRows | None
    parent: Description | None
    digests: dict[str, str]

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "WordFiles":
        parent = finetune.read_parent(given["params"], Path(given["output"])) if "params" in given else None
        text = parent.codec.config if parent else TextConfig.build(given)
        training = read_rows(CorpusConfig.build(given).files(), text, parent.codec.columns if parent else None)
        validation = None
        if has_validation_files(given):
            validation = read_rows(TrainDataConfig.build(given).validation_files(), text, training.columns)
        digests = {
            "the training data": training.digest(),
            "the validation data": validation.digest() if validation else "",
            "the model of --params": "",
        }
        if parent:
            with finetune.weights_file(given["params"]).open("rb") as file:
                digests["the model of --params"] = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(training, validation, parent, digests)

    def plan(self, given: Mapping[str, Any], traits: Traits, designs: Sequence[tuple[str, bool]] = ()) -> Plan:
        rows = len({(pair.source, pair.features) for pair in self.training.pairs})
        if self.parent:
            chosen = _tuning_choices(traits, rows, self.parent)
        else:
            family = None if given.get("family") == "ensemble" else given.get("family")
            members = choices.member_choices(traits, rows, designs or choices.member_designs(traits, family))
            chosen = choices.text_choices(traits) | {"members": members}
        if not self.validation and len(self.training.pairs) >= FEWEST_TO_SPLIT:
            chosen["validation_split"] = choices.held_out_rows(len(self.training.pairs))
        return Plan.of(chosen | {"seed": TrainConfig.seed}, given, self.digests)


class WordTask:
    def __init__(self, files: WordFiles, plan: Plan, given: Mapping[str, Any]) -> None:
        self.files, self.given = files, given
        self.config = plan.config(given)
        self.hardware = Hardware.of(self.config)
        self.encoded = EncodedWords.of(files.training, self.config, files.parent.codec if files.parent else None)
        self.taught, self.held_out = files.training, files.validation
        if size := plan.options.get("validation_split"):
            self.taught, held_out = files.training.split(size, self.config.seed)
            self.held_out = held_out if held_out.pairs else None
        self.data_description = describe_run(self.config, self.encoded.data, files.parent)
        self.follow(plan)

    def follow(self, plan: Plan) -> None:
        """This plan differs from the first only in its members."""
        self.plan, self.members = plan, plan.member_plans(self.given)
        architecture = architecture_of(self.members, self.encoded.data.corpus.text_source.lengths)
        self.description = replace(self.data_description, model=architecture)

    @cached_property
    def taught_corpus(self) -> Corpus:
        return self.encoded.data.corpus if self.taught is self.files.training else self.encoded.part(self.taught)

    @cached_property
    def inherited(self) -> list[dict[str, Tensor]]:
        """Each member's weights in the model of --params, with rows for any new tokens."""
        if not (parent := self.files.parent):
            return []
        where, cure = f"the model of --params {self.config.tuning.params}", "drop the flag"
        require_same(self.config.data.text.values(), parent.codec.config.values(), where, cure)
        assert isinstance(parent.model, MembersConfig)
        for plan, member in zip(self.members, parent.model.ensemble_members, strict=False):
            require_same(plan.config.model.values(), member.model.values(), where, cure)
        require(len(self.members) <= len(parent.model.ensemble_members), f"{where} has fewer members", "drop the list")
        network = replace(self.description, model=parent.model).build()
        assert isinstance(network, MembersNetwork)
        seed_torch(self.config.seed, 0)
        network.initialize(self.config.init)
        finetune.load_initial_weights(network, self.config, parent, self.config.extends_vocab)
        return [member.state_dict() for member in network.members]

    def jobs(self, members: Sequence[MemberPlan], corpus: Corpus, folder: Path, stage: int) -> list[MemberJob]:
        """Each `stage` has other seeds."""
        return [
            MemberJob(
                plan=plan,
                description=self.description,
                corpus=corpus,
                device=self.hardware.device,
                folder=folder / f"{stage}.{number}",
                seed=mixed_seed(plan.config.seed, stage, number) >> 2,
                initial=self.inherited[number] if self.inherited else None,
            )
            for number, plan in enumerate(members)
        ]
