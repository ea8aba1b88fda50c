"""Scores of outputs against references, for s2s.evaluate and for validation."""
