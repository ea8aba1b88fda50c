"""Whole time loops for training on a GPU. Importing this package's modules needs Triton.

A step is recorded once, as matrix products and the kernels between them, and then launched at every iteration (tick).
Products use the backend's dtype. A kernel writes its result, masked and rounded, wherever the step reads it, and in
backward sums the gradients from those places. So no cast, concatenation, sum or bias needs a launch of its own.

Whatever is summed over time is summed once, after the loop. No kernel uses atomics, so results are deterministic.
"""
