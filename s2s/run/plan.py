"""The plan of a run: its members, each with all its options. Most commands train one member; words get several."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from s2s.config.auto import AUTO, MemberRole
from s2s.config.commands import TrainConfig
from s2s.config.common import DiagnosisConfig, LogConfig
from s2s.config.data import CorpusConfig, TrainDataConfig
from s2s.config.members import member_title
from s2s.config.options import as_plain, flag, require, suggestion
from s2s.config.training import TrainDeviceConfig
from s2s.errors import InputError
from s2s.model.description import Description
from s2s.training.identity import option_identity

LIMITS = ("max_seconds", "max_updates", "max_num_epochs", "max_samples")
# These say where things are, and how and for how long the work is done. Each command gives its own.
MAY_CHANGE_ON_RESUME = {
    *(name for group in (CorpusConfig, TrainDeviceConfig, DiagnosisConfig, LogConfig) for name in group.declared()),
    *("validation_source", "validation_target", "validation_source_factors", "validation_pairs", "prepared_data"),
    *("dictionary", "params", "output", "config", "preset", "overwrite_output", "dry_run", "save_state_every"),
    *("max_checkpoints", *LIMITS),
} - {"max_seq_len"}
_SHARED_BY_MEMBERS = {*TrainDataConfig.declared(), "copy", "members", "known_words", "seed"} - {"hallucinate"}
_WHOLE_ENSEMBLE = {"ensemble_attention_reach"}


class MemberPlan(NamedTuple):
    config: TrainConfig
    role: MemberRole

    @property
    def title(self) -> str:
        return member_title(self.config.model.family, self.role.backward)


def limits_of(given: Mapping[str, Any]) -> dict[str, float]:
    return {name: given[name] for name in LIMITS if name in given}


def raises_a_limit(given: Mapping[str, Any], earlier: Mapping[str, float]) -> bool:
    """Tells whether the command has dropped or raised one of the limits of an earlier command."""
    return any(name not in given or given[name] > limit for name, limit in earlier.items())


def _checked_member(options: Mapping[str, Any], number: int) -> dict[str, Any]:
    """Converts one entry of `members`, which may come from the user's config file."""
    declared, checked, origin = TrainConfig.declared() | MemberRole.declared(), {}, f"member {number}: "
    for key, value in options.items():
        name = key.replace("-", "_")
        if name not in declared:
            raise InputError(f"{origin}unknown option {key}", suggestion(name, declared))
        is_shared = name in _SHARED_BY_MEMBERS | MAY_CHANGE_ON_RESUME
        require(not is_shared, f"{origin}{key} is for all members", "move it to the top level of the file")
        if value is not None:
            checked[name] = as_plain(declared[name].convert(name, value, origin))
    return checked


def is_ensemble(defaults: Mapping[str, Any]) -> bool:
    return "members" in defaults.get("presets", {}).get(AUTO, ())


@dataclass(frozen=True)
class Plan:
    members: list[MemberPlan]
    given: dict[str, Any]  # the command's options, over those that the run remembers from earlier commands
    defaults: dict[str, Any]  # as `TrainConfig.defaults` gives them; the choices of --preset auto are among its presets
    listed_members: list[dict[str, Any]]  # what each member of an ensemble adds to the shared options

    @classmethod
    def resolve(cls, given: Mapping[str, Any], inherited: Mapping[str, Any], defaults: Mapping[str, Any]) -> "Plan":
        """A flag wins over what is inherited, that over a member's own options, and those over the shared choices."""
        given, listed = dict(given), []
        if is_ensemble(defaults):
            if given.get("family") == "ensemble":
                del given["family"]
            entries = given.get("members") or defaults["presets"][AUTO]["members"]
            checked = [_checked_member(entry, number) for number, entry in enumerate(entries, 1)]
            listed = [{"family": "recurrent"} | TrainConfig.overruled(own, given, defaults) for own in checked]
            listed = [own | {"family": given.get("family", own["family"])} for own in listed]
        members = [
            MemberPlan(TrainConfig.resolve(given, own | dict(inherited), defaults), MemberRole.build(own))
            for own in listed or [{}]
        ]
        used = {name for member in members for name in member.config.values()} | (_WHOLE_ENSEMBLE if listed else set())
        for name in given.keys() & TrainConfig.declared().keys() - used:
            families = " or ".join(dict.fromkeys(member.config.model.family for member in members))
            raise InputError(f"{flag(name)} is not an option of --family {families}", "drop it")
        return cls(members, given, dict(defaults), listed)

    @property
    def config(self) -> TrainConfig:
        """The first member's options also stand for those that all members share, such as the data's."""
        return self.members[0].config

    @property
    def is_auto(self) -> bool:
        return self.config.preset == AUTO and AUTO in self.defaults["presets"]

    @property
    def is_ensemble(self) -> bool:
        return bool(self.listed_members)

    @property
    def reads_lines(self) -> bool:
        """Returns whether the model is to get each line whole, and not its words or sentences."""
        return self.defaults.get("reads_lines", False)

    def labels_lines(self, parent: Description | None) -> bool:
        """Returns whether the run trains a labeller of whole lines, or tunes one."""
        return self.config.model.writes_labels and (self.reads_lines or bool(parent and parent.profile.unit == "lines"))

    def identity(self) -> dict[str, Any]:
        """Returns the options that must stay the same when the run resumes.

        An ensemble keeps all its options, because some members may have ended. One on which they differ is a list.
        """
        if not self.is_ensemble:
            return option_identity(self.config)
        identity: dict[str, Any] = {"the list of members": [[m.title, m.role.values()] for m in self.members]}
        by_member = [member.config.values() for member in self.members]
        for name in TrainConfig.declared().keys() - MAY_CHANGE_ON_RESUME - {"members", "known_words", "seed"}:
            if values := [own[name] for own in by_member if name in own]:
                identity[name] = values[0] if values.count(values[0]) == len(values) else values
        reach = {name: self.given.get(name, 0) for name in _WHOLE_ENSEMBLE}
        return dict(sorted(identity.items())) | reach | {"family": "ensemble"}

    def choices(self) -> dict[str, Any]:
        """Returns what --preset auto has chosen, under the user's own options, as a file for --config."""
        chosen = TrainConfig.overruled(self.defaults["presets"][AUTO], self.given, self.defaults)
        options = {"preset": AUTO, **chosen, **self.given}
        left_out = ("config", "overwrite_output", "dry_run", "members")
        members = {"members": self.listed_members} if self.is_ensemble else {}
        return {name: as_plain(value) for name, value in options.items() if name not in left_out} | members

    def arguments(self, seed: int) -> dict[str, Any]:
        """Returns the options for args.yaml. As --config, they repeat or resume the run, and never erase it."""
        if self.is_ensemble:
            return self.choices() | {"seed": seed}
        values = self.config.values() | {"overwrite_output": False, "seed": seed}
        return values | ({"lhuc": list(self.given.get("lhuc", ()))} if "lhuc" in values else {})
