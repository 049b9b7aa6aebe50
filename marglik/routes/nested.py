"""Integrating out the latent variables, for each draw of the few global parameters."""

from __future__ import annotations

import numpy as np

from marglik.errors import quoted
from marglik.numerics.budget import Budget
from marglik.numerics.integral import N_DRAWS, Integral
from marglik.numerics.latent import inner, outer
from marglik.numerics.latent.curvature import Dense
from marglik.numerics.latent.laplace import Conditional
from marglik.numerics.latent.layout import candidates
from marglik.numerics.latent.nesting import Nesting
from marglik.numerics.problem import Problem
from marglik.numerics.structure import MANY, Structure
from marglik.results import Check
from marglik.routes.route import Route

WIDEST = 500  # coefficients, past which their slight skews defeat importance sampling
N_CHECKED = 2  # draws of θ at which the inner integral is checked, beside the mode
TIME_SHARE = 0.8  # the rest is for the last checks and the draws, or for another route


def integrate(problem: Problem) -> Integral | Check:
    """Give up if the model has no structure, or its global parameters have no smooth maximum."""
    rng, budget = problem.rng, problem.budget.share(TIME_SHARE)
    if problem.layout is None:
        return Check.at_least("latent structures", 0, 1, "It has no groups, chain or field.")
    if nesting := Nesting.of(problem.layout, rng, budget.share(0.6)):
        return sample(nesting, rng, budget)
    advice = "The global parameters have a ridge or a funnel, or time ran out; raise max_seconds."
    return Check.at_least("modes of the global parameters", 0, 1, advice)


def sample(nesting: Nesting, rng: np.random.Generator, budget: Budget) -> Integral:
    """Importance sampling of the global parameters, with an unbiased inner integral for each."""
    rule = inner.choose(nesting.layout, nesting.at_mode, rng, budget.share(0.3))
    checks = [*nesting.outline.checks, *inner.checks_at_mode(rule, nesting.at_mode, rng)]
    density, layout = nesting.with_rule(rule), rule.layout
    result = outer.integrate(density, nesting.outline, rng, budget)

    drawn = map(density.conditional, result.draws[:N_CHECKED, ~layout.is_latent])
    ats = [nesting.at_mode, *(at for at in drawn if isinstance(at, Conditional))]
    names = quoted(block.name for block in layout.latent)
    notes = [f"The entries of {names} were integrated out {rule.description}."]
    if len(result.draws) < N_DRAWS:
        notes.append(f"To save memory, idata has only {len(result.draws):,} draws.")
    checks += inner.checks_at_draws(rule, ats, result.se or 0, rng)
    return result.checked(*checks, notes=notes)


def applies(structure: Structure) -> bool:
    """A singular model's symmetries give it more modes than the search here would find."""
    return bool(candidates(structure)) and structure.singular is None


def _is_wide_regression(problem: Problem) -> bool:
    """Whether the latents are only many coefficients, whose Hessian at every θ would be wasted.

    A latent Gaussian process is dense too, but there each joint draw costs a factorisation as well.
    """
    layout, density = problem.layout, problem.given
    dense = layout is not None and isinstance(layout.expand, Dense) and not layout.quadratic
    return dense and density.dim <= WIDEST and density.cost < density.dim**2 / 2


def _first(problem: Problem) -> Integral | Check | None:
    return None if _is_wide_regression(problem) else integrate(problem)


def _after_importance(problem: Problem) -> Integral | Check | None:
    """Tempering is quicker for a small regression, unless a funnel spoilt the search for modes."""
    if problem.given.dim > MANY:  # any other model of this size was taken first
        wanted = _is_wide_regression(problem)
    else:
        wanted = not (problem.search.check.passed and _is_wide_regression(problem))
    return integrate(problem) if wanted else None


ROUTE = Route("nested", _first, lambda s: s.dim > MANY and applies(s), joint=False)
FOR_FEW = Route("nested", _after_importance, lambda s: s.dim <= WIDEST and applies(s), joint=False)
