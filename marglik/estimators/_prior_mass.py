"""The mass of the prior, by which the evidence must be divided."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from marglik.errors import EvidenceError, quoted
from marglik.frontend import Target
from marglik.frontend.structure.audit import refuse_unknown
from marglik.numerics.budget import Budget
from marglik.numerics.diagnostics.floating_point import without_decay
from marglik.numerics.optimize.survey import N_POINTS, draw_forward, survey
from marglik.results import Check
from marglik.routes.smc_bridge import integrate


@dataclass(frozen=True)
class Normalisation:
    """The log of the prior's mass, with its standard error and what to tell the user."""

    log_mass: float = 0.0
    se: float = 0.0
    checks: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()


@np.errstate(all="ignore")
def normalise(
    target: Target, allow_improper: tuple[str, ...], rng: np.random.Generator, budget: Budget
) -> Normalisation:
    """Integrate the part of the prior that is not known to have mass 1."""
    model, audit = target.model, target.compiled.audit
    refuse_unknown("allow_improper", allow_improper, model.free_RVs)
    _refuse_improper([name for name in audit.improper if name not in allow_improper])
    notes = []
    if allow_improper:
        notes.append(
            f"The prior of {quoted(allow_improper)} is not normalised, so the value means "
            "something only against models with the same improper prior."
        )

    suspects = {
        name: variables
        for name, variables in (audit.suspects | _with_invalid_draws(target, rng)).items()
        if name not in allow_improper
        and not (name in target.prior_potentials and set(variables) & set(allow_improper))
    }
    if not suspects:
        return Normalisation(notes=tuple(notes))
    block = sorted(set(suspects).union(*suspects.values()))
    if parents := [name for name in allow_improper if name in block]:
        raise EvidenceError(
            f"The prior of {quoted(suspects)} has to be normalised, but depends on the improper "
            f"prior of {quoted(parents)}; give that a proper prior, or list both in allow_improper."
        )

    prior = target.prior_of(block)
    _refuse_improper(without_decay(prior, survey(prior, rng).starts(rng)[-1]))
    mass = integrate(prior, rng, budget.share(0.5).with_target(budget.target_se / 2))
    failed = [check.name for check in mass.checks if not check.passed]
    advice = (
        f"The log mass of the prior of {quoted(suspects)} was subtracted. If this check failed "
        f"({', '.join(failed) or 'it did not'}), that prior may be improper; use a standard one."
    )
    notes.append(
        f"PyMC's prior of {quoted(suspects)} has log mass {mass.value:+.3f}, which was subtracted."
    )
    if tilted := [name for name, above in suspects.items() if name in above and len(above) > 1]:
        notes.append(
            f"The constant that {quoted(tilted)} lacks may depend on a parent. The evidence is "
            "that of the model that MCMC samples, in which the parent's prior is tilted by it."
        )
    check = Check("log prior mass", mass.value, np.nan, not failed, advice)
    return Normalisation(mass.value, mass.se or 0.0, (check,), tuple(notes))


def _refuse_improper(names: list[str]) -> None:
    if names:
        raise EvidenceError(
            f"The prior of {quoted(names)} is improper, so the evidence is undefined; give it a "
            "proper prior, or list it in allow_improper if every model compared shares it."
        )


def _with_invalid_draws(target: Target, rng: np.random.Generator) -> dict[str, tuple[str, ...]]:
    """Variables whose parents can put a parameter out of range, where the prior loses mass."""
    audit = target.compiled.audit
    children = {
        name: variables
        for name, variables in audit.lineage.items()
        if len(variables) > 1
        and set(variables).isdisjoint([*audit.improper, *audit.suspects, *audit.imputed])
    }
    if not children:
        return {}
    draws = draw_forward(target, int(np.clip(2**20 // max(target.dim, 1), 16, N_POINTS)), rng)
    failed = np.isnan(draws.points[draws.invalid]).any(axis=0)
    blocks = target.compiled.graph.blocks
    return {b.name: children[b.name] for b in blocks if b.name in children and failed[b.span].any()}
