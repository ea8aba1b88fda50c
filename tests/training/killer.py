"""Runs one training command in many child processes, and kills each at another stage of its writing.

Usage: killer.py FOLDER SEED ARGUMENTS... Child k trains into FOLDER/k and gets SIGKILL just before its
k-th sync, rename or deletion. A file that is about to be synced is first cut short, as if the kill
had come mid-write. The children are forked, after a first run that does all the importing.
"""

import itertools
import os
import random
import signal
import stat
import sys
import tempfile

import s2s.train


def doom(stage, rng):
    counter = itertools.count()

    def guard(function):
        def guarded(target, *arguments, **options):
            is_file = isinstance(target, int) and stat.S_ISREG(os.fstat(target).st_mode)
            if (is_file or (not isinstance(target, int) and os.path.exists(target))) and next(counter) == stage:
                if is_file:
                    os.ftruncate(target, rng.randrange(os.fstat(target).st_size + 1))
                os.kill(os.getpid(), signal.SIGKILL)
            return function(target, *arguments, **options)

        return guarded

    os.fsync, os.replace, os.unlink = guard(os.fsync), guard(os.replace), guard(os.unlink)


if __name__ == "__main__":
    folder, seed, *arguments = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        s2s.train.main([*arguments, "-o", scratch, "--quiet"])
    for stage in itertools.count():
        if (child := os.fork()) == 0:
            doom(stage, random.Random(f"{seed} {stage}"))
            os._exit(s2s.train.main([*arguments, "-o", f"{folder}/{stage}", "--quiet"]))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != -signal.SIGKILL:
            sys.exit(status)
