"""What the sections share."""

import functools
import json
import sys
from dataclasses import dataclass
from pathlib import Path

from .data import Data
from .ours import S2S
from .processes import Runner
from .report import figure, heading
from .toolkit import Peer


@dataclass
class Bench:
    data: Data
    runner: Runner
    ours: S2S
    peers: list[Peer]  # the targets are set against the first
    rounds: int
    updates: int | None  # in place of each workload's own

    def installed_peers(self) -> list[Peer]:
        for peer in self.peers:
            peer.install()
        return self.peers

    def trained_peers(self) -> list[Peer]:
        for peer in self.installed_peers():
            peer.learn()
        return self.peers

    @functools.cached_property
    def limit(self) -> float:
        """FLOP/s: the best of any product in any round. It is printed when it is first needed."""
        command = [sys.executable, "-P", str(Path(__file__).with_name("product_rate.py"))]
        rounds = [json.loads(self.runner.run("limit", command).lines[-1].text) for _ in range(self.rounds)]
        heading("The machine's limit: a large fp32 matrix product")
        for name in rounds[0]:
            figure(name, (rates[name] / 1e9 for rates in rounds), "GFLOP/s")
        best = max(max(rates.values()) for rates in rounds)
        figure("the limit, the best of all", [best / 1e9], "GFLOP/s")
        return best
