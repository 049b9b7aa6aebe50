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

from marglik.cells.borrowing import borrowed, fitted
from marglik.errors import EvidenceError
from marglik.estimation import Method, resolve_method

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
    if not isinstance(grid, Mapping) or not all(isinstance(name, str) and name for name in grid):
        raise EvidenceError("grid must map names to values, as in {'degree': range(9)}.")
    if taken := [name for name in grid if name in reserved]:
        raise EvidenceError(
            f"The name {taken[0]!r} is reserved for a variable of the result; rename it in the "
            "grid."
        )
    axes = {name: _axis(name, values, isinstance(model, pm.Model)) for name, values in grid.items()}
    if isinstance(model, pm.Model):
        return {
            name: dict(zip(axis, fitted(model, name, axis.values()), strict=True))
            for name, axis in axes.items()
        }
    try:
        inspect.signature(model).bind(**axes)
    except (TypeError, ValueError) as error:
        raise EvidenceError(
            f"The function must take the grid's names as keywords, but: {error}."
        ) from error
    return axes


def _axis(name: str, given: Any, of_data: bool) -> dict[Any, Any]:
    listed = np.iterable(given) and not isinstance(given, str | bytes | pm.Model)
    labels = list(itertools.islice(given, MAX_CELLS + 1)) if listed else []
    values = list(given.values()) if isinstance(given, Mapping) else labels
    if of_data and values is labels and any(np.iterable(value) for value in values):
        labels = list(range(len(values)))
    usable = all(_is_label(label) for label in labels)
    if usable and not all(isinstance(label, Real | np.bool_) for label in labels):
        labels = [_text(label) for label in labels]  # which xarray can save, as it cannot a Period
    if not labels or not usable or len(set(labels)) < len(labels):
        raise EvidenceError(
            f"The grid's {name!r} must list distinct labels, such as numbers, strings or dates; "
            "for anything else, map such labels to the values."
        )
    return dict(zip(labels, values, strict=False))


def _is_label(value: Any) -> bool:
    """Whether its text says what it is, and is the same in every run."""
    if isinstance(value, tuple):
        return all(part is None or _is_label(part) for part in value)
    return value is None or (pd.api.types.is_scalar(value) and not pd.isna(value))


def _text(label: Any) -> str:
    if isinstance(label, str):
        return label
    return f"({', '.join(map(_text, label))})" if isinstance(label, tuple) else str(label)


def coordinate(name: str, labels: list[Any]) -> tuple[str, list[Any], dict[str, str]]:
    """An axis for xarray, marked ``scale="log"`` if that spaces its numbers more evenly."""
    attrs = {}
    if np.asarray(labels).dtype == object:  # fractions, or integers beyond 64 bits
        labels = [float(label) for label in labels]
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


def check_method(method: object) -> None:
    """Refuse what is no method, before any work."""
    if not isinstance(method, str) and not callable(method):
        raise EvidenceError(
            f"A method is a {type(method).__name__}; pass a name such as 'auto', or a function."
        )
    resolve_method(method)


def recipes_of(methods: Any) -> dict[str, Recipe]:
    """Every way of listing methods, as ``{label: (method, options)}``."""
    if isinstance(methods, Mapping):
        entries = list(methods.items())
    else:
        one = isinstance(methods, str | pm.Model) or not np.iterable(methods)
        listed = [methods] if one else methods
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
        check_method(method)
        if not isinstance(label, str) or label in recipes:
            raise EvidenceError(
                f"{label!r} does not label one method; map distinct strings to the methods."
            )
        recipes[label] = method, options
    if not recipes:
        raise EvidenceError("methods is empty; name at least one, such as 'auto'.")
    return recipes
