"""The mass of the prior, by which the evidence must be divided."""

from __future__ import annotations

import numpy as np

from marglik import inputs
from marglik.errors import EvidenceError, quoted
from marglik.frontend import Target
from marglik.frontend.restriction import is_restriction
from marglik.frontend.structure.bounds import possible_data
from marglik.frontend.structure.constraints import UNDERFLOW
from marglik.numerics.budget import Budget
from marglik.numerics.density import affordable
from marglik.numerics.diagnostics.floating_point import without_decay
from marglik.numerics.integral import Integral
from marglik.numerics.optimize.survey import N_POINTS, is_extreme, survey
from marglik.results import Check
from marglik.routes import ROUTES, integrate, prior_draws

# A bound that so many prior draws all obey is unlikely to change the evidence by 0.003 nats.
N_BOUND_DRAWS = 1024
# The entries above which a variable may be a chain that takes seconds to draw step by step.
LONG = 30
NO_MASS = (
    "The restriction holds nowhere that the prior reaches; check the condition, and for a single "
    "value use pm.do."
)


@np.errstate(all="ignore")
def normalise(
    target: Target, allow_improper: tuple[str, ...], rng: np.random.Generator, budget: Budget
) -> Integral:
    """Integrate the part of the prior that is not known to have mass 1."""
    structure = target.structure
    inputs.known("allow_improper", allow_improper, (rv.name for rv in target.model.free_RVs))
    _refuse_improper([name for name in structure.improper if name not in allow_improper])
    restrictions = list(filter(is_restriction, target.prior_potentials))
    read = {name for restriction in restrictions for name in structure.lineage[restriction]}
    if endless := [name for name in allow_improper if name in read]:
        raise EvidenceError(
            f"The restriction depends on the improper prior of {quoted(endless)}, so it has no "
            "prior probability; restrict only variables with proper priors, such as an effect size."
        )
    notes = []
    if allow_improper:
        notes.append(
            f"An improper prior was used for {quoted(allow_improper)}, so the value can be "
            "compared only with those of models that have the same improper prior."
        )

    _refuse_undecided_bounds(target, allow_improper, rng)
    censored = target.roles.censored(target.model)
    suspects = {
        name: structure.lineage[name]
        for name in (*structure.suspects, *structure.constraints, *_with_invalid_draws(target, rng))
        if name not in (*allow_improper, *censored)
        and not (
            name in target.prior_potentials and set(structure.lineage[name]) & set(allow_improper)
        )
    }
    if not suspects:
        return Integral(0.0, notes=tuple(notes))
    block = sorted(set(suspects).union(*suspects.values()))
    if parents := [name for name in allow_improper if name in block]:
        raise EvidenceError(
            f"The prior of {quoted(suspects)} has to be normalised, but depends on the improper "
            f"prior of {quoted(parents)}; give that a proper prior, or list both in allow_improper."
        )
    if parents := [name for name in censored if name in block]:
        raise EvidenceError(
            f"The prior of {quoted(suspects)} has to be normalised, but depends on "
            f"{quoted(parents)}, whose bound is data; write that prior with a distribution that "
            "PyMC normalises, such as pm.Truncated."
        )

    prior = target.prior_of(block)
    try:
        start = survey(prior, rng).starts(rng)[-1]
    except EvidenceError as error:
        raise EvidenceError(NO_MASS if restrictions else error) from error
    _refuse_improper(without_decay(prior, start))
    share = budget.share(0.5).with_target(budget.target_se / 2)
    routes = [prior_draws.ROUTE, *(route for route in ROUTES if not route.brackets)]
    mass = integrate(prior, rng, share, routes)
    failed = [check.name for check in mass.failures]
    advice = (
        f"The prior of {quoted(suspects)} had to be normalised, so the log of its integral was "
        f"subtracted. If that integral failed a check (failed: {', '.join(failed) or 'none'}), the "
        "prior may be improper; use a standard distribution."
    )
    whose = f"With {quoted(suspects)}, PyMC's"
    whose = "Within the restriction, the" if list(suspects) == restrictions else whose
    notes.append(
        f"{whose} prior has log mass {mass.value:+.3f}, which was subtracted from the log evidence "
        "to normalise the prior."
    )
    if tilted := [name for name, above in suspects.items() if name in above and len(above) > 1]:
        notes.append(
            f"The constant that {quoted(tilted)} lacks may depend on a parent. The evidence is "
            "that of the model that MCMC samples, in which the parent's prior is multiplied by "
            f"the mass that the density of {quoted(tilted)} has at each of the parent's values."
        )
    check = Check("log prior mass", mass.value, np.nan, not failed, advice)
    return Integral(mass.value, mass.se).checked(check, notes=notes)


def _refuse_improper(names: list[str]) -> None:
    if names:
        raise EvidenceError(
            f"The prior of {quoted(names)} is improper, so the evidence is undefined; give it a "
            "proper prior, or list it in allow_improper if every model compared shares it."
        )


def _refuse_undecided_bounds(
    target: Target, allow_improper: tuple[str, ...], rng: np.random.Generator
) -> None:
    """Refuse a bound that could be data or prior, unless it holds anyway or the user has chosen."""
    structure, density = target.structure, target.density
    if not (structure.suspects or structure.constraints):
        return
    decided = {*target.roles.prior, *target.likelihood_terms, *allow_improper}
    undecided = [n for n in possible_data(target.model) if not (n in decided or is_restriction(n))]
    if not undecided:
        return
    # A draw beyond a transform's bound has no coordinates, and so its term is NaN.
    points = density.draw_prior(affordable(density, N_BOUND_DRAWS, 16), rng).points
    terms = density.terms(points)
    if broken := [name for name in undecided if not np.all(terms[name] > UNDERFLOW)]:
        raise EvidenceError(
            f"The bound {quoted(broken)} could be data, such as the limit of censored values, or "
            "part of the prior, and the two readings have different evidences. If it is data, pass "
            f"likelihood_potentials={broken}. If it is prior, pass prior_potentials={broken}."
        )


def _with_invalid_draws(target: Target, rng: np.random.Generator) -> list[str]:
    """Variables whose parents can put a parameter out of range, where the prior loses mass.

    Missing values are left out: what they lose is likelihood, as for the rows that were observed.
    """
    if target.reducer:  # Its variances are positive at every draw, so nothing need be compiled.
        return []
    density, lineage = target.density, target.structure.lineage
    undrawable = set(target.structure.undrawable)
    children = [
        block
        for block in target.structure.blocks
        if len(lineage[block.name]) > 1
        and undrawable.isdisjoint(lineage[block.name])
        and not block.missing
    ]
    summed = [
        name
        for name in target.structure.summed_out
        if len(lineage[name]) > 1 and undrawable.isdisjoint(lineage[name])
    ]
    if not children and not summed:
        return []
    # A long chain is slow to draw. If nothing hangs on it, its density tells as much.
    parents = {name for block in children for name in lineage[block.name] if name != block.name}
    parents |= {name for child in summed for name in lineage[child]}
    held = [block for block in children if block.size > LONG and block.name not in parents]
    most = affordable(density, N_POINTS, 16)  # asked first, so that XLA compiles during the draws
    draws = density.draw_prior(int(np.clip(2**20 // max(density.dim, 1), 16, N_POINTS)), rng, held)
    points = draws.points[~is_extreme(density, draws)]
    failed = np.isnan(points).any(axis=0)
    invalid = [block.name for block in children if failed[block.span].any()]
    # Some distributions give draws whatever their parameters, and only their density objects.
    drawn = points[~np.isnan(points).any(axis=1)][:most]
    if len(drawn) and not undrawable:
        forbidden = drawn[~np.isfinite(density.log_densities(drawn)[0])]
        terms = density.terms(forbidden[:64]) if len(forbidden) else {}
        invalid += [b.name for b in children if not np.isfinite(terms.get(b.name, 0)).all()]
    return invalid + [x for x in target.compiled.states.out_of_range(drawn) if x in summed]
