"""Where a hierarchical prior puts a variable, and how widely, given its parents."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from marglik.compat import Array
from marglik.frontend.graph.numpy_mode import Batched
from marglik.frontend.graph.terms import Graph

# The last two parameters of each are a location and a scale, under the transform that is named.
_LOCATION_SCALE = {
    "normal": None,
    "t": None,
    "laplace": None,
    "cauchy": None,
    "logistic": None,
    "lognormal": "log",
}


@dataclass(frozen=True)
class Centring:
    """A variable's coordinates, those of its parents, and its location and scale at points."""

    span: slice
    parents: Array
    location_and_scale: Batched


def centrings(model: pm.Model, graph: Graph) -> list[Centring]:
    """The variables whose scale is itself random, which makes a funnel; parents come first."""
    blocks, found = {model.named_vars[block.name]: block for block in graph.blocks}, []
    for rv, block in blocks.items():
        op, transform = rv.owner.op, getattr(model.rvs_to_transforms[rv], "name", None)
        if _LOCATION_SCALE.get(getattr(op, "name", ""), "other") != transform:
            continue
        parameters = op.dist_params(rv.owner)[-2:]
        if blocks.keys().isdisjoint(ancestors(parameters[1:])):
            continue
        parents = np.zeros(graph.dim, dtype=bool)
        for parent in blocks.keys() & set(ancestors(parameters)):
            parents[blocks[parent].span] = True
        flat = [pt.broadcast_to(parameter, block.shape).ravel() for parameter in parameters]
        function = Batched([graph.point], graph.at_point(model.replace_rvs_by_values(flat)))
        found.append(Centring(block.span, np.flatnonzero(parents), function))
    return found
