"""The builds of the C kernels, one for each instruction set. setup.py reads this too, so it imports nothing of s2s."""

import hashlib
from pathlib import Path

SOURCES = Path(__file__).parent / "c"
UNIT = SOURCES / "library.c"

_COMMON_FLAGS = "-O3 -std=gnu11 -fopenmp-simd -ffp-contract=fast -fno-math-errno -fno-trapping-math -fno-wrapv -g0"
_FLAGS = {
    "baseline": "",
    "avx2": "-mavx2 -mfma -mtune=haswell",
    "avx512": "-mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mtune=skylake-avx512 -mprefer-vector-width=512",
    "neon": "",
}
TITLES = {"baseline": "x86-64", "avx2": "AVX2", "avx512": "AVX-512", "neon": "NEON"}


def builds_for(machine: str) -> list[str]:
    """Lists the builds for a CPU architecture, slowest first. Every CPU of that architecture runs the first."""
    if machine in ("x86_64", "AMD64"):
        return ["baseline", "avx2", "avx512"]
    return ["neon"] if machine in ("aarch64", "arm64") else []


def sources_digest() -> int:
    """Hashes the C sources. A library stores the hash of its own, so that a checkout never runs a stale build."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]"))))
    return int(digest.hexdigest()[:15], 16)


def compiler_flags(build: str) -> list[str]:
    return [*_COMMON_FLAGS.split(), *_FLAGS[build].split(), f"-DSOURCES_DIGEST={sources_digest()}"]
