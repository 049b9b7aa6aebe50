"""Digests (short hashes) of the observed data, which show whether two results are comparable.

Evidences can be compared only if they are of the same data. Besides the values themselves, that
covers which values have a probability and not a density, and any weights, censoring and bounds.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.distribution import PartialObservedRV
from pytensor.graph.traversal import ancestors

from marglik.compat import Array
from marglik.frontend.bambi_models import identity_of
from marglik.frontend.graph.distributions import (
    atoms_of,
    has_point_masses,
    is_discrete,
    is_handwritten,
    parts_of,
)
from marglik.frontend.graph.numpy_mode import MODE
from marglik.frontend.graph.ops import Tensor, does, names
from marglik.frontend.graph.weights import weights_of
from marglik.frontend.pymc_private import HurdleRV
from marglik.frontend.structure.constraints import constraints
from marglik.frontend.structure.limits import VariesError, limits_of

# These words stand in for a digest when there is nothing to digest ("none"), or when there is
# something that cannot be read from the graph ("some").
NO_MASSES = "none"
SOME_MASSES = "some"
NOT_CENSORED = "none"
NO_BOUNDS = "none"
SOME_BOUNDS = "some"


def identities(
    model: pm.Model, observed: Mapping[str, Array], likelihood_terms: Sequence[str]
) -> dict[str, Any]:
    """Every digest that an `Estimate` carries, by the name of its field."""
    return {
        "data_id": of_values(observed),
        "order_id": of_order(observed),
        "mass_id": of_masses(model, observed),
        "weights_id": of_weights(model, observed),
        "censoring_id": of_censoring(model, observed),
        "bounds_id": of_bounds(model, likelihood_terms),
        "model_id": identity_of(model),
    }


def of_values(observed: Mapping[str, Array]) -> str | None:
    """A digest of the observed values that ignores their names, order and grouping."""
    return _digest(np.sort(_joined(observed.values()))) if observed else None


def of_order(observed: Mapping[str, Array]) -> str | None:
    """A digest that depends on the order of the values within each observed variable.

    It ignores the variables' names, and the order of the variables themselves.
    """
    each = sorted(_digest(_joined([values])) for values in observed.values())
    return hashlib.sha256("".join(each).encode()).hexdigest()[:16] if observed else None


def of_masses(model: pm.Model, observed: Mapping[str, Array]) -> str | None:
    """A digest of the observed values that have a probability and not a density.

    It is None if there are no data, or if a hand-written density hides which values those are.
    """
    masses = []
    for name, values in observed.items():
        rv = model[name]
        if is_discrete(model, rv):
            masses.append(values)
        elif has_point_masses(model, rv):
            if (mask := _is_mass(model, rv, values)) is None:
                return SOME_MASSES
            masses.append(values[mask])
        elif _is_opaque(model, rv):
            return None
    if not observed:
        return None
    return _digest(np.sort(joined)) if len(joined := _joined(masses)) else NO_MASSES


def of_weights(model: pm.Model, observed: Mapping[str, Array]) -> str | None:
    """A digest of the values whose weight is not 1, with their weights, or None if none has one."""
    pairs = []
    for name, values in observed.items():
        if (weights := weights_of(model, model[name])) is not None:
            pairs.append(_paired(values, weights, weights != 1))
    return _of_pairs(pairs)


def of_censoring(model: pm.Model, observed: Mapping[str, Array]) -> str | None:
    """A digest of the values that are marked as censored, each with the side of its true value.

    A limit that all rows share is part of the model and not of the data, so such a model can be
    compared with any other model of the same values. The digest is then None, as it is for a
    hand-written density.
    """
    pairs, is_known = [], bool(observed)
    for name, values in observed.items():
        rv = model[name]
        limits = rv.owner.inputs[1:] if does(rv.owner, CensoredRV) else []
        if not limits or not set(model.free_RVs).isdisjoint(ancestors(limits)):
            is_known &= not (limits or has_point_masses(model, rv) or _is_opaque(model, rv))
            continue
        lower, upper = (limit.eval(mode=MODE) for limit in limits)
        side = (values == upper).astype(int) - (values == lower)
        if is_discrete(model, rv.owner.inputs[0]):
            is_shared = np.unique(lower).size == np.unique(upper).size == 1
        else:
            is_shared = _only_extremes_are_censored(values, side)
        if is_shared:
            is_known &= not side.any()
        else:
            pairs.append(_paired(values, side, side != 0))
    return _of_pairs(pairs) or (NOT_CENSORED if is_known else None)


def of_bounds(model: pm.Model, likelihood_terms: Sequence[str]) -> str | None:
    """A digest of the limits of the bounds that count as data, each with the side it allows.

    It is None if a limit depends on parameters. It is also None if there are no such bounds, but
    some other Potential may hold the probability of censored values.
    """
    if not likelihood_terms:
        return NO_BOUNDS
    others = set(names(model.potentials)) - set(constraints(model))
    try:
        limits = [limits_of(model, name) for name in likelihood_terms if name not in others]
    except VariesError:
        return None
    if len(pairs := [x for x in limits if x is not None]) < len(limits):
        return SOME_BOUNDS
    return _of_pairs(pairs) or (NO_BOUNDS if others.isdisjoint(likelihood_terms) else None)


def _only_extremes_are_censored(values: Array, side: Array) -> bool:
    """Whether one limit on each side explains which values are censored, as in a tobit model."""
    ends = {sign: end(values) for sign, end in ((-1, np.min), (1, np.max)) if sign in side}
    return all(np.array_equal(side == sign, values == end) for sign, end in ends.items())


def _is_opaque(model: pm.Model, rv: Tensor) -> bool:
    """Whether a hand-written density hides which values are given a probability."""
    if not any(map(is_handwritten, parts_of(model, rv))):
        return False
    # Bambi's weighted densities come with the distribution whose density they multiply.
    return not (does(rv.owner, CustomSymbolicDistRV) and weights_of(model, rv) is not None)


def _paired(values: Array, marks: Array, kept: Array) -> Array:
    """Return the `kept` values and their marks (weights or sides), shaped (2, n).

    One mark may cover a whole vector of values.
    """
    trailing = (1,) * (values.ndim - marks.ndim)
    marks, kept = (
        np.broadcast_to(x.reshape(x.shape + trailing), values.shape) for x in (marks, kept)
    )
    return np.stack([values[kept], marks[kept]]).astype(float)


def _of_pairs(pairs: list[Array]) -> str | None:
    """A digest of pairs of a value and a mark in any order, or None if there are no pairs."""
    joined = np.concatenate([np.empty((2, 0)), *pairs], axis=1)
    return _digest(joined[:, np.lexsort(joined)].ravel()) if joined.size else None


def _is_mass(model: pm.Model, rv: Tensor, values: Array) -> Array | None:
    """A mask of the values that lie at a point mass, or None if the masses' places are unknown."""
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
