"""Evaluating a model's PyTensor graphs, with JAX where possible and otherwise with NumPy."""
