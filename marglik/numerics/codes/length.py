"""What a code is given and what it gives, and the code that every conjugate prior makes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from marglik.compat import Array
from marglik.results import Check

WAY_OUT = "use code='prequential'"


@dataclass(frozen=True, eq=False)
class Observed:
    """An observed variable: its distribution's name, and which of its parameters are free."""

    name: str
    distribution: str
    values: Array
    free: tuple[bool, ...]


@dataclass(frozen=True, eq=False)
class Observations:
    """The observed variables of a model in which they are independent given the parameters.

    ``parameters(points)`` gives each variable's parameters, shaped (point, observation, entry).
    Only a Categorical's probabilities have more than one entry.
    """

    variables: list[Observed]
    parameters: Callable[[Array], list[list[Array]]]


@dataclass(frozen=True, eq=False)
class CodeLength:
    """The nats that a code spends on the data.

    Attributes
    ----------
    total
        The whole length.
    data
        The part spent on the data given the parameters. The rest is the parameters' cost.
    pointwise
        What each observation costs in turn, for a sequential code.
    """

    total: float
    data: float
    se: float | None = None
    pointwise: Array | None = None
    checks: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()


Codes: TypeAlias = Mapping[str, Callable[..., CodeLength]]


def prequential(fit: Any) -> CodeLength:
    """A conjugate fit's −Σ log p(yᵢ | y₁…yᵢ₋₁), which is −log Z in any order (Dawid 1984).

    It splits as the bits-back code does (Hinton and van Camp 1993): the data cost minus the
    posterior mean log likelihood, and the parameters KL(posterior ‖ prior).
    """
    costs = -fit.sequential()
    return CodeLength(costs.sum(), -fit.mean_log_likelihood, pointwise=costs)
