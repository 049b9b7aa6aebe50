"""Digests of the observed data, by which results can be told to be of the same data."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.mixture import _HurdleRV
from pytensor.graph.traversal import ancestors

from marglik.compat import Array
from marglik.frontend.graph.distributions import (
    has_point_masses,
    is_discrete,
    is_handwritten,
    parts_of,
)
from marglik.frontend.graph.numpy_mode import MODE
from marglik.frontend.graph.ops import Tensor, does


def of_values(observed: Mapping[str, Array]) -> str | None:
    """Ignores the values' names, order and grouping."""
    return _digest(np.sort(_joined(observed.values()))) if observed else None


def of_order(observed: Mapping[str, Array]) -> str | None:
    """Depends on each variable's order, but not on its name or its place among the variables."""
    each = sorted(_digest(_joined([values])) for values in observed.values())
    return hashlib.sha256("".join(each).encode()).hexdigest()[:16] if observed else None


def of_masses(model: pm.Model, observed: Mapping[str, Array]) -> str | None:
    """Of the values that are given a probability and not a density; None if that cannot be told."""
    masses = []
    for name, values in observed.items():
        if (mask := _is_mass(model, model[name], values)) is None:
            return None
        masses.append(values[np.broadcast_to(mask, values.shape)])
    return _digest(np.sort(_joined(masses))) if observed else None


def _is_mass(model: pm.Model, rv: Tensor, values: Array) -> Array | bool | None:
    if is_discrete(model, rv):
        return True
    if not has_point_masses(model, rv):
        return None if any(map(is_handwritten, parts_of(model, rv))) else False
    is_partial = does(rv.owner, PartialObservedRV)
    node = rv.owner.inputs[0].owner if is_partial else rv.owner
    if does(node, _HurdleRV):
        return values == 0
    if not does(node, CensoredRV) or not set(model.free_RVs).isdisjoint(ancestors(node.inputs[1:])):
        return None
    if is_discrete(model, node.inputs[0]):
        return True
    lower, upper = (limit.eval(mode=MODE) for limit in node.inputs[1:])
    if is_partial:
        seen = ~rv.owner.inputs[1].eval(mode=MODE)
        lower, upper = (np.broadcast_to(limit, seen.shape)[seen] for limit in (lower, upper))
    return (values == lower) | (values == upper)


def _joined(arrays: Iterable[Any]) -> Array:
    return np.concatenate([np.empty(0), *(x.astype(float).ravel() for x in arrays)])


def _digest(values: Array) -> str:
    return hashlib.sha256((values + 0.0).tobytes()).hexdigest()[:16]  # adding 0 makes -0.0 into 0.0
