"""Integrating out the latent variables, for each draw of the few global parameters.

The route finds the modes of the global parameters under Laplace's approximation, chooses an
unbiased rule for the inner integral, and then samples the global parameters by importance. It
appears twice in the list of routes: `ROUTE` comes before importance sampling for a model with many
parameters or several sets of effects, and `FOR_FEW` comes after it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from marglik.compat import Array
from marglik.errors import quoted
from marglik.numerics.budget import Budget
from marglik.numerics.integral import N_DRAWS, Integral
from marglik.numerics.latent import inner
from marglik.numerics.latent.candidates import has_many_latents, may_have_effects
from marglik.numerics.latent.collapsed import Collapsed
from marglik.numerics.latent.curvature import Dense
from marglik.numerics.latent.laplace import Conditional
from marglik.numerics.latent.layout import Layout
from marglik.numerics.latent.nesting import Nesting
from marglik.numerics.latent.quadrature import Quadrature
from marglik.numerics.optimize.scales import WIDE
from marglik.numerics.problem import Problem
from marglik.numerics.sampling import reduced
from marglik.results import Check
from marglik.routes.other_peaks import with_ripples
from marglik.routes.route import Route

# The most coefficients of a regression that importance sampling takes first. With more, their
# slight skews defeat it.
WIDEST = 500
# The posterior draws of θ at which the inner integral is checked, in addition to the mode.
N_CHECKED = 2
# The standard error that is enough for a result whose inner rule has already failed a check.
FLAGGED_SE = 0.2
# The fraction of the time that this route may use. The rest is for the last checks and the draws,
# or for another route.
TIME_SHARE = 0.8
# The fraction of that time that the search for the modes of θ may use.
SEARCH_SHARE = 0.6
NO_MODE = Check.at_least(
    "modes of the global parameters",
    0,
    1,
    "No smooth maximum was found for the global parameters (all but the latent variables, such as "
    "random effects). Either their posterior has a ridge or a funnel, or time ran out; raise "
    "max_seconds.",
)


def integrate(problem: Problem) -> Integral | Check:
    """Return the integral, or a failed check if the route has to give up.

    It gives up if the model has no latent structure, or if its global parameters have no smooth
    maximum.
    """
    if problem.layout is None:
        return Check.at_least(
            "latent structures",
            0,
            1,
            "The model has no group effects, time series or spatial field to integrate out.",
        )
    layout, rng, budget = problem.layout, problem.rng, problem.budget.share(TIME_SHARE)
    if isinstance(result := with_layout(layout, rng, budget), Check):
        return result
    marginal = Collapsed(layout, rng)
    result, starts = with_ripples(problem, result, marginal, layout)
    if result.reliable or not starts:
        return result
    again = with_layout(layout, rng, budget, starts=starts)
    return result if isinstance(again, Check) else with_ripples(problem, again, marginal, layout)[0]


def with_layout(
    layout: Layout,
    rng: np.random.Generator,
    budget: Budget,
    levels: Sequence[float] = (WIDE,),
    starts: Sequence[Array] = (),
) -> Integral | Check:
    """Return the integral for given latents. `Nesting.of` explains the `levels` and `starts`."""
    if not layout.quadratic:
        # Only annealing follows the gradient. It is used where there are no groups to integrate.
        anneals = not (layout.groups and not layout.groups.border.any())
        theta, u = layout.point[~layout.is_latent], layout.point[layout.is_latent]
        layout.terms.compile_ahead(theta, u, with_gradients=anneals)
    if nesting := Nesting.of(layout, rng, budget.share(SEARCH_SHARE), levels=levels, starts=starts):
        return sample(nesting, rng, budget)
    return NO_MODE


def sample(nesting: Nesting, rng: np.random.Generator, budget: Budget) -> Integral:
    """Sample the global parameters by importance, with an unbiased inner integral for each."""
    rule = inner.choose(nesting.layout, nesting.at_mode, rng, budget.share(0.3))
    result, conditionals = _with_rule(nesting, rule, rng, budget)
    if isinstance(rule, Quadrature) and not result.reliable and not budget.expired:
        # The nodes were chosen at the mode, and the groups may have longer tails elsewhere.
        finer = inner.with_enough_nodes(rule, conditionals, rng, budget)
        if finer.n_nodes > rule.n_nodes:
            result, _ = _with_rule(nesting, rule := finer, rng, budget)

    names = quoted(block.name for block in rule.layout.latent)
    notes = [f"The entries of {names} were integrated out {rule.description}."]
    if fold := nesting.outline.fold:
        notes.append(
            f"The posterior has {fold.size:,} mirror images (copies of a mode that a symmetry of "
            "the model creates), which were all counted."
        )
    if len(result.draws) < N_DRAWS:
        notes.append(f"To save memory, idata has only {len(result.draws):,} draws.")
    return result.checked(*nesting.outline.checks, notes=notes)


def _with_rule(
    nesting: Nesting, rule: inner.Rule, rng: np.random.Generator, budget: Budget
) -> tuple[Integral, list[Conditional]]:
    """Return the integral with its inner rule's checks, and the Gaussians that were checked."""
    with budget.checking():
        checks = inner.checks_at_mode(rule, nesting.at_mode, rng)
    density = nesting.with_rule(rule)
    if not all(check.passed for check in checks):  # it will be flagged, so others need the time
        budget = budget.with_target(max(budget.target_se, FLAGGED_SE))
    result = reduced.integrate(density, nesting.outline, rng, budget)
    with budget.checking():
        drawn = map(density.conditional, result.draws[:N_CHECKED, ~rule.layout.is_latent])
        conditionals = [nesting.at_mode, *(at for at in drawn if isinstance(at, Conditional))]
        checks += inner.checks_at_draws(rule, conditionals, result.se or 0, rng)
    return result.checked(*checks), conditionals


def _is_wide_regression(problem: Problem) -> bool:
    """Whether the latents are only many coefficients, whose Hessian at every θ would be wasted.

    A latent Gaussian process is dense too, but each of its joint draws also costs a factorisation.
    """
    layout, density = problem.layout, problem.given
    dense = layout is not None and isinstance(layout.expand, Dense) and not layout.quadratic
    return dense and density.dim <= WIDEST and density.cost < density.dim**2 / 2


def _first(problem: Problem) -> Integral | Check | None:
    """Run the route before importance sampling, except on a wide regression."""
    return None if _is_wide_regression(problem) else integrate(problem)


def _after_importance(problem: Problem) -> Integral | Check | None:
    """Run the route after importance sampling has failed, or return None to pass it over.

    A small regression is left to tempering, which is quicker, unless a funnel spoilt the search for
    modes.
    """
    if has_many_latents(problem.given.structure):  # It has run, except on a wide regression.
        wanted = _is_wide_regression(problem)
    else:
        wanted = not (problem.search.check.passed and _is_wide_regression(problem))
    return integrate(problem) if wanted else None


ROUTE = Route("collapsed", _first, has_many_latents, joint=False, is_unbiased=True)
FOR_FEW = ROUTE._replace(
    integrate=_after_importance, applies=lambda s: s.dim <= WIDEST and may_have_effects(s)
)
