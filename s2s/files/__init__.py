"""Writes files safely: atomically, never over an input, and with a log."""
