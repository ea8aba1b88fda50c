"""Training: `setup` prepares a run and `loop` carries it out."""
