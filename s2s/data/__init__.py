"""Turns text files into batches of token ids, and ids back into text."""
