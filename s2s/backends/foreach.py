"""In-place operations on lists of tensors.

torch's `_foreach` operators need only a few launches for a list of one dtype. As they are private, each has a fallback.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    if targets and hasattr(torch, "_foreach_copy_"):
        torch._foreach_copy_(list(targets), list(sources))
        return
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


def add_all(targets: Sequence[Tensor], addends: Sequence[Tensor]) -> None:
    if targets and hasattr(torch, "_foreach_add_"):
        torch._foreach_add_(list(targets), list(addends))
        return
    for target, addend in zip(targets, addends, strict=True):
        target.add_(addend)


def divide_all(targets: Sequence[Tensor], divisor: Tensor) -> None:
    if targets and hasattr(torch, "_foreach_div_"):
        torch._foreach_div_(list(targets), divisor)
        return
    for target in targets:
        target.div_(divisor)
