"""A chain of steps in words, as --layers takes it. Nothing here knows of checkpoints."""
