"""Reads what users give beside a model: inputs, labels, scaling, tokens and class names."""
