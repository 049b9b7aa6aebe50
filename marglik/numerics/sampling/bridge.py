"""Bridge sampling with the optimal bridge function (Meng and Wong 1996).

The estimate uses draws from both a proposal and the posterior. It needs only that the two overlap,
so it still works where importance weights would have a heavy tail.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy
from scipy.special import expit

from marglik.compat import Array
from marglik.numerics.density import Density, log_joint
from marglik.numerics.integral import Integral, agreement
from marglik.numerics.monte_carlo import BATCH_ELEMENTS, effective_size, log_mean
from marglik.numerics.proposals.mixture import Proposal
from marglik.results import Check

# The fewest draws in the overlap of proposal and posterior. The formula for the error is
# asymptotic, and gives 10% at this many.
MIN_SHARED = 100
# The relative error that is assumed in the mass which the chains reach and the proposal does not.
UNCONFIRMED = 0.5
GAP_TO_IMPORTANCE = "gap to importance sampling"


def proposal_ratios(
    density: Density, proposal: Proposal, n: int, rng: np.random.Generator
) -> Array:
    """Return the log ratio of joint to proposal density at `n` fresh draws of the proposal."""
    size = max(512, BATCH_ELEMENTS // density.dim)
    chunks = (proposal.draw(min(size, n - i), rng) for i in range(0, n, size))
    return np.concatenate([log_joint(density, x) - proposal.log_density(x) for x in chunks])


def solve(
    at_posterior: Array, at_proposal: Array, variance_of_mean: Callable[[Array], float]
) -> Integral:
    """Solve the bridge equation for the log evidence, and return it with its error and checks.

    `at_posterior` and `at_proposal` hold the log ratio of joint to proposal density, at the
    posterior's draws and at the proposal's. The error is Frühwirth-Schnatter's (2004).
    `variance_of_mean` takes a quantity shaped like `at_posterior`, and allows for the dependence
    between those draws.
    """
    # Dependent draws count for less; the estimate is consistent whatever the factor.
    shift = np.log(at_posterior.size / 2 / at_proposal.size)

    def terms(value: float) -> tuple[Array, Array]:
        return expit(value - at_posterior - shift), expit(at_proposal + shift - value)

    def imbalance(value: float) -> float:
        posterior, proposal = terms(value)
        return float(posterior.sum() / 2 - proposal.sum())

    finite = np.append(at_posterior[np.isfinite(at_posterior)], at_proposal.max())
    low, high = finite.min() - 50, finite.max() + 50
    if not np.isfinite(finite).all() or len(finite) == 1 or imbalance(low) * imbalance(high) > 0:
        return Integral(np.nan, np.inf).checked(_overlap(0))
    value = scipy.optimize.brentq(imbalance, low, high, maxiter=2000)
    posterior, proposal = terms(value)
    variance = variance_of_mean(posterior) / posterior.mean() ** 2
    variance += proposal.var(ddof=1) / proposal.size / proposal.mean() ** 2
    bridge = Integral(value, float(np.sqrt(variance)))
    return bridge.checked(_overlap(proposal.sum()), against_importance(bridge, at_proposal))


def unconfirmed_error(at_posterior: Array, at_proposal: Array) -> float:
    """Return the error from the part of the posterior that no draw of the proposal reached.

    The bridge takes the mass of that part from how often the chains are in it. It is where they mix
    worst, such as a funnel's neck, and all of them enter it too seldom. So the spread between
    chains does not show this error.
    """
    return UNCONFIRMED * float(np.mean(at_posterior > at_proposal.max()))


def _overlap(n_shared: float) -> Check:
    """Check that enough draws lie where the proposal and the posterior overlap."""
    advice = (
        "Bridge sampling needs a mixture of Gaussians that overlaps the posterior, and none was "
        "found; reparametrise the model (non-centre it), raise max_seconds, or pass more draws if "
        "you passed idata."
    )
    return Check.at_least("draws in the overlap", n_shared, MIN_SHARED, advice)


def against_importance(bridge: Integral, at_proposal: Array) -> Check:
    """Check the bridge against importance sampling from the same proposal draws.

    Importance sampling falls short when its weights are heavy-tailed, but rarely overshoots. So a
    shortfall counts only if the weights are even.
    """
    value, se = log_mean(at_proposal)
    even = effective_size(at_proposal) > 0.5 * len(at_proposal)
    gap = abs(value - bridge.value) - 0.05 if even else value - bridge.value
    advice = (
        "Bridge sampling and importance sampling disagree, so the posterior draws do not follow "
        "this model's posterior. If you passed idata, sample this model again or leave idata out; "
        "otherwise reparametrise the model (non-centre it)."
    )
    return agreement(GAP_TO_IMPORTANCE, gap, (se, bridge.se), advice)
