"""Summing discrete variables out of a model's density, by groups or along a chain."""
