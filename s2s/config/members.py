"""The architecture of an ensemble in one folder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from s2s.config.kinds import POSITIVE, SWITCH, Kind, choice, integer
from s2s.config.model import Architecture, DropoutConfig
from s2s.config.options import option, require
from s2s.config.recurrent import RecurrentConfig
from s2s.config.transducer import TransducerConfig

MEMBER_FAMILIES: dict[str, type[Architecture]] = {"recurrent": RecurrentConfig, "transducer": TransducerConfig}

_PAST_THE_REACH = 0.01  # of an attention member's weight


class Member(NamedTuple):
    model: Architecture
    backward: bool = False  # it reads and writes from the end
    weight: float = 1.0  # of its log-probabilities

    def to_plain(self) -> dict[str, Any]:
        return self.model.values() | {"backward": self.backward, "weight": self.weight}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Member":
        config = MEMBER_FAMILIES[choice(*MEMBER_FAMILIES).convert(plain.get("family"))]
        if unknown := plain.keys() - {*config.declared(), "backward", "weight"}:
            raise ValueError(f"a member has the unknown key {min(unknown)}")
        return cls(config.restore(plain), SWITCH.convert(plain.get("backward")), POSITIVE.convert(plain.get("weight")))


def _members(value: Any) -> tuple[Member, ...]:
    if not (isinstance(value, list | tuple) and all(isinstance(item, Member | dict) for item in value)):
        raise ValueError("expected a list of architectures", "let --preset auto make an ensemble")
    return tuple(item if isinstance(item, Member) else Member.from_plain(item) for item in value)


@dataclass(frozen=True)
class MembersConfig(Architecture):
    """Ensemble."""

    ensemble_members: tuple[Member, ...] = option(
        (), Kind(_members, "LIST"), "as in the config.yaml of a model from --preset auto", earlier=()
    )
    ensemble_attention_reach: int = option(
        0, integer(0), "its transducers answer sources of more tokens than this; 0 for no limit", earlier=0
    )

    def __post_init__(self) -> None:
        members, cure = self.ensemble_members, "let --preset auto make an ensemble"
        require(any(not member.backward for member in members), "an ensemble needs a member that writes forward", cure)
        require(all(member.model.copy == self.copy for member in members), "its members differ in --copy", cure)

    def values(self) -> dict[str, Any]:
        return super().values() | {"ensemble_members": [member.to_plain() for member in self.ensemble_members]}

    def weights(self) -> tuple[list[float], list[float]]:
        """The members', for a usual source and for one past the reach. Each list sums to 1.

        On a word that is longer than those it has seen, attention skips or repeats letters, and is sure of itself.
        """
        members = self.ensemble_members
        usual = long = [member.weight for member in members]
        if self.ensemble_attention_reach and any(m.model.family == "transducer" and not m.backward for m in members):
            long = [m.weight * (1 if m.model.family == "transducer" else _PAST_THE_REACH) for m in members]
        return [weight / sum(usual) for weight in usual], [weight / sum(long) for weight in long]

    @property
    def width(self) -> int:
        return max(member.model.width for member in self.ensemble_members)

    @property
    def has_fixed_positions(self) -> bool:
        return any(member.model.has_fixed_positions for member in self.ensemble_members)

    @property
    def usual_length_penalty(self) -> float:
        """Its weights and probabilities are fitted to whole outputs."""
        return 0.0

    def check_training(self, dropout: DropoutConfig, reads_arrays: bool) -> None:
        for member in self.ensemble_members:
            member.model.check_training(dropout, reads_arrays)
