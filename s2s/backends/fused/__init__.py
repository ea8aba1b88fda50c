"""The fast primitives: written backward passes, and work that is done once a loop in place of once a step."""
