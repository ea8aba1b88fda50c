"""Turns training text into token arrays, in two passes and on several cores. Nothing here imports torch."""
