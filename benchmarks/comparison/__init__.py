"""The parts of peers.py. Its own process never imports torch, since a child's peak memory starts from its parent's."""
