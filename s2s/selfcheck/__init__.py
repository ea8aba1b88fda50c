"""Compares a backend with the reference backend on this machine, and falls back to a slower one if they differ."""
