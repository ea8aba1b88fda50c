"""Each kernel through Triton's compiler, down to machine code."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from tests.backends.cuda.triton_kernels import needs_triton
from tests.helpers import child_environment

pytestmark = [pytest.mark.triton, needs_triton]

VARIANTS = {"cells.forward": 6, "cells.backward": 6, "attention.forward": 2, "attention.backward": 4}
VARIANTS |= {"loss.cross_entropy": 2}


@pytest.mark.parametrize(("capability", "dtype", "size"), [(80, "float32", 1100), (90, "bfloat16", 512)])
def test_every_kernel_compiles_once_for_batches_of_all_shapes(capability, dtype, size, tmp_path):
    command = [sys.executable, "-m", "tests.backends.cuda.triton_kernels.compiler", str(capability), dtype, str(size)]
    environment = child_environment(TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path))
    records = [json.loads(line) for line in subprocess.check_output(command, env=environment).splitlines()]
    distinct = {record["hash"]: record for record in records}.values()
    assert len(records) == 3 * len(distinct)
    assert Counter(record["kernel"] for record in distinct) == VARIANTS
    for record in distinct:
        assert record["target"] == f"sm_{capability}" and record["binary"] > 0 and not record["atomic"]
        assert record["shared"] <= 48 * 1024  # what every GPU has
