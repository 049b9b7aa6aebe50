"""Seeded models of 5 to 500 parameters, written as people publish them, with known evidences.

The answers use NumPy and SciPy alone. Run ``python -m benchmarks.applied --help``.
"""
