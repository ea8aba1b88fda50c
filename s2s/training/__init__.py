"""Trains one model. `loop.py` is the place to start, and `s2s/run/` sets it up."""
