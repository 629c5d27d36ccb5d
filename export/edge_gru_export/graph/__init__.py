"""The float graph: its nodes and clocks, the layers built from them, and their evaluation with NumPy."""
