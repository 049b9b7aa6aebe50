"""Expressions in a model's parameters, written once for NumPy and for PyMC."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm

# PyMC's variables by name, or arrays whose last axis runs over a parameter's entries.
Values = dict[str, Any]


@dataclass(frozen=True)
class Term:
    """An expression, and how it is printed."""

    text: str
    function: Callable[[Values], Any]

    def __str__(self) -> str:
        return self.text


Argument = Term | float | list[float]


def evaluate(argument: Argument, values: Values) -> Any:
    return argument.function(values) if isinstance(argument, Term) else argument


def named(name: str) -> Term:
    return Term(name, lambda values: values[name])


def combine(template: str, function: Callable[..., Any], *arguments: Argument) -> Term:
    """The term `function(*arguments)`, printed by `template`."""
    return Term(
        template.format(*arguments),
        lambda values: function(*[evaluate(argument, values) for argument in arguments]),
    )


def exp(x: Any) -> Any:
    return np.exp(x) if isinstance(x, np.ndarray) else pm.math.exp(x)


def where(condition: Any, yes: Any, no: Any) -> Any:
    choose = np.where if isinstance(condition, np.ndarray) else pm.math.switch
    return choose(condition, yes, no)


def look_up(table: list[float], index: Any) -> Any:
    if isinstance(index, np.ndarray):
        return np.array(table)[index.astype(int)]
    return pm.math.constant(np.array(table))[index]
