"""Running those graphs, with JAX where it can and otherwise with NumPy."""
