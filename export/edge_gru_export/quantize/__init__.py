"""Turns a float graph's weights into INT8, and measures the result on the real runtime."""
