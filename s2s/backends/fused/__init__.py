"""The fast primitives: hand-written backward passes, and work that is done once per loop instead of once per step."""
