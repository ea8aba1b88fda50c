"""Translating and scoring with trained models."""
