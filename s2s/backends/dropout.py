"""How a CPU draws dropout masks, in torch and in C alike.

Each 64-bit random number decides four elements, which is several times faster than `F.dropout`.
So a rate is rounded to a multiple of 1 / 65,536.
"""

import torch
from torch import Tensor

DRAWS_A_WORD = 4


def random_words(count: int) -> Tensor:
    """Draws `count` 64-bit numbers from torch's global generator. One call gives what several shorter ones would."""
    return torch.empty(count, dtype=torch.int64, device="cpu").random_(-(2**63), None)


def mask_rule(rate: float) -> tuple[int, float]:
    """Returns the smallest 16-bit draw that keeps an element, and the factor that scales the kept elements."""
    dropped = min(round(rate * 2**16), 2**16 - 1)
    return dropped - 2**15, 2**16 / (2**16 - dropped)
