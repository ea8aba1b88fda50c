"""The sections on the speed of training."""

import functools
from dataclasses import replace

from .bench import Bench
from .data import SOURCE, TARGET, WORDS
from .ours import S2S
from .processes import busy_core
from .report import Target, alternate, figure, heading, row, verdict
from .workloads import SMALL, Workload

SPEED, SHARE, DEEP_SHARE = Target(low=2), Target(low=0.75), Target(low=0.7)
MEMORY = {"SMALL": Target(high=0.6), "LARGE": Target(high=0.75)}
DEEP_GB = Target(high=2.8)
DISTURBED = Target(low=0.4)


class Sampling(S2S):
    """s2s with a softmax that samples the same share of tokens as `--preset auto` does. No peer here samples."""

    name, further_flags = "s2s with a sampled softmax", ("--softmax-samples", str(WORDS // 8))


def limit(bench: Bench) -> None:
    _ = bench.limit


def speed(workload: Workload, bench: Bench) -> None:
    """Each round has a seed of its own, so the rounds see different batches."""
    workload, best = replace(workload, updates=bench.updates or workload.updates), bench.limit
    ours, peers = bench.ours, [] if workload.deep else bench.installed_peers()  # no peer has DEEP's cell
    heading(f"Training {workload.name}: {workload.updates} updates after as many of warm-up")
    sampling = Sampling(ours.folder.parent, bench.data, bench.runner)
    kits = ours, *peers, *([sampling] if workload.name == SMALL.name else [])
    runs = alternate({kit.name: functools.partial(kit.train, workload) for kit in kits}, bench.rounds)
    speeds = {name: figure(name, (run.speed for run in runs[name]), "tokens/s") for name in runs}
    peaks = {name: figure(f"{name}, peak memory", (run.peak / 1e9 for run in runs[name]), "GB", 2) for name in runs}
    work = workload.work(bench.data.tokens(SOURCE) / bench.data.tokens(TARGET))
    share = speeds[ours.name] * work / best
    label = f"share of the limit, at {work / 1e6:.1f} MFLOP/token"
    if workload.deep:
        verdict(label, share, DEEP_SHARE)
        verdict("peak memory in GB", peaks[ours.name], DEEP_GB)
        return
    verdict(label, share, SHARE)
    for peer in peers:
        judged = peer is peers[0]
        verdict(f"speed, s2s / {peer.name}", speeds[ours.name] / speeds[peer.name], SPEED if judged else None)
        memory = MEMORY[workload.name] if judged else None
        verdict(f"peak memory, s2s / {peer.name}", peaks[ours.name] / peaks[peer.name], memory)
        if sampling in kits:
            verdict(f"speed, {sampling.name} / {peer.name}", speeds[sampling.name] / speeds[peer.name], None)
    is_fast = SHARE.is_met(share) or SPEED.is_met(speeds[ours.name] / speeds[peers[0].name])
    row("the share or the speed; one is enough", "met" if is_fast else "MISSED")


def beside_a_busy_core(bench: Bench) -> None:
    workload = replace(SMALL, updates=bench.updates or SMALL.updates // 2)

    def alone(seed: int) -> float:
        return bench.ours.train(workload, seed).speed

    def disturbed(seed: int) -> float:
        with busy_core():
            return alone(seed)

    heading("Training SMALL while another process keeps one core busy")
    runs = alternate({"undisturbed": alone, "disturbed": disturbed}, bench.rounds)
    speeds = {name: figure(name, values, "tokens/s") for name, values in runs.items()}
    verdict("disturbed / undisturbed", speeds["disturbed"] / speeds["undisturbed"], DISTURBED)
