"""Digests of the observed data, by which results can be told to be of the same data."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import PartialObservedRV
from pytensor.graph.traversal import ancestors

from marglik.compat import Array
from marglik.frontend.graph.distributions import (
    atoms_of,
    has_point_masses,
    is_discrete,
    is_handwritten,
    parts_of,
)
from marglik.frontend.graph.numpy_mode import MODE
from marglik.frontend.graph.ops import Tensor, does
from marglik.frontend.pymc_private import HurdleRV

NO_MASSES, SOME_MASSES = "none", "some"  # in place of a digest of them


def identities(model: pm.Model, observed: Mapping[str, Array]) -> dict[str, Any]:
    """Every digest that an `Estimate` carries, by the name of its field."""
    return {
        "data_id": of_values(observed),
        "order_id": of_order(observed),
        "mass_id": of_masses(model, observed),
    }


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
        rv = model[name]
        if is_discrete(model, rv):
            masses.append(values)
        elif has_point_masses(model, rv):
            if (mask := _is_mass(model, rv, values)) is None:
                return SOME_MASSES
            masses.append(values[mask])
        elif any(map(is_handwritten, parts_of(model, rv))):
            return None
    if not observed:
        return None
    return _digest(np.sort(joined)) if len(joined := _joined(masses)) else NO_MASSES


def _is_mass(model: pm.Model, rv: Tensor, values: Array) -> Array | None:
    """Which values of a variable with point masses are at one, if those lie at known places."""
    is_partial = does(rv.owner, PartialObservedRV)
    node = rv.owner.inputs[0].owner if is_partial else rv.owner
    if does(node, HurdleRV):
        return values == 0
    places = node.inputs[1:] if does(node, CensoredRV) else atoms_of(node)
    if not places or not set(model.free_RVs).isdisjoint(ancestors(places)):
        return None
    if does(node, CensoredRV) and is_discrete(model, node.inputs[0]):
        return np.ones(values.shape, dtype=bool)
    places = [place.eval(mode=MODE) for place in places]
    if is_partial:
        seen = ~rv.owner.inputs[1].eval(mode=MODE)
        places = [np.broadcast_to(place, seen.shape)[seen] for place in places]
    return np.any([values == place for place in places], axis=0)


def _joined(arrays: Iterable[Any]) -> Array:
    return np.concatenate([np.empty(0), *(x.astype(float).ravel() for x in arrays)])


def _digest(values: Array) -> str:
    return hashlib.sha256((values + 0.0).tobytes()).hexdigest()[:16]  # adding 0 makes -0.0 into 0.0
