"""An ensemble that is one model: members of any design and direction, whose log-probabilities are weighed and added."""
