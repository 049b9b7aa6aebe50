"""Turning a PyMC model into a `Density` and a `Structure`. `Target` is the public interface."""

from marglik.frontend.target import Target

__all__ = ["Target"]
