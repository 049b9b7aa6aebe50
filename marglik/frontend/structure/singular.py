"""Recognising models whose parameters are not identified, from the form of their graph."""

from __future__ import annotations

import pymc as pm
from pytensor.graph.traversal import ancestors

from marglik.frontend.graph.terms import Tensor
from marglik.frontend.structure.kinks import operation

_ACTIVATIONS = ("Tanh", "Softplus", "Sigmoid", "Maximum", "ScalarMaximum", "Switch")
_PRODUCTS = ("Dot", "Matmul")
_VIEWS = ("DimShuffle", "Squeeze", "ExpandDims", "SpecifyShape")


def singular_form(model: pm.Model) -> str | None:
    """What makes the likelihood singular, as a noun, or None if no known form is seen.

    Swapping or switching off a unit, factor or component then leaves the likelihood as it was,
    and the complexity grows more slowly than (d/2) log n (Watanabe 2009).
    """
    free = set(model.free_RVs)

    def varies(variable: Tensor) -> bool:
        return not free.isdisjoint(ancestors([variable]))

    found = ancestors([*model.observed_RVs, *model.potentials])
    for node in (variable.owner for variable in found if variable.owner):
        if operation(node) in _PRODUCTS and all(map(varies, node.inputs)):
            factors = list(map(_origin, node.inputs))
            if any(operation(factor.owner) in _ACTIVATIONS for factor in factors):
                return "network"
            if free.issuperset(factors):
                return "factor model"
        if operation(node) in ("MixtureRV", "MarginalMixtureRV"):
            _, _, *components = node.inputs  # after the generator and the weights
            # Components of different families, as in a zero-inflated count, cannot be swapped.
            families = [type(part.owner.op) for part in components if varies(part)]
            if len(set(families)) < len(families) or len(components) == len(families) == 1:
                return "mixture"
    return None


def _origin(variable: Tensor) -> Tensor:
    while operation(variable.owner) in _VIEWS:
        variable = variable.owner.inputs[0]
    return variable
