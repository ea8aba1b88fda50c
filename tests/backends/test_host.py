import os
import subprocess
import sys

import pytest

from s2s.backends import host
from tests.helpers import child_environment

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SCRIPT = """
import os, time, torch
from s2s.backends import host
from tests.helpers import wait_for

def threads():
    return len(os.listdir("/proc/self/task"))

host.INTERVAL, load = 0.01, 0
host._used_by_others = lambda cores: load * time.monotonic()
host.watch_neighbours(len(os.sched_getaffinity(0)))
calm = threads()
load = 1
wait_for(lambda: host.crowded and threads() == calm + 2 * host.is_libgomp())
load = 0
wait_for(lambda: not host.crowded and threads() == calm)
print("done")
"""


def test_only_our_cores_count_and_niced_programs_do_not():
    statistics = "cpu  9 9 9 9\ncpu0 100 700 20 5000 1\ncpu1 900 0 900 0 0\ncpu10 3 0 4 0 0\n\nctxt 5\n"
    assert host.busy_seconds(statistics, {0, 10}) == 127 / os.sysconf("SC_CLK_TCK")


def test_a_spare_team_lives_only_while_the_cores_are_crowded():
    result = subprocess.run([sys.executable, "-c", SCRIPT], env=child_environment(), capture_output=True, text=True)
    assert (result.stdout, result.returncode) == ("done\n", 0), result.stderr
