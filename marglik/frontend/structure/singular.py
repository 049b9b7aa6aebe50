"""Recognising models whose parameters are not identified, from the form of their graph."""

from __future__ import annotations

import pymc as pm
from pymc.distributions.mixture import MixtureRV
from pytensor import scalar as ps
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import SpecifyShape

from marglik.frontend.graph.ops import Tensor, does

# The nonlinearities that may be the activation of a neural network's layer.
_ACTIVATIONS = ps.Tanh, ps.Softplus, ps.Sigmoid, ps.Maximum, ps.Switch


def singular_form(model: pm.Model) -> str | None:
    """Return "network", "factor model" or "mixture" if the likelihood has that form, else None.

    These forms are singular: swapping or switching off a unit, factor or component leaves the
    likelihood unchanged, and the complexity grows more slowly than (d/2) log n (Watanabe 2009).
    """
    free = set(model.free_RVs)

    def varies(variable: Tensor) -> bool:
        return not free.isdisjoint(ancestors([variable]))

    def is_layer(variable: Tensor) -> bool:
        """Whether a variable is an activation of inputs whose weights are parameters.

        The hinges of a spline with free knots are not a layer, since their knots only shift the
        data. Nor are saturation curves, since each has its own column of data and so they cannot be
        swapped.
        """
        if not does(variable.owner, *_ACTIVATIONS):
            return False
        parts = list(ancestors([variable], blockers=free))
        if not any(does(x.owner, Dot, ps.Mul, ps.TrueDiv) and varies(x) for x in parts):
            return False
        columns = any(not x.owner and _has_columns(x) for x in parts)
        return not columns or any(does(x.owner, Dot) and varies(x) for x in parts)

    found = ancestors([*model.observed_RVs, *model.potentials])
    for node in (variable.owner for variable in found if variable.owner):
        if does(node, Dot) and all(map(varies, node.inputs)):
            factors = list(map(_origin, node.inputs))
            if any(map(is_layer, factors)):
                return "network"
            if free.issuperset(factors):
                return "factor model"
        if does(node, MixtureRV):
            _, _, *components = node.inputs  # after the generator and the weights
            # Components of different families, as in a zero-inflated count, cannot be swapped.
            families = [type(part.owner.op) for part in components if varies(part)]
            if len(set(families)) < len(families) or len(components) == len(families) == 1:
                return "mixture"
    return None


def _has_columns(variable: Tensor) -> bool:
    return getattr(variable, "ndim", 0) == 2 and not variable.broadcastable[1]


def _origin(variable: Tensor) -> Tensor:
    """The variable as it was before any transposition or annotation of its shape."""
    while does(variable.owner, DimShuffle, SpecifyShape):
        variable = variable.owner.inputs[0]
    return variable
