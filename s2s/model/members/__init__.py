"""An ensemble stored as one model: a weighted sum of log-probabilities from members of any family and direction."""
