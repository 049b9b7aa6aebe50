"""A sweep's arguments: its axes, the model at each point, and its methods."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pymc as pm

from marglik.errors import EvidenceError
from marglik.estimation import Method, resolve_method
from marglik.sweeps.data import borrowed, fitted

MAX_CELLS = 1_000_000

Recipe: TypeAlias = tuple[Method, Mapping[str, Any]]
Axes: TypeAlias = dict[str, dict[Any, Any]]  # for each name, its values by their labels


def axes_of(model: object, grid: object, reserved: tuple[str, ...]) -> Axes:
    """Check the grid against the model or its builder."""
    if not isinstance(model, pm.Model) and not callable(model):
        raise EvidenceError(
            f"Cannot sweep a {type(model).__name__}; pass a pm.Model, or a function from the "
            "grid's names to one."
        )
    if not isinstance(grid, Mapping) or not all(isinstance(name, str) for name in grid):
        raise EvidenceError("grid must map names to values, as in {'degree': range(9)}.")
    if taken := [name for name in grid if name in reserved]:
        raise EvidenceError(f"The result has its own {taken[0]!r}; rename it in the grid.")
    axes = {name: _axis(name, values, isinstance(model, pm.Model)) for name, values in grid.items()}
    if isinstance(model, pm.Model):
        return {
            name: dict(zip(axis, fitted(model, name, axis.values()), strict=True))
            for name, axis in axes.items()
        }
    try:
        inspect.signature(model).bind(**axes)
    except TypeError as error:
        raise EvidenceError(
            f"The function must take the grid's names as keywords, but: {error}."
        ) from error
    return axes


def _axis(name: str, given: Any, of_data: bool) -> dict[Any, Any]:
    listed = np.iterable(given) and not isinstance(given, str)
    labels = list(itertools.islice(given, MAX_CELLS + 1)) if listed else []
    values = list(given.values()) if isinstance(given, Mapping) else labels
    if of_data and values is labels and any(np.iterable(value) for value in values):
        labels = list(range(len(values)))
    plain = any(all(isinstance(v, kind) for v in labels) for kind in (Real | np.bool_, str))
    if not labels or not plain or len(set(labels)) < len(labels) or pd.isna(labels).any():
        raise EvidenceError(
            f"The grid's {name!r} must list distinct numbers or distinct strings; "
            "for anything else, map such labels to the values."
        )
    return dict(zip(labels, values, strict=False))


def coordinate(name: str, labels: list[Any]) -> tuple[str, list[Any], dict[str, str]]:
    """An axis for xarray, marked ``scale="log"`` if that spaces its numbers more evenly."""
    attrs = {}
    numbers = len(labels) > 2 and not isinstance(labels[0], str)
    if numbers and 0 < 30 * min(labels) <= max(labels) < np.inf:
        ordered = np.sort(np.asarray(labels, dtype=float))
        linear, log = (np.diff(x).max() / np.ptp(x) for x in (ordered, np.log(ordered)))
        attrs = {"scale": "log"} if log < linear else {}
    return name, labels, attrs


@contextmanager
def builder(model: pm.Model | Callable[..., pm.Model]) -> Iterator[Callable[..., pm.Model]]:
    """A function from a point to its model. A model that is swept gets its data back after."""
    if isinstance(model, pm.Model):
        with borrowed(model) as build:
            yield build
    else:
        yield model


def recipes_of(methods: Any) -> dict[str, Recipe]:
    """Every way of listing methods, as ``{label: (method, options)}``."""
    if isinstance(methods, Mapping):
        entries = list(methods.items())
    else:
        listed = methods if np.iterable(methods) and not isinstance(methods, str) else [methods]
        entries = [(getattr(method, "__name__", method), method) for method in listed]
    recipes: dict[str, Recipe] = {}
    method: Any
    options: Any
    for label, entry in entries:
        match entry:
            case {**options}:
                method = options.pop("method", label)
            case (method, {**options}):
                pass
            case _:
                method, options = entry, {}
        resolve_method(method)
        if not isinstance(label, str) or label in recipes:
            raise EvidenceError(
                f"{label!r} does not label one method; map distinct strings to the methods."
            )
        recipes[label] = method, options
    if not recipes:
        raise EvidenceError("methods is empty; name at least one, such as 'auto'.")
    return recipes
