"""Draw learning curves from `metrics` files, to hold a run against a recipe's. Needs matplotlib.

python recipes/curves.py bleu-val curves.png recipes/multi30k/quick.metrics runs/mine/metrics
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter


def main(key: str, picture: str, *paths: str) -> None:
    figure = Figure(figsize=(9, 3.4), dpi=90, layout="constrained")
    left, right = figure.subplots(1, 2)
    for path in map(Path, paths):
        rows = [dict(cell.split("=") for cell in line.split("\t")[1:]) for line in path.read_text("utf-8").splitlines()]
        updates, label = [int(row["updates"]) for row in rows], path.stem if path.suffix else path.parent.name
        for axes, name in ((left, "perplexity-val"), (right, key)):
            axes.plot(updates, [float(row[name]) for row in rows], marker=".", label=label)
            axes.set(xlabel="updates", title=name)
            axes.grid(True, alpha=0.3)
    left.set_yscale("log")
    left.yaxis.set_major_formatter(LogFormatter())
    left.yaxis.set_minor_formatter("{x:g}")
    left.legend()
    figure.savefig(picture)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
