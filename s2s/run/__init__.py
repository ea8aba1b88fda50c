"""A training run, from its command to its model folder: look, plan, read, train each member, and finish."""
