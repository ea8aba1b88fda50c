"""Beam search. `plain` defines it, and `cpu` and `cuda` are faster ways to the same result."""
