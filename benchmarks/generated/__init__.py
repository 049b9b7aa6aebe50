"""Seeded models of one to three parameters, whose evidence and exact LOO come from quadrature.

The truth uses SciPy's densities and never PyMC's. Run ``python -m benchmarks.generated --help``.
"""

from .problem import Problem, generate

__all__ = ["Problem", "generate"]
