"""The kinds of recurrent cell. Code asks this table about a kind, and never takes its name apart."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class CellKind:
    name: str
    family: Literal["lstm", "gru", "rnn"]
    gates: int  # blocks of the state's size in each product, the candidate included
    states: int  # an LSTM has h and c
    # Where layer norms act: on each product as a whole, or on each gate's block.
    norm: Literal["none", "whole", "gate"] = "none"
    # The norms' names, in the backends' order. A group of several is applied block by block.
    norm_groups: tuple[tuple[str, ...], ...] = ()
    activation: Literal["tanh", "relu"] = "tanh"
    sums_products: bool = False  # it sees only the sum of its input's product and its state's
    drops_candidates: bool = False  # it takes --rnn-dropout-recurrent

    def norm_size(self, name: str, size: int) -> int:
        """Of one norm, in a cell whose state has this size."""
        return size * self.gates if name in ("input", "recurrent") else size


_KINDS = (
    CellKind("lstm", "lstm", gates=4, states=2, sums_products=True, drops_candidates=True),
    CellKind("lnlstm", "lstm", gates=4, states=2, norm="whole", norm_groups=(("input",), ("recurrent",), ("c",))),
    CellKind(
        "lnglstm",
        "lstm",
        gates=4,
        states=2,
        norm="gate",
        norm_groups=(("i", "f", "g", "o"), ("c",)),
        sums_products=True,
    ),
    CellKind("gru", "gru", gates=3, states=1),
    CellKind("lngru", "gru", gates=3, states=1, norm="whole", norm_groups=(("input",), ("recurrent",))),
    CellKind("lnggru", "gru", gates=3, states=1, norm="gate", norm_groups=(("r", "z"), ("n",))),
    CellKind("rnn_tanh", "rnn", gates=1, states=1, sums_products=True),
    CellKind("rnn_relu", "rnn", gates=1, states=1, activation="relu", sums_products=True),
)
CELLS = {kind.name: kind for kind in _KINDS}
