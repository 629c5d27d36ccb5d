"""Spends a model's margin over its error floor on speed or size."""
