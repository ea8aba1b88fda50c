"""Runs in a process of its own: the best FLOP/s of a large fp32 matrix product, by each way to do it, as JSON."""

import functools
import json
import timeit
from collections import defaultdict

import torch
import torch.nn.functional as F

SIZES, REPEATS = (1024, 2048), 8


def main() -> None:
    rates: dict[str, float] = defaultdict(float)
    for size in SIZES:
        left, right, result = torch.randn(3, size, size)
        products = {"torch's default": functools.partial(torch.mm, left, right, out=result)}
        if torch.backends.mkldnn.is_available():
            products["oneDNN"] = functools.partial(F.linear, left.to_mkldnn(), right.to_mkldnn())
            packed = torch.ops.mkldnn._reorder_linear_weight(right, size)
            linear = torch.ops.mkldnn._linear_pointwise
            products["oneDNN, packed"] = functools.partial(linear, left, packed, None, "none", [], "")
        for name, product in products.items():
            rates[name] = max(rates[name], 2 * size**3 / min(timeit.repeat(product, number=1, repeat=REPEATS)))
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
