"""The sections on translation. All use the validation set, and the models of `Toolkit.learn`."""

import functools
import statistics
import sys
from collections.abc import Callable

from sacrebleu.metrics import BLEU

from .bench import Bench
from .data import LATENCY_LINES, TARGET, read_lines
from .processes import BenchmarkError, Command
from .report import Target, alternate, figure, heading, row, verdict
from .toolkit import Peer, Translated

PEER_BATCHES = (32, 64, 128, 256, 512, 1024)
FAST = "s2s --fast"
SPEEDS = {"s2s": Target(low=2), FAST: Target(low=4)}
LIKE_LENGTHS, BLEU_LOSS, NEVER_SLOWER = Target(0.9, 1.1), Target(high=0.3), Target(low=1)
LATENCY, LAUNCH = Target(high=0.5), Target(high=1.3)


def prepare(bench: Bench) -> None:
    bench.ours.learn()
    bench.trained_peers()


def best_batch(speed_at: Callable[[int], float]) -> tuple[int, dict[int, float]]:
    """Go up until two sizes in a row gain nothing. Returns the best, and all that were tried."""
    speeds: dict[int, float] = {}
    for index, batch in enumerate(PEER_BATCHES):
        speeds[batch] = speed_at(batch)
        best = max(speeds, key=speeds.__getitem__)
        if index - PEER_BATCHES.index(best) == 2:
            break
    return best, speeds


def _tuned(peer: Peer, beam: int) -> Callable[[int], Translated]:
    batch, speeds = best_batch(lambda batch: peer.translate("val", beam, batch).speed)
    tried = ", ".join(f"{size}: {speed:,.0f}" for size, speed in speeds.items())
    row(f"{peer.name}'s best batch size", f"{batch} (sentences/s at {tried})")
    return lambda _: peer.translate("val", beam, batch)


def throughput(beam: int, bench: Bench) -> None:
    prepare(bench)
    ours, references = bench.ours, read_lines(bench.data.path("val", TARGET))
    ours.build_lexicon()
    heading(f"Translating {len(references):,} sentences in batches, " + (f"beam {beam}" if beam > 1 else "greedy"))
    contenders: dict[str, Callable[[int], Translated]] = {
        ours.name: lambda _: ours.translate("val", beam, None),
        FAST: lambda _: ours.translate("val", beam, None, fast=True),
    }
    contenders |= {peer.name: _tuned(peer, beam) for peer in bench.peers}
    speeds, bleus, lengths = {}, {}, {}
    for name, runs in alternate(contenders, bench.rounds).items():
        outputs = runs[0].outputs
        if not any(outputs):
            raise BenchmarkError(f"{name}'s translations are all empty; delete its model in --work to train it again")
        bleus[name] = BLEU(tokenize="none", force=True).corpus_score(outputs, [references]).score
        lengths[name] = statistics.mean(len(output.split()) for output in outputs)
        remark = f"BLEU {bleus[name]:.2f}, {lengths[name]:.2f} words an output"
        speeds[name] = figure(name, (run.speed for run in runs), "sentences/s", remark=remark)
    for peer in bench.peers:
        for name, target in SPEEDS.items():
            judged = target if peer is bench.peers[0] else None
            verdict(f"speed, {name} / {peer.name}", speeds[name] / speeds[peer.name], judged)
        verdict(f"output length, s2s / {peer.name}", lengths[ours.name] / lengths[peer.name], LIKE_LENGTHS)
    verdict(f"speed, {FAST} / s2s", speeds[FAST] / speeds[ours.name], NEVER_SLOWER)
    verdict("BLEU lost to --fast", bleus[ours.name] - bleus[FAST], BLEU_LOSS)


def latency(bench: Bench) -> None:
    prepare(bench)
    heading(f"One sentence at a time, beam 5: the median of {LATENCY_LINES}")
    contenders = {
        kit.name: functools.partial(lambda kit, _: statistics.median(kit.latencies("few", 5)), kit)
        for kit in (bench.ours, *bench.peers)
    }
    runs = alternate(contenders, bench.rounds)
    times = {name: figure(name, (1000 * seconds for seconds in runs[name]), "ms", 1) for name in runs}
    for peer in bench.peers:
        judged = LATENCY if peer is bench.peers[0] else None
        verdict(f"s2s / {peer.name}", times[bench.ours.name] / times[peer.name], judged)


def launch(bench: Bench) -> None:
    bench.ours.learn()
    compiling = "import compileall, s2s; compileall.compile_dir(s2s.__path__[0], quiet=1)"  # as pip does
    bench.runner.run("bytecode", [sys.executable, "-c", compiling])
    flags: Command = ["-m", bench.ours.model, "--quiet"]
    contenders: dict[str, Callable[[int], float]] = {
        "to the first translation": lambda _: (
            bench.ours.command("translate", flags, bench.data.path("one")).lines[-1].seconds
        ),
        'python -c "import torch"': lambda _: bench.runner.run("bare", [sys.executable, "-c", "import torch"]).seconds,
    }
    heading("Launch")
    alternate(contenders, 1)  # fills the file cache
    ours, bare = (figure(name, times, "s", 2) for name, times in alternate(contenders, bench.rounds).items())
    verdict("s2s / import torch", ours / bare, LAUNCH)
