"""All that an update of DEEP launches, through Triton's compiler and down to machine code."""

import json
import subprocess
import sys

import pytest

from tests.backends.cuda.triton_kernels import needs_triton
from tests.helpers import ROOT, child_environment

pytestmark = [pytest.mark.triton, needs_triton]

DEEP = (
    "--num-layers 6:6 --rnn-num-hidden 512 --num-embed 512 --rnn-cell-type lnlstm --rnn-attention-in-upper-layers "
    "--rnn-residual-connections --rnn-dropout-inputs 0.1"
)
OTHER_BRANCHES = (
    "--num-layers 1:1 --rnn-num-hidden 512 --num-embed 512 --rnn-cell-type lnggru --layer-normalization --copy "
    "--optimizer adamw --weight-decay 0.1 --weight-average-decay 0.9 --gradient-clipping-type norm"
)


@pytest.mark.parametrize(("capability", "flags"), [(90, DEEP), (80, OTHER_BRANCHES)], ids=["deep", "others"])
def test_the_kernels_load_vectors_spill_nothing_and_serve_batches_of_all_shapes(capability, flags, tmp_path):
    command = [sys.executable, "-m", "tests.backends.cuda.triton_loops.compiler", str(capability), *flags.split()]
    environment = child_environment(TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path))
    first, second = (
        {record["hash"]: record for record in map(json.loads, lines.splitlines())}
        for lines in subprocess.check_output(command, env=environment, text=True).split("\n\n")[:2]
    )
    assert first.keys() == second.keys() and len({record["kernel"] for record in first.values()}) == 11
    for record in first.values():
        assert record["target"] == f"sm_{capability}" and not record["spilled"] and not record["atomic"]
        assert record["vector loads"] or record["kernel"] == "rows.clear"
        assert record["shared"] <= 48 * 1024  # what every GPU has


def test_an_update_takes_few_launches():
    command = [sys.executable, ROOT / "benchmarks/launches.py", "--workloads", "SMALL", "DEEP"]
    lines = subprocess.check_output(command, env=child_environment(), text=True).splitlines()
    for line, name, most in zip(lines, ("SMALL", "DEEP"), (590, 880), strict=True):
        launches, outside = (int(word) for word in line.split() if word.isdecimal())
        assert line == f"{name} update: {launches} launches, {outside} outside the graph"
        assert launches <= most and 0 < outside <= 10
