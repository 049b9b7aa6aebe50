"""PyMC in, `Density` and `Structure` out. `Target` is its public face."""

from marglik.frontend.target import Target

__all__ = ["Target"]
