"""The optimiser: its update rules, the learning rate and the loss scale."""
