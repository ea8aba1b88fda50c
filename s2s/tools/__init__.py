"""Sockeye's smaller commands. Each has a stub in `s2s/`, so that `python -m s2s.NAME` finds it."""
