"""Finding the distributions that a variable is made of, and what kind of values they give."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pymc as pm
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import DiracDeltaRV, PartialObservedRV, SymbolicRandomVariable
from pymc.distributions.mixture import MixtureRV
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.abstract import MeasurableOp
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor import scalar as ps
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable

from marglik.frontend.copies import view_of
from marglik.frontend.graph.ops import Tensor, does, is_random
from marglik.frontend.pymc_private import HurdleRV

# The packages whose distributions count as PyMC's own.
_LIBRARIES = "pymc.", "pytensor."
# The Ops that stand for a distribution.
_RANDOM = RandomVariable, SymbolicRandomVariable, MinibatchRandomVariable, MeasurableOp
# The distributions whose support is that of their parts, or a subset of it.
_SAME_SUPPORT = TruncatedRV, MixtureRV, HurdleRV, PartialObservedRV
# The distributions that give a positive probability to single values.
_POINT_MASSES = CensoredRV, HurdleRV, DiracDeltaRV
# The operations that send a whole interval to one value, and so create a point mass.
_FLATTENING = ps.Clip, ps.Maximum, ps.Minimum, ps.Floor, ps.Ceil, ps.RoundHalfToEven


def parts_of(model: pm.Model, rv: Tensor) -> Iterator[Any]:
    """The node of `rv` and of the distributions inside it, such as a mixture's components."""
    others = set(model.basic_RVs) - {rv}
    pending = [v.owner for v in ancestors([rv], blockers=others) if v.owner and v not in others]
    while pending:
        if not does(node := pending.pop(), *_RANDOM, Scan):
            continue
        if does(node, *_RANDOM):
            yield node
        if does(node, TruncatedRV):
            yield base_of(node).owner
        if does(node, CustomSymbolicDistRV, Scan):
            pending += [v.owner for v in ancestors(node.op.inner_outputs) if v.owner]


def base_of(node: Any) -> Tensor:
    """The distribution that a Truncated or Censored node limits. Its last inputs are the limits."""
    if does(node, CensoredRV):
        return node.inputs[0]
    return node.op.base_rv_op.make_node(*node.inputs[:-2]).default_output()


def is_discrete(model: pm.Model, rv: Tensor) -> bool:
    """Whether a variable takes whole numbers only. PyMC types some truncated counts as floats."""
    if not rv.dtype.startswith("float"):
        return True
    leaves = [node for node in parts_of(model, rv) if not does(node, *_SAME_SUPPORT)]
    dtypes = [getattr(output, "dtype", "") for node in leaves for output in node.outputs]
    return bool(leaves) and not any(dtype.startswith("float") for dtype in dtypes)


def has_point_masses(model: pm.Model, rv: Tensor) -> bool:
    """Whether a variable that is not discrete gives some single values a probability."""
    if is_discrete(model, rv):
        return False
    if any(does(part, *_POINT_MASSES) for part in parts_of(model, rv)):
        return True
    # A CustomDist's dist, or a labelled Censored, may clip or round a random quantity.
    inner = rv.owner.op.inner_outputs if does(rv.owner, CustomSymbolicDistRV) else ()
    return any(does(v.owner, *_FLATTENING) and is_random(v) for v in [rv, *ancestors(inner)])


def atoms_of(node: Any) -> list[Tensor]:
    """The values of a Mixture's DiracDelta components."""
    components = node.inputs[2:] if does(node, MixtureRV) else ()  # after generator and weights
    return [part.owner.inputs[-1] for part in components if does(part.owner, DiracDeltaRV)]


def is_handwritten(node: Any) -> bool:
    """Whether the user wrote a distribution's log density, and PyMC did not derive it."""
    if does(node, CustomSymbolicDistRV):
        return not node.op.inline_logprob
    return does(node, CustomDistRV)


def is_pymcs_own(node: Any) -> bool:
    """Whether a node is one of PyMC's distributions, and not a user's or another package's."""
    if not does(node, RandomVariable, SymbolicRandomVariable):
        return False
    is_installed = type(getattr(node.op, "core_op", node.op)).__module__.startswith(_LIBRARIES)
    return is_installed and not does(node, CustomDistRV, CustomSymbolicDistRV)


def is_approximate(node: Any) -> bool:
    """Whether pymc-extras integrated a variable out of this density by Laplace's method."""
    return type(node.op).__name__ == "MarginalLaplaceRV"  # that package need not be installed


def is_markov_chain(node: Any) -> bool:
    """Whether a node is the DiscreteMarkovChain of pymc-extras, which need not be installed."""
    return type(node.op).__name__ == "DiscreteMarkovChainRV"


def unused_missing(model: pm.Model) -> list[Tensor]:
    """The missing values that have point masses and on which nothing depends.

    Their distribution has a total mass of 1, so they can be dropped from the integral.
    """
    return [
        rv
        for rv in model.free_RVs
        if does(rv.owner, PartialObservedRV)
        and not rv.owner.op.ndim_supp
        and has_point_masses(model, rv)
        and _is_unused(model, rv)
    ]


def missing_values(model: pm.Model) -> list[Tensor]:
    """The free variables that PyMC made for the gaps in the data."""
    gaps = {rv.name.removesuffix("_observed") + "_unobserved" for rv in model.observed_RVs}
    return [rv for rv in model.free_RVs if rv.name in gaps]


def unused_missing_of_states(model: pm.Model) -> list[Tensor]:
    """The missing values on which nothing depends, and which read an array of discrete states.

    Their distribution has a total mass of 1, so they can be dropped from the integral. If they were
    kept, they would prevent those states from being summed out.
    """
    missing = missing_values(model)
    states = {rv for rv in model.free_RVs if rv.ndim and is_discrete(model, rv)} - set(missing)
    return [
        rv
        for rv in missing
        if not rv.owner.op.ndim_supp and _is_unused(model, rv) and states & set(ancestors([rv]))
    ]


def _is_unused(model: pm.Model, rv: Tensor) -> bool:
    """Whether no other variable and no Potential depends on `rv`."""
    return rv not in ancestors([v for v in (*model.basic_RVs, *model.potentials) if v is not rv])


def with_plain_counts(model: pm.Model) -> pm.Model:
    """Return a view of the model in which no discrete variable has a transform.

    PyMC gives some counts the transform of a continuous variable. A model with no such count is
    returned as it is.
    """
    transformed = (rv for rv in model.free_RVs if model.rvs_to_transforms[rv] is not None)
    values = {rv: rv.type(rv.name) for rv in transformed if is_discrete(model, rv)}
    if not values:
        return model
    view = view_of(model)  # PyMC's own copy would replace every variable
    view.rvs_to_transforms = {**model.rvs_to_transforms, **dict.fromkeys(values)}
    view.rvs_to_values = {**model.rvs_to_values, **values}
    view.values_to_rvs = {value: rv for rv, value in view.rvs_to_values.items()}
    return view
