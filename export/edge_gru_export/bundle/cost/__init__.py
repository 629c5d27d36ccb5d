"""Whether a model will fit a target, and run in time there."""
