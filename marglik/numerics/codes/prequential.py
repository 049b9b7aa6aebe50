"""The code that a prior makes: each observation is sent with the posterior predictive so far."""

from __future__ import annotations

import math

import numpy as np

from marglik.errors import EvidenceError, quoted
from marglik.estimators._prior_mass import normalise
from marglik.frontend import Target
from marglik.frontend.closed_form import CodeLength
from marglik.numerics.budget import Budget
from marglik.numerics.conjugate.dirichlet_multinomial import Urn
from marglik.numerics.conjugate.gamma_poisson import Counts
from marglik.numerics.conjugate.normal_linear import Ridge
from marglik.routes.smc_bridge import integrate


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
