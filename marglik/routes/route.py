"""The shape of a route."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from marglik.numerics.integral import Integral
from marglik.numerics.problem import Problem
from marglik.numerics.structure import Structure
from marglik.results import Check


class Route(NamedTuple):
    """One way to the integral of a density.

    Attributes
    ----------
    integrate
        Gives the integral with its checks, or only a failed check if it gives up early.
    applies
        Whether to try it on a model; by default, if that has parameters.
    """

    name: str
    integrate: Callable[[Problem], Integral | Check]
    applies: Callable[[Structure], bool] = lambda structure: structure.dim > 0
