"""Holds a backend to the reference on this machine, and falls back to a slower one if they differ."""
