"""The architecture of an ensemble that is stored in one model folder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from s2s.config.families import family_named
from s2s.config.kinds import POSITIVE, SWITCH, Kind, integer
from s2s.config.model import Architecture, DropoutConfig
from s2s.config.options import option, require

_LONG_SOURCE_WEIGHT = 0.01  # scales an attention model's weight on a long source


def member_title(family: str, backward: bool) -> str:
    if family == "labeller":  # it has no direction
        return family
    name = {"recurrent": "attention", "ngram": "n-gram"}.get(family, family)
    return f"{'backward' if backward else 'forward'} {name}"


class Member(NamedTuple):
    model: Architecture
    backward: bool = False  # the member models both sides right to left
    weight: float = 1.0  # multiplies its log-probabilities
    rescores_only: bool = False

    @property
    def searches(self) -> bool:
        """Returns whether the member takes part in the beam search. Other members only rescore its outputs."""
        return not (self.backward or self.rescores_only)

    def to_plain(self) -> dict[str, Any]:
        role = {"rescores_only": True} if self.rescores_only else {}
        return self.model.values() | {"backward": self.backward, "weight": self.weight} | role

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Member":
        config = family_named(plain.get("family")).config
        if unknown := plain.keys() - {*config.declared(), *cls._fields[1:]}:
            raise ValueError(f"a member has the unknown key {min(unknown)}")
        backward, rescores_only = map(SWITCH.convert, (plain.get("backward"), plain.get("rescores_only", False)))
        return cls(config.restore(plain), backward, POSITIVE.convert(plain.get("weight")), rescores_only)


def _members(value: Any) -> tuple[Member, ...]:
    if not (isinstance(value, list | tuple) and all(isinstance(item, Member | dict) for item in value)):
        raise ValueError("expected a list of architectures", "let --preset auto make an ensemble")
    return tuple(item if isinstance(item, Member) else Member.from_plain(item) for item in value)


@dataclass(frozen=True)
class MembersConfig(Architecture):
    """Ensemble."""

    usual_length_penalty = 0.0  # because the weights and the probabilities are fitted to whole outputs

    ensemble_members: tuple[Member, ...] = option(
        (), Kind(_members, "LIST"), "the members, as in a config.yaml from --preset auto", earlier=()
    )
    ensemble_attention_reach: int = option(
        0, integer(0), "rely on the transducers for sources longer than this; 0 for no limit", earlier=0
    )

    def __post_init__(self) -> None:
        members, cure = self.ensemble_members, "let --preset auto make an ensemble"
        require(any(member.searches for member in members), "an ensemble needs a member that searches forward", cure)
        require(all(member.model.copy == self.copy for member in members), "its members differ in --copy", cure)
        problem = "a labeller or an n-gram cannot share an ensemble with a transducer or an attention model"
        require(len({member.model.writes_labels for member in members}) == 1, problem, "drop one of the kinds")

    def values(self) -> dict[str, Any]:
        return super().values() | {"ensemble_members": [member.to_plain() for member in self.ensemble_members]}

    def weights(self) -> tuple[list[float], list[float]]:
        """Returns the members' weights for a usual source, and for a long one. Each list sums to 1.

        On words longer than those seen in training, attention models skip or repeat letters with high confidence.
        """
        members = self.ensemble_members
        usual = long = [member.weight for member in members]
        if self.ensemble_attention_reach and any(m.searches and m.model.suits_any_length for m in members):
            long = [m.weight * (1 if m.model.suits_any_length else _LONG_SOURCE_WEIGHT) for m in members]
        return [weight / sum(usual) for weight in usual], [weight / sum(long) for weight in long]

    @property
    def writes_labels(self) -> bool:
        return self.ensemble_members[0].model.writes_labels

    @property
    def width(self) -> int:
        return max(member.model.width for member in self.ensemble_members)

    @property
    def has_fixed_positions(self) -> bool:
        return any(member.model.has_fixed_positions for member in self.ensemble_members)

    def check_training(self, dropout: DropoutConfig, reads_arrays: bool) -> None:
        for member in self.ensemble_members:
            member.model.check_training(dropout, reads_arrays)
