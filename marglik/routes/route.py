"""What a route to the evidence consists of, and what the loop over routes must know of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from marglik.numerics.integral import Integral
from marglik.numerics.optimize.multistart import MAX_DIM
from marglik.numerics.problem import Problem
from marglik.numerics.structure import Structure
from marglik.results import Check


class Route(NamedTuple):
    """One way to the integral of a density.

    Attributes
    ----------
    integrate
        Gives the integral with its checks, or only a failed check if it gives up early; or None
        if a closer look shows that it does not apply.
    applies
        Whether to try it on a model; by default, if it has parameters and they are not too many.
    joint
        Whether it samples all parameters together. Such a route cannot see where the density is
        NaN, and so the whole prior is surveyed for that.
    brackets
        Whether it may take all the time and end with a bound and a few draws. Such a route is not
        tried after another has given a number, or where draws are wanted for their own sake.
    is_unbiased
        Whether its value has no upward bias even when a check fails. The result of a later route is
        then flagged if it lacks mass that this one found.
    is_last_resort
        Whether it takes any model that is not too large.
    """

    name: str
    integrate: Callable[[Problem], Integral | Check | None]
    applies: Callable[[Structure], bool] = lambda structure: 0 < structure.dim <= MAX_DIM
    joint: bool = True
    brackets: bool = False
    is_unbiased: bool = False
    is_last_resort: bool = False
