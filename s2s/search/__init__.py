"""Beam search. `plain` defines it, and `native` and `cuda` are faster ways to the same result."""
