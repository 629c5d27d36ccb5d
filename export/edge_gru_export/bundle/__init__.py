"""The C bundle: a folder of sources for firmware, and what it needs on each target."""
