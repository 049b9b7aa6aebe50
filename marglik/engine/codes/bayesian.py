"""The code that a prior makes: each observation is sent with the posterior predictive so far."""

from __future__ import annotations

import math

import numpy as np

from marglik.engine.budget import Budget
from marglik.engine.ladder import integrate
from marglik.engine.prior_mass import normalise
from marglik.engine.rates import Counts
from marglik.engine.ridge import Ridge
from marglik.engine.urn import Urn
from marglik.errors import EvidenceError, quoted
from marglik.target import Target
from marglik.target.closed_form import CodeLength


def prequential(fit: Urn | Ridge | Counts) -> CodeLength:
    """−Σ log p(yᵢ | y₁…yᵢ₋₁), which is −log Z in any order (Dawid 1984).

    It splits as the bits-back code does (Hinton and van Camp 1993): the data cost minus the
    posterior mean log likelihood, and the parameters KL(posterior ‖ prior).
    """
    costs = -fit.sequential()
    return CodeLength(costs.sum(), -fit.mean_log_likelihood, pointwise=costs)


def by_evidence(target: Target, rng: np.random.Generator, budget: Budget) -> CodeLength:
    """`prequential` for any model with proper priors, from an estimate of its evidence."""
    if improper := target.compiled.audit.improper:
        raise EvidenceError(
            f"The prior of {quoted(improper)} is improper, so it gives no code; make it proper, "
            "or use code='fia' with a region."
        )
    mass = normalise(target, (), rng, budget)
    target.log_prior_mass = mass.log_mass
    evidence = integrate(target, rng, budget)
    note = f"The length is minus the log evidence, as estimated by auto ({evidence.route})."
    return CodeLength(
        -evidence.value,
        -target.log_densities(evidence.draws)[1].mean(),
        se=math.hypot(evidence.se or 0, mass.se) or None,
        checks=(*evidence.checks, *mass.checks),
        notes=(note, *evidence.notes, *mass.notes),
    )
