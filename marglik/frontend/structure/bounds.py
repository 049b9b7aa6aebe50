"""Finding the bounds on latent values that may be data, and not part of the prior.

A transform that cuts off part of a distribution's support is a bound, and so is a Potential that is
only ever 0 or -inf. As part of the prior, a bound is normalised away. But censored data are often
written in the same way, as latent values beyond the limit of detection. The probability of the
bound is then part of the likelihood, and must stay in the evidence.
"""

from __future__ import annotations

import pymc as pm
from pymc.logprob.transforms import IntervalTransform
from pytensor.graph.traversal import ancestors

from marglik.frontend.graph.ops import Tensor
from marglik.frontend.structure.audit import keeps_support
from marglik.frontend.structure.constraints import constraints


def bounded_variables(model: pm.Model) -> list[Tensor]:
    """The free variables whose transform may cut off part of their support."""
    transformed = (rv for rv in model.free_RVs if model.rvs_to_transforms[rv] is not None)
    return [rv for rv in transformed if not keeps_support(model, rv)]


def possible_data(model: pm.Model) -> list[str]:
    """The bounds on variables that look like censored values, by a variable's or Potential's name.

    A variable looks so if the data do not depend on it, for its bound then has no other purpose.
    It also looks so if an observed variable holds its uncensored counterparts.
    """
    limiting = constraints(model)
    data = [*model.observed_RVs, *(p for p in model.potentials if p.name not in limiting)]
    explaining = set(ancestors(data))

    def looks_censored(rv: Tensor) -> bool:
        return rv not in explaining or any(_is_twin(model, rv, y) for y in model.observed_RVs)

    found = [rv.name for rv in bounded_variables(model) if looks_censored(rv)]
    return found + [n for n in limiting if any(map(looks_censored, _parents(model, model[n])))]


def _is_twin(model: pm.Model, rv: Tensor, observed: Tensor) -> bool:
    """Whether an observed variable has the distribution of `rv`, and a parent in common with it.

    One that depends on `rv` is usually no twin: think of an effect whose prior scales with the
    noise. But a censored series does depend on its own hidden values, which an Interval bounds.
    """
    if type(rv.owner.op) is not type(observed.owner.op):
        return False
    if _parents(model, rv).isdisjoint(_parents(model, observed)):
        return False
    transform = model.rvs_to_transforms[rv]
    steps = getattr(transform, "transform_list", [transform])
    has_interval = any(isinstance(step, IntervalTransform) for step in steps)
    is_cut = has_interval and not keeps_support(model, rv)
    return is_cut or rv not in ancestors([observed])


def _parents(model: pm.Model, variable: Tensor) -> set[Tensor]:
    """The free variables that a variable or a Potential reads directly."""
    others = [rv for rv in model.basic_RVs if rv is not variable]
    return set(ancestors([variable], blockers=others)) & set(model.free_RVs) - {variable}
