"""The Laplace approximation from posterior draws (Lewis and Raftery 1997)."""

from __future__ import annotations

import math

import numpy as np

from marglik.estimators._approximation import accuracy_checks, labelled
from marglik.estimators._from_draws import Posterior
from marglik.frontend import Target
from marglik.numerics.density import Density, log_joint
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.proposals.fitting import whitening
from marglik.numerics.sampling.posterior import N_GROUPS, Draws
from marglik.results import Estimate

# The most draws that are used; more are thinned evenly, since they would make the jackknife slow.
MOST_DRAWS = 2**15
# The share of the budget for the chains. The rest is for the density at the medians.
SAMPLING_SHARE = 0.95


@np.errstate(all="ignore")
def laplace_metropolis(target: Target, posterior: Posterior) -> Estimate:
    """The mass of the Gaussian that has the draws' covariance, and the density at their median."""
    problem = posterior.problem
    draws = posterior.draws(
        lambda draws: _with_error(problem.density, draws)[1], share=SAMPLING_SHARE
    )
    value, se = _with_error(problem.density, draws)
    return Estimate(
        value=value,
        se=se,
        kind="approximation",
        checks=(*draws.checks, *accuracy_checks(problem, value)),
        idata=target.to_idata(draws.integral(value, se, problem.rng).draws[None], "resampled"),
        **labelled(target, "laplace (draws)"),
    )


def _with_error(density: Density, draws: Draws) -> tuple[float, float]:
    """Return the approximation, and its error by the jackknife over groups of chains."""
    chains = draws.points[:, :: -(-draws.log_joint.size // MOST_DRAWS)]
    groups = np.arange(len(chains)) * N_GROUPS // len(chains)
    # No group is numbered -1, so the first sample has all the chains.
    samples = [np.concatenate(chains[groups != left_out]) for left_out in range(-1, N_GROUPS)]
    logps = log_joint(density, np.array([np.median(sample, axis=0) for sample in samples]))
    value, *without_one = (
        Mode(whitening(sample), logp, regular=True).log_mass
        for sample, logp in zip(samples, logps, strict=True)
    )
    return value, float(np.std(without_one)) * math.sqrt(N_GROUPS - 1)
