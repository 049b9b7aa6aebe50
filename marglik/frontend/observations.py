"""The distribution of the data at given parameters, as the code lengths need it.

A `Density` gives only the likelihood of the data that were observed. Some codes also need each
observed variable's family and parameters, which are read here from the graph.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors

from marglik import inputs
from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend.graph.numpy_mode import Batched
from marglik.frontend.graph.ops import names
from marglik.frontend.target import Target
from marglik.numerics.codes.length import WAY_OUT, Observations, Observed
from marglik.numerics.codes.region import INFORMATION, Region

# The most parameters that a region may have, since its volume is found by quasi-Monte Carlo.
MOST_PARAMETERS = 20


def observations_of(target: Target, code: str) -> Observations:
    """Return each observed variable's family, and a function from points to its parameters.

    A model is refused unless its observations are independent given its continuous parameters.
    `code` names the code in that refusal.
    """
    model, observed, graph = target.model, target.observed, target.compiled.graph
    if unusable := names([*model.potentials, *model.discrete_value_vars]):
        raise EvidenceError(
            f"code={code!r} needs a model with no Potential or discrete parameter, and this "
            f"one has {quoted(unusable)}; {WAY_OUT}."
        )
    data = {model.rvs_to_values[rv] for rv in model.observed_RVs}
    outcomes = {*model.observed_RVs, *(v for v in data if isinstance(v, SharedVariable))}
    known = {getattr(pm, name).rv_type: name for name in INFORMATION}
    variables, tensors = [], list[Any]()
    for rv in model.observed_RVs:
        op = rv.owner.op
        given = op.dist_params(rv.owner) if type(op) in known else []
        parents = [set(ancestors([p], blockers=model.basic_RVs)) for p in given]
        if any(outcomes & upstream for upstream in parents):
            raise EvidenceError(
                f"code={code!r} needs independent observations, and {rv.name!r} depends on "
                f"observed values; {WAY_OUT}."
            )
        free = tuple(not upstream.isdisjoint(model.free_RVs) for upstream in parents)
        variables.append(Observed(rv.name, known.get(type(op), "other"), observed[rv.name], free))
        tensors += given
    function = Batched([graph.point], graph.at_point(model.replace_rvs_by_values(tensors)))

    def parameters(points: Array) -> list[list[Array]]:
        results = iter(function(points))
        return [[_by_row(next(results), v) for _ in v.free] for v in variables]

    return Observations(variables, parameters)


def region_of(target: Target, code: str, bounds: Any) -> Region:
    """Return the model on the user's box, for which `bounds` gives each variable's (low, high)."""
    observations, blocks = observations_of(target, code), target.structure.blocks
    if not 0 < target.dim <= MOST_PARAMETERS:
        raise EvidenceError(
            f"code={code!r} takes 1 to {MOST_PARAMETERS} parameters, and the model has "
            f"{target.dim}; {WAY_OUT}."
        )
    wanted = [block.name for block in blocks]
    if not isinstance(bounds, Mapping) or set(bounds) != set(wanted):
        raise EvidenceError(
            f"region must map each of {quoted(wanted)}, and nothing else, to (low, high)."
        )
    corners = []
    for block in blocks:
        if target.compiled.graph.shapes[block.name] != block.shape:
            raise EvidenceError(
                f"The entries of {block.name!r} are tied to each other, so region cannot bound "
                f"them one by one; {WAY_OUT}."
            )
        label, pair = f"region[{block.name!r}]", bounds[block.name]
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise EvidenceError(f"{label} is {pair!r}; pass (low, high).")
        ends = (inputs.finite(label, end).ravel().squeeze() for end in pair)
        low, high = (
            np.broadcast_to(inputs.setting(label, x, block.size), block.size) for x in ends
        )
        if not (low < high).all():
            raise EvidenceError(f"{label} is empty; pass (low, high) with low below high.")
        corners.append([low, high])
    low, high = np.concatenate(corners, axis=1)

    def from_cube(cube: Array) -> Array:
        box = low + (high - low) * cube
        return target.from_named({b.name: box[:, b.span].reshape(-1, *b.shape) for b in blocks})

    return Region(target.density, observations, from_cube)


def _by_row(parameter: Array, variable: Observed) -> Array:
    """Broadcast a parameter to shape (point, observation, entry).

    The last axis has length 1, except for the probabilities of a Categorical.
    """
    if variable.distribution != "Categorical":
        parameter = parameter[..., None]
    n_points, *batch, entries = parameter.shape
    padding = (1,) * (variable.values.ndim - len(batch))
    aligned = parameter.reshape(n_points, *padding, *batch, entries)
    full = np.broadcast_to(aligned, (n_points, *variable.values.shape, entries))
    return full.reshape(n_points, -1, entries)
