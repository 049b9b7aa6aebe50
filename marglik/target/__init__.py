"""A PyMC model as batched densities over one flat, unconstrained vector."""

from marglik.target.target import Target

__all__ = ["Target"]
