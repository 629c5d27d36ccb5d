"""Compares an INT8 model with FP32."""
