"""The families of models. A family's options need no torch, so its network is named here and imported when needed."""

from typing import NamedTuple

from s2s.config.members import MembersConfig
from s2s.config.model import Architecture
from s2s.config.options import require
from s2s.config.recurrent import RecurrentConfig
from s2s.config.transducer import TransducerConfig


class Family(NamedTuple):
    config: type[Architecture]
    network: str  # module:class


FAMILIES = {
    "recurrent": Family(RecurrentConfig, "s2s.model.recurrent.network:RecurrentNetwork"),
    "transducer": Family(TransducerConfig, "s2s.model.transducer.network:TransducerNetwork"),
    "ensemble": Family(MembersConfig, "s2s.model.members.network:MembersNetwork"),
}


def family_named(name: str | None) -> Family:
    name = name or Architecture.family
    require(name in FAMILIES, f"--family: there is no {name}", f"choose from {', '.join(FAMILIES)}, or upgrade s2s")
    return FAMILIES[name]
