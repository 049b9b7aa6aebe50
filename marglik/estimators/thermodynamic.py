"""Thermodynamic integration over power posteriors."""

from __future__ import annotations

import math

import numpy as np

from marglik.compat import Array, InferenceData
from marglik.estimators._power_posteriors import by_power_posteriors, moments
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.integral import AGREEMENT_NATS, AGREEMENT_SE, Integral
from marglik.numerics.monte_carlo import log_mean
from marglik.numerics.sampling.ladder import N_RUNS, Path
from marglik.results import Check, Estimate

SUMS_STATES = True
# The most groups of runs that the jackknife leaves out in turn.
MOST_GROUPS = 3 * N_RUNS
ADVICE = (
    "The mean log likelihood changes too abruptly between the power posteriors; use "
    "method='stepping_stone', which needs no quadrature."
)


def thermodynamic(
    target: Target,
    *,
    rng: np.random.Generator,
    budget: Budget,
    reference: str = "prior",
    idata: InferenceData | None = None,
) -> Estimate:
    """Log evidence as the integral of the mean log likelihood, ``log Z = ∫ E[log L] dβ``.

    The mean is under the power posterior, which is the prior times L to the power β, and β runs
    from 0 to 1. The slope of the mean is the variance of log L, which corrects the trapezoid rule.
    The mean can be infinite at β = 0, so the first short interval is crossed by one stepping stone.
    A check compares the quadrature with stepping stones on the same draws. The draws, the options
    and ``details`` are those of ``stepping_stone``.

    References
    ----------
    Friel and Pettitt (2008), Marginal likelihood estimation via power posteriors. Friel, Hurn and
    Wyse (2014), Improving power posterior estimation of statistical evidence.
    """
    return by_power_posteriors(target, "thermodynamic", rng, budget, reference, idata, _integral)


def _integral(path: Path) -> Integral:
    """Return the quadrature, with its error by the jackknife over independent runs."""
    runs = np.arange(path.log_likelihoods.shape[1])
    n = min(len(runs), MOST_GROUPS)
    value, gap = _quadrature(path, runs)
    without_one = np.array([_quadrature(path, runs[runs % n != left_out]) for left_out in range(n)])
    # The jackknife's factor is n - 1, and the rest inflates the variance to that of Student's t.
    se, gap_se = without_one.std(axis=0) * math.sqrt((n - 1) ** 2 / (n - 3))
    allowed = AGREEMENT_SE * gap_se + max(AGREEMENT_NATS, se / 2)
    check = Check.at_most("error of the quadrature", abs(gap), allowed, ADVICE)
    return Integral(value, max(se, path.least_error)).widened(gap).checked(check)


def _quadrature(path: Path, runs: Array) -> tuple[float, float]:
    """Return the corrected trapezoid rule on some runs, and its gap to their stepping stones."""
    means, variances = (x[1:] for x in moments(path, runs))
    betas, log_stones = path.betas[1:], path.log_stones[:, runs]
    # Where the data dominate, the mean varies as 1/β. So the rule is applied in log β, to β times
    # the mean's distance from its last value, which is then nearly constant.
    heights = betas * (means - means[-1])
    slopes, widths = heights + betas**2 * variances, np.diff(np.log(betas))
    trapezoids = widths * (heights[1:] + heights[:-1]) / 2 - widths**2 / 12 * np.diff(slopes)
    value = log_mean(log_stones[0])[0] + trapezoids.sum() + (1 - betas[0]) * means[-1]
    return value, value - log_mean(log_stones.sum(axis=0))[0]
