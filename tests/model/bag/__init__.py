"""A second family of models, as small as one can be. It has only what a family needs."""
