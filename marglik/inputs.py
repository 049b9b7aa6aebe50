"""Checks on the numbers that a user passes. Each returns its input in a standard form."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from marglik.compat import Array
from marglik.errors import EvidenceError, quoted


def finite(name: str, values: Any) -> Array:
    """An array of finite real numbers, copied."""
    try:
        if np.iscomplexobj(values):
            raise TypeError
        array = np.ma.filled(np.ma.array(values, dtype=float, copy=True), np.nan)
    except (TypeError, ValueError) as error:
        raise EvidenceError(f"{name} is not an array of real numbers; pass one.") from error
    if not np.isfinite(array).all():
        raise EvidenceError(f"{name} has a missing or infinite value; remove or replace it.")
    return array


def rows(name: str, values: Any, ndim: int = 1, n: int | None = None) -> Array:
    """A non-empty array with one row per observation, and `n` of them if that is given."""
    array = finite(name, values)
    if array.ndim != ndim or not array.size:
        raise EvidenceError(
            f"{name} has shape {array.shape}; pass a non-empty {ndim}-dimensional array with "
            "one row per observation."
        )
    if n is not None and len(array) != n:
        raise EvidenceError(f"{name} has {len(array)} rows and y has {n}; give both the same rows.")
    return array


def counts(name: str, values: Any, below: float = 2**31) -> Array:
    """One whole number per observation, from 0 up to but excluding `below`."""
    array = rows(name, values)
    wrong = (array < 0) | (array >= below) | (array != np.round(array))
    if wrong.any():
        raise EvidenceError(
            f"{name} has the value {array[wrong][0]:g}; use whole numbers from 0 to {below - 1}."
        )
    return array.astype(np.int64)


def setting(name: str, values: Any, size: int | None = None) -> Array:
    """One number, or `size` of them where that is given."""
    array = finite(name, values)
    if array.shape not in ((), (size,)):
        allowed = "one number" if size is None else f"one number or {size} of them"
        raise EvidenceError(f"{name} has shape {array.shape}; pass {allowed}.")
    return array


def positive(name: str, values: Any, size: int | None = None) -> Array:
    """A `setting` above zero."""
    array = setting(name, values, size)
    if (array <= 0).any():
        raise EvidenceError(f"{name} has the value {array.min():g}; it must be positive.")
    return array


def whole(name: str, value: Any, least: int) -> int:
    """An integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise EvidenceError(f"{name} is {value!r}; pass a whole number, {least} or more.")
    return int(value)


def choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    """Refuse a value that is none of the `choices`."""
    if value not in (choices := tuple(choices)):
        raise EvidenceError(f"{name} is {value!r}; choose one of {quoted(choices)}.")


def names(option: str, given: Any) -> tuple[str, ...]:
    """One name, several or None, in the one order under which they are cached and compared."""
    if given is None or given is False or isinstance(given, str):
        return (given,) if given else ()
    listed = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(name, str) for name in listed):
        raise EvidenceError(f"{option} is {given!r}; pass a list of names, as in {option}=['x'].")
    return tuple(sorted(set(listed)))


def known(option: str, given: Iterable[str], names: Iterable[str]) -> None:
    """Refuse names in an option that are not among the model's `names`."""
    names = list(names)
    if unknown := [name for name in given if name not in names]:
        raise EvidenceError(
            f"{option} lists {quoted(unknown)}, which the model does not have; "
            f"choose from: {quoted(names) or 'none'}."
        )
