"""All that decides an ensemble: what was chosen for it, under what the user gave. A run stores it, and keeps to it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from s2s.config.auto import AUTO
from s2s.config.commands import TrainConfig
from s2s.config.common import DiagnosisConfig, LogConfig
from s2s.config.data import CorpusConfig, TrainDataConfig
from s2s.config.documents import read_json
from s2s.config.kinds import COUNT, SWITCH, choice
from s2s.config.members import MEMBER_FAMILIES
from s2s.config.options import as_plain, refusal, require, suggestion
from s2s.config.presets import FOR_OTHER_OPTIMIZERS
from s2s.config.training import TrainDeviceConfig
from s2s.errors import InputError
from s2s.files.storage import make_folder, write_file
from s2s.training.identity import require_same

VERSION = 1
NEW_RUN = "restore that to resume, or choose a new --output (with --params to keep the weights)"

# These say where things are and how the work is done. They may change when a run resumes.
_PASSING = {
    *(name for group in (CorpusConfig, TrainDeviceConfig, DiagnosisConfig, LogConfig) for name in group.declared()),
    *("validation_source", "validation_target", "validation_pairs", "dictionary", "params"),
    *("output", "config", "preset", "overwrite_output", "dry_run", "save_state_every"),
} - {"max_seq_len"}
_OF_MEMBERS = {"backward": SWITCH, "repeats": COUNT, "family": choice(*MEMBER_FAMILIES)}
_OF_ALL_ALIKE = {*TrainDataConfig.declared(), "copy", "members", "known_words"} - {"hallucinate"}


class MemberPlan(NamedTuple):
    config: TrainConfig
    backward: bool
    repeats: int  # of each real row, beside the made-up ones

    @property
    def updates(self) -> int:
        length, most = self.config.schedule.learning_rate_decay_length, self.config.limits.max_updates
        return min(end for end in (length if isinstance(length, int) else 1000, most) if end is not None)


def _normal(options: Mapping[str, Any], origin: str = "") -> dict[str, Any]:
    """As plain data, in one spelling."""
    declared, normal = TrainConfig.declared(), {}
    for key, value in options.items():
        name = key.replace("-", "_")
        if origin and name in _OF_MEMBERS:
            try:
                normal[name] = _OF_MEMBERS[name].convert(value)
            except ValueError as error:
                raise refusal(f"{origin}{name}", error) from None
            continue
        if name not in declared:
            raise InputError(f"{origin}unknown option {key}", suggestion(name, declared))
        require(not (origin and name in _OF_ALL_ALIKE | _PASSING), f"{origin}{key} is for all members", "move it up")
        if name == "members":
            normal[name] = [_normal(own, f"member {k}: ") for k, own in enumerate(value, 1)]
        elif value is not None:
            normal[name] = as_plain(declared[name].convert(name, value, origin))
    return normal


def settled_by(given: Mapping[str, Any]) -> dict[str, Any]:
    """The given options that belong to the plan."""
    return _normal({name: value for name, value in given.items() if name not in _PASSING and name != "family"})


def _overruled(member: Mapping[str, Any], settled: Mapping[str, Any]) -> dict[str, Any]:
    if (optimizer := settled.get("optimizer", "adamw")) != "adamw":
        member = {**member, "optimizer_params": None} | FOR_OTHER_OPTIMIZERS[optimizer]
    return {name: value for name, value in member.items() if name not in settled}


@dataclass(frozen=True)
class Plan:
    options: dict[str, Any]  # with `members`
    digests: dict[str, str]  # of the data
    defaults: dict[str, Any] = field(default_factory=TrainConfig.default_values)
    summary: list[str] = field(default_factory=list)  # the result, once the run has ended

    @classmethod
    def of(cls, chosen: Mapping[str, Any], given: Mapping[str, Any], digests: dict[str, str]) -> "Plan":
        settled = settled_by(given)
        members = [_overruled(member, settled) for member in settled.get("members") or chosen["members"]]
        return cls(_normal({**chosen, **settled, "members": members}), digests)

    @property
    def members(self) -> list[dict[str, Any]]:
        return self.options["members"]

    def with_members(self, members: Sequence[Mapping[str, Any]]) -> "Plan":
        return replace(self, options=self.options | _normal({"members": members}))

    def config(self, given: Mapping[str, Any], member: Mapping[str, Any] | None = None) -> TrainConfig:
        passing = {name: value for name, value in given.items() if name in _PASSING}
        has_validation = any(
            name.startswith("validation") and value for name, value in (self.options | passing).items()
        )
        unused = {} if has_validation else {"validation_split": 1}  # the options insist on some
        if member is None:  # the shared options are checked against a member's schedule
            member = {name: value for name, value in self.members[0].items() if name.startswith("learning_rate")}
        earlier = TrainConfig.earlier_values()
        return TrainConfig.build({**earlier, **self.defaults, **self.options, **passing, **unused, **member})

    def member_plans(self, given: Mapping[str, Any]) -> list[MemberPlan]:
        return [
            MemberPlan(self.config(given, own), own.get("backward", False), own.get("repeats", 1))
            for own in self.members
        ]

    def as_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """In a --config file, they repeat or resume the run, and never erase it."""
        left_out = {"config", "overwrite_output", "dry_run"}
        passing = {name: as_plain(value) for name, value in given.items() if name in _PASSING - left_out}
        shared = {name: value for name, value in self.options.items() if name != "members"}
        return {"preset": AUTO, **passing, **shared, "members": self.members}

    def require_same(self, given: Mapping[str, Any], digests: Mapping[str, str], folder: Path) -> None:
        now = settled_by(given) | {"the list of members": settled_by(given).get("members", self.members)}
        now.pop("members", None)
        before = dict.fromkeys(now) | self.options | {"the list of members": self.members}
        require_same(now | dict(digests), before | self.digests, f"the run in {folder}", NEW_RUN)

    def write(self, path: Path) -> None:
        make_folder(path.parent)
        write_file(path, json.dumps({"version": VERSION, **vars(self)}, indent=1).encode())

    @classmethod
    def read(cls, path: Path) -> "Plan":
        stored = read_json(path)
        try:
            version = COUNT.convert(stored.pop("version"))
            require(version <= VERSION, f"{path} has format version {version}, from a later s2s", "upgrade s2s")
            plan = cls(**stored)
            return plan.with_members(plan.members)
        except (KeyError, ValueError, TypeError, AttributeError):
            raise InputError(f"{path} is damaged", "restore it from a copy, or give --overwrite-output") from None
