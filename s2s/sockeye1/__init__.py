"""Reads the model folders of Sockeye 1.18. Nothing outside this package knows their parameter names."""
