"""Drawing data sets from a model, and giving them to another without compiling it again."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor
from numpy.typing import ArrayLike
from pytensor import scalar as ps
from pytensor.compile import SharedVariable

from marglik import routes
from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend import Target, closed_form
from marglik.frontend.copies import transformed, view_of
from marglik.frontend.graph.ops import Tensor, does, names, reads_values, shared_inputs
from marglik.frontend.graph.prior_draws import PriorSampler
from marglik.frontend.reference_priors import typical_values
from marglik.numerics.budget import Budget
from marglik.numerics.precision import double_precision

# The time in which a prior that PyMC cannot draw from has to be sampled.
PRIOR_SECONDS = 120


@double_precision()
def draw_datasets(
    truth: Target, values: Mapping[str, Array], n: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Draws of each observed variable along a first axis. A draw that overflows is NaN.

    The parameters come from their prior, except the improper ones, which take their `values`.
    """
    refuse_unless_rows(truth)
    model, improper = truth.model, truth.structure.improper
    known: dict[str, ArrayLike] = {**typical_values(model), **values}
    if lacking := [name for name in improper if name not in known]:
        raise EvidenceError(
            f"The prior of {quoted(lacking)} is improper, so data cannot be drawn from it; pass "
            f"typical values, as in values={dict.fromkeys(lacking, 0.0)}."
        )
    shapes = {**truth.compiled.graph.shapes, **{x: y.shape for x, y in truth.observed.items()}}
    fixed = {name: np.broadcast_to(known[name], shapes[name]) for name in improper}
    given = {name: np.broadcast_to(value, (n, *value.shape)) for name, value in fixed.items()}
    if truth.structure.suspects or truth.structure.constraints:
        given |= _from_reshaped_prior(truth, fixed, n, rng)
    variables = [x for x in model.named_vars.values() if x in model.basic_RVs]
    draws = PriorSampler(variables, {}, shapes)(n, rng, given=given)
    if any(np.isnan(draws[name]).all() for name in truth.observed):
        raise EvidenceError(
            "PyMC cannot draw this model's data; give a CustomDist its `dist` or `random`, and "
            "check that the priors give parameters in range."
        )
    return {name: draws[name] for name in truth.observed}


def refuse_unless_rows(target: Target) -> None:
    """Refuse a model whose data are not simply the values of its observed variables."""
    model = target.model
    if target.likelihood_terms:
        raise EvidenceError(
            f"{quoted(target.likelihood_terms)} counts as data, and can be neither drawn nor "
            "replaced; write it as an observed variable, such as pm.Censored."
        )
    if target.structure.imputed:
        raise EvidenceError("The data have missing values; observe only the rows that you have.")
    for data in shared_inputs([model.rvs_to_values[rv] for rv in model.observed_RVs]):
        if any(reads_values(x, data) for x in (*model.basic_RVs, *model.potentials)):
            raise EvidenceError(
                f"The model reads the observed values {data.name!r} as predictors too, so new data "
                "would not follow it; write a series with pm.AR or pm.GaussianRandomWalk."
            )


def with_replaceable_data(model: pm.Model) -> pm.Model:
    """The model if each observed variable reads a ``pm.Data`` of its own, or else such a copy."""
    holders = [_holder(model, rv) for rv in model.observed_RVs]
    if None not in holders and len(set(holders)) == len(holders):
        return model
    view = closed_form.without(view_of(model))  # A closed form would not see the new data.
    view.rvs_to_values, view.values_to_rvs = dict(model.rvs_to_values), dict(model.values_to_rvs)
    for name, observed in Target(model).observed.items():
        data = pytensor.shared(observed, name=name, shape=model[name].type.shape)
        view.values_to_rvs.pop(model.rvs_to_values[model[name]], None)
        view.rvs_to_values[model[name]], view.values_to_rvs[data] = data, model[name]
    return view


def observe(model: pm.Model, dataset: Mapping[str, Array]) -> None:
    """Give new observed values to a model that `with_replaceable_data` returned."""
    for name, values in dataset.items():
        if not np.isfinite(values).all():
            raise EvidenceError(
                "The data set overflowed, since the truth's prior allows extreme values; narrow it."
            )
        data = _holder(model, model[name])
        assert data is not None
        if not np.array_equal(cast := values.astype(data.dtype), values) and cast.dtype.kind != "f":
            raise EvidenceError(
                f"The data of {name!r} are whole numbers, and this data set's are not; hold "
                "them as floats."
            )
        data.set_value(cast)


def _holder(model: pm.Model, rv: Tensor) -> SharedVariable | None:
    """The shared variable that holds the observed values, if there is one."""
    value = model.rvs_to_values[rv]
    value = value.owner.inputs[0] if does(value.owner, ps.Cast) else value
    return value if isinstance(value, SharedVariable) else None


@np.errstate(all="ignore")
def _from_reshaped_prior(
    truth: Target, fixed: Mapping[str, Array], n: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Draws of a prior that a restriction, a Potential or a transform has changed."""
    if summed := truth.structure.summed_out:
        raise EvidenceError(
            f"Data cannot be drawn from a changed prior with the discrete variable "
            f"{quoted(summed)}; write it as a pm.Mixture."
        )
    prior = Target(transformed(truth.model, lambda x: pm.do(x, dict(fixed))), *truth.roles)
    if prior.structure.undrawable:
        density = prior.with_rows(np.zeros(prior.n_observations)).density
        found = routes.integrate(density, rng, Budget.starting_now(None, PRIOR_SECONDS))
        if not found.reliable:
            raise EvidenceError(
                f"The prior of {quoted(prior.structure.undrawable)} could not be sampled reliably; "
                "write it with distributions that PyMC can draw from."
            )
        points = rng.choice(found.draws, n, replace=n > len(found.draws))
    else:
        points = prior.draw_prior(n, rng)
    drawn = prior.to_named(points)
    return {name: drawn[name] for name in names(prior.model.free_RVs)}
