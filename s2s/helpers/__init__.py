"""Processes and cores: helper processes, the signals that stop them, and how many may run at once."""
