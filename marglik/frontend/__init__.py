"""A PyMC model as batched densities over one flat, unconstrained vector."""

from marglik.frontend.target import Target

__all__ = ["Target"]
