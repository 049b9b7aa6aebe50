"""Finding the bounds on latent values that may be data, and not part of the prior.

A transform that cuts off part of a distribution's support is a bound, and so is a Potential that is
only ever 0 or -inf. As part of the prior, a bound is normalised away. But censored data are often
written in the same way, as latent values beyond the limit of detection. The probability of the
bound is then part of the likelihood, and must stay in the evidence.
"""

from __future__ import annotations

import numpy as np
import pymc as pm
from pymc.distributions.transforms import Ordered
from pymc.logprob.transforms import IntervalTransform
from pytensor import scalar as ps
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Join
from pytensor.tensor.random.op import RandomVariable

from marglik.compat import Array
from marglik.frontend.graph.dims import lowered
from marglik.frontend.graph.numpy_mode import MODE, without_compiler
from marglik.frontend.graph.ops import Tensor, does, is_random, steps_of
from marglik.frontend.structure.audit import keeps_support
from marglik.frontend.structure.constraints import constraints

# The position of the location among a family's parameters, by the name of the family's Op.
_LOCATIONS = {
    **dict.fromkeys(("normal", "lognormal", "cauchy", "laplace", "logistic", "gumbel"), 0),
    **dict.fromkeys(("skewnormal", "truncated_normal", "moyal", "multivariate_normal"), 0),
    "t": 1,
}


def bounded_variables(model: pm.Model) -> list[Tensor]:
    """The free variables whose transform may cut off part of their support."""
    transformed = (rv for rv in model.free_RVs if model.rvs_to_transforms[rv] is not None)
    return [rv for rv in transformed if not keeps_support(model, rv)]


def possible_data(model: pm.Model) -> list[str]:
    """Return the names of the bounded variables and Potentials that may stand for censored data.

    A variable looks censored if the data do not depend on it, since its bound then has no other
    purpose. It also looks censored if an observed variable holds its uncensored counterparts, or if
    it is joined with data into one array, as the censored entries of a predictor are.
    """
    limiting = constraints(model)
    data = [*model.observed_RVs, *(p for p in model.potentials if p.name not in limiting)]
    upstream_of_data = set(ancestors(data))
    joined = _joined_with_data(model, upstream_of_data)

    def looks_censored(rv: Tensor) -> bool:
        if rv not in upstream_of_data:
            # An ordering of values without parents is an exception: it would inform no parameter.
            return bool(_parents(model, rv)) or not _is_ordered(model, rv)
        if rv in joined:
            return True
        return any(_is_twin(model, rv, y) for y in model.observed_RVs)

    found = [rv.name for rv in bounded_variables(model) if looks_censored(rv)]
    return found + [n for n in limiting if any(map(looks_censored, _parents(model, model[n])))]


def _is_twin(model: pm.Model, rv: Tensor, observed: Tensor) -> bool:
    """Whether an observed variable seems to be drawn from the same population as `rv`.

    A common location is a sign of that, even across families such as the Normal and the LogNormal.
    A common scale is a weaker sign, since an effect's prior often scales with the noise.

    An observed variable that depends on `rv` is usually from another population. The exception is a
    censored series, which depends on its own hidden values, bounded by an Interval transform.
    """
    is_same_family = type(rv.owner.op) is type(observed.owner.op)
    rv_location, observed_location = (
        _location_parents(model, rv),
        _location_parents(model, observed),
    )
    steps = steps_of(model.rvs_to_transforms[rv])
    if rv in ancestors([observed]):
        has_interval = any(isinstance(step, IntervalTransform) for step in steps)
        is_cut = has_interval and not keeps_support(model, rv)
        return is_same_family and is_cut and bool(rv_location & observed_location)
    if not is_same_family:
        return bool(rv_location & observed_location) and not _is_ordered(model, rv)
    if parents := _parents(model, observed):
        return bool(parents & _parents(model, rv)) and bool(rv_location) == bool(observed_location)
    return not _parents(model, rv) and _have_equal_parameters(rv, observed)


def _is_ordered(model: pm.Model, rv: Tensor) -> bool:
    return any(isinstance(step, Ordered) for step in steps_of(model.rvs_to_transforms[rv]))


def _location_parents(model: pm.Model, rv: Tensor) -> set[Tensor]:
    """The parents of a variable's location, or all its parents if its family has no location."""
    op = rv.owner.op
    if not (isinstance(op, RandomVariable) and op.name in _LOCATIONS):
        return _parents(model, rv)
    return _read_by(model, op.dist_params(rv.owner)[_LOCATIONS[op.name]]) & set(model.free_RVs)


def _have_equal_parameters(first: Tensor, second: Tensor) -> bool:
    """Whether two variables of one family have the same fixed parameters."""
    if not isinstance(first.owner.op, RandomVariable):
        return False
    pairs = zip(*(rv.owner.op.dist_params(rv.owner) for rv in (first, second)), strict=True)
    return all(
        not (is_random(a) or is_random(b)) and np.array_equal(_distinct(a), _distinct(b))
        for a, b in pairs
    )


def _joined_with_data(model: pm.Model, graph: set[Tensor]) -> set[Tensor]:
    """The free variables that fill the gaps of an array whose other entries are data."""
    found: set[Tensor] = set()
    for node in (v.owner for v in graph if v.owner):
        if does(node, Join):
            parts = node.inputs
        elif hasattr(node.op, "set_instead_of_inc"):  # set_subtensor and inc_subtensor
            parts = node.inputs[:2]
        elif does(node, ps.Switch) and _read_by(model, node.inputs[0]).isdisjoint(model.free_RVs):
            parts = node.inputs[1:]
        else:
            continue
        read = [_read_by(model, part) for part in parts]
        latent = [x & set(model.free_RVs) for x in read]
        alone = set().union(*(x for x in latent if len(x) == 1))
        if alone and any(
            not free and (variables or _looks_measured(part))
            for part, variables, free in zip(parts, read, latent, strict=True)
        ):
            found |= alone
    return found


def _looks_measured(constant: Tensor) -> bool:
    """Whether constants vary as data do, unlike a reference level's 0 or a cutpoint's -inf."""
    if is_random(constant):
        return False
    values = _distinct(constant)
    values = values[np.isfinite(values)]
    return len(values) > 1 and not np.isin(values, (-1, 0, 1)).all()


@without_compiler()
def _distinct(constant: Tensor) -> Array:
    return np.unique(lowered([constant])[0].eval(mode=MODE))


def _parents(model: pm.Model, variable: Tensor) -> set[Tensor]:
    """The free variables that a variable or a Potential reads directly."""
    read = (_read_by(model, x) for x in getattr(variable.owner, "inputs", ()))
    return set().union(*read) & set(model.free_RVs)


def _read_by(model: pm.Model, expression: Tensor) -> set[Tensor]:
    """The model's variables, free or observed, that an expression is or reads directly."""
    return set(ancestors([expression], blockers=model.basic_RVs)) & set(model.basic_RVs)
