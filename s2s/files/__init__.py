"""Writing files safely: whole or not at all, never over an input, and with a log."""
