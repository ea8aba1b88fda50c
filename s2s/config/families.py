"""The model families. Their classes are imported lazily, because options must not import torch."""

import pkgutil
from typing import NamedTuple

from s2s.config.model import Architecture
from s2s.config.options import require


class Family(NamedTuple):
    config_class: str  # as module:class
    network_class: str

    @property
    def config(self) -> type[Architecture]:
        return pkgutil.resolve_name(self.config_class)


FAMILIES = {
    "recurrent": Family("s2s.config.recurrent:RecurrentConfig", "s2s.model.recurrent.network:RecurrentNetwork"),
    "transducer": Family("s2s.config.transducer:TransducerConfig", "s2s.model.transducer.network:TransducerNetwork"),
    "labeller": Family("s2s.config.labelling:LabellerConfig", "s2s.model.labelling.labeller:Labeller"),
    "ngram": Family("s2s.config.labelling:NgramConfig", "s2s.model.labelling.ngram:PairNgram"),
    "ensemble": Family("s2s.config.members:MembersConfig", "s2s.model.members.network:MembersNetwork"),
}


def family_named(name: str | None) -> Family:
    name = name or Architecture.family
    require(name in FAMILIES, f"--family: there is no {name}", f"choose from {', '.join(FAMILIES)}, or upgrade s2s")
    return FAMILIES[name]
