"""Measures how far two results are apart, and handles a fast path that proves wrong."""

import logging
import math
import statistics
from collections.abc import Sequence

import torch
from torch import Tensor

from s2s.errors import S2SError

logger = logging.getLogger("s2s.backends")

# Limits on `differences`. The one for fp32 leaves room for TF32 products, which a host program may have allowed.
TOLERANCES = {torch.float32: 5e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_FLOOR = 0.05  # errors are relative to at least this fraction of the median tensor's magnitude


def _magnitudes(found: Tensor, expected: Tensor) -> Tensor:
    """Returns the root mean squares of the difference and of `expected`."""
    if not expected.is_floating_point():
        wrong = (found != expected).any().double()
        return torch.stack([wrong.masked_fill(wrong > 0, math.inf), torch.zeros_like(wrong)])
    non_finite = ~expected.isfinite()
    parts = (found - expected).masked_fill_(non_finite, 0), expected.masked_fill(non_finite, 0)
    norms = [torch.linalg.vector_norm(part, dtype=torch.float64) for part in parts]
    return torch.stack(norms) / math.sqrt(max(1, expected.numel()))


@torch.no_grad()
def differences(found: Sequence[Tensor], expected: Sequence[Tensor]) -> list[float]:
    """Returns each tensor's relative error. Integers must be equal, and what is not finite in `expected` is ignored.

    A tensor far smaller than the others, such as a gradient that cancels out, is mostly rounding error.
    Its error is taken relative to their size.
    """
    if [(part.shape, part.dtype) for part in found] != [(part.shape, part.dtype) for part in expected]:
        return [math.inf] * len(expected)
    rows = torch.stack([_magnitudes(*pair) for pair in zip(found, expected, strict=True)]).tolist()
    floor = _FLOOR * statistics.median_low([size for _, size in rows if size] or [1])
    return [error / max(size, floor) if math.isfinite(error) else math.inf for error, size in rows]


def summarize(error: BaseException) -> str:
    """Describes an error in one line, because a compiler's message can run to pages."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def fall_back(part: str, reason: str, fallback: str, strict: bool) -> None:
    """Warns that `part` is dropped, or raises an error if the user asked for the fast path by name."""
    if strict:
        raise S2SError(
            f"--backend fused: cannot use {part} ({reason})", f"give --backend auto to go on with {fallback}"
        )
    logger.warning("SELF-CHECK FAILED: cannot use %s (%s). Going on with %s, which is slower", part, reason, fallback)
