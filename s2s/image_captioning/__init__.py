"""Sockeye's command lines for captioning from precomputed features. They run the usual commands."""
