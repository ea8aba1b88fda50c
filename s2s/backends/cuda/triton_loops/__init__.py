"""Whole time loops for training on a GPU. Importing this package's modules needs Triton.

A step is recorded once, as products and the kernels between them, and then launched for every tick. Products read
and write the narrow type. A kernel writes its result, masked and rounded, wherever the step reads it. Backward, it
sums the gradients from those same places. So a loop has no cast, join, sum or bias of its own.

Whatever is summed over time is summed once, after the loop. No kernel uses an atomic, so the bits repeat.
"""
