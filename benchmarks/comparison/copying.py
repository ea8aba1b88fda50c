"""The section on what --copy costs: SMALL with and without it."""

import functools
import statistics
from dataclasses import replace

from .bench import Bench
from .ours import S2S
from .report import Target, alternate, figure, heading, verdict
from .toolkit import Translated
from .workloads import LEARNER, SMALL

KEPT_SPEED = Target(low=0.8)


class _Plain(S2S):
    name, key = "without --copy", "s2s-plain"
    learner = replace(LEARNER, updates=400)  # enough for outputs of the right length


class _Copying(_Plain):
    name, key = "with --copy", "s2s-copy"
    further_flags = ("--copy",)


def _translate(kit: S2S, beam: int, _: int) -> Translated:
    return kit.translate("val", beam, None)


def cost(bench: Bench) -> None:
    kits = [kind(bench.ours.folder.parent, bench.data, bench.runner) for kind in (_Plain, _Copying)]
    workload = replace(SMALL, updates=bench.updates or SMALL.updates)
    heading("Training SMALL with and without --copy")
    runs = alternate({kit.name: functools.partial(kit.train, workload) for kit in kits}, bench.rounds)
    plain, copying = (figure(name, (run.speed for run in runs[name]), "tokens/s") for name in runs)
    verdict("with / without", copying / plain, KEPT_SPEED)

    for kit in kits:
        kit.learn()
    for beam in (5, 1):
        heading(f"Translating with and without --copy, beam {beam}")
        searches = alternate({kit.name: functools.partial(_translate, kit, beam) for kit in kits}, bench.rounds)
        speeds = []
        for name, results in searches.items():
            length = statistics.mean(len(output.split()) for output in results[0].outputs)
            remark = f"{length:.2f} words an output"
            speeds.append(figure(name, (result.speed for result in results), "sentences/s", remark=remark))
        verdict("with / without", speeds[1] / speeds[0], KEPT_SPEED)
