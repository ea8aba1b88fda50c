"""The C kernels, and the tape that records a model's whole pass as calls of them."""
