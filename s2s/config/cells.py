"""The kinds of recurrent cell. Code looks a kind's properties up here, and never parses its name."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class CellKind:
    name: str
    family: Literal["lstm", "gru", "rnn"]
    gates: int  # state-sized blocks in each matrix product, counting the candidate
    states: int  # an LSTM has h and c
    # Layer normalisation applies to each matrix product as a whole, or to each gate's block.
    norm: Literal["none", "whole", "gate"] = "none"
    # The norms' names, in the backends' order. A group of several is applied block by block.
    norm_groups: tuple[tuple[str, ...], ...] = ()
    activation: Literal["tanh", "relu"] = "tanh"
    sums_products: bool = False  # the cell needs only the sum of the input's and the state's matrix products
    drops_candidates: bool = False  # the cell supports --rnn-dropout-recurrent

    def norm_size(self, name: str, size: int) -> int:
        """Returns the size of the named layer norm in a cell whose state has `size` units."""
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
