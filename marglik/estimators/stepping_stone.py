"""The stepping-stone estimator, plain and generalised."""

from __future__ import annotations

import math

import numpy as np

from marglik.compat import InferenceData
from marglik.estimators._power_posteriors import by_power_posteriors
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.integral import Integral
from marglik.numerics.monte_carlo import log_mean
from marglik.numerics.sampling.ladder import Path
from marglik.results import Estimate

SUMS_STATES = True


def stepping_stone(
    target: Target,
    *,
    rng: np.random.Generator,
    budget: Budget,
    reference: str = "prior",
    idata: InferenceData | None = None,
) -> Estimate:
    """Log evidence as a product of ratios between neighbouring power posteriors.

    The power posterior at β is the prior times the likelihood L to the power β. Its normalising
    constant Z(β) goes from 1 to the evidence, and ``Z(β′) / Z(β) = E[L^(β′ − β)]`` under it. Each
    such ratio is a stepping stone. Their product is unbiased for Z, and needs no smooth mode. The
    method is slow where the prior is far wider than the posterior. Its estimate is usually too low
    if the chains lag behind the rising β. ``details`` holds the ``mean_log_likelihood`` at each
    ``beta``.

    Parameters
    ----------
    reference
        Where the path starts. With ``"posterior"`` it starts from a Student-t that is fitted to
        posterior draws, which makes it far shorter; that is the generalised stepping stone.
        L is then the prior times the likelihood over that Student-t, in ``details`` too.
    idata
        The posterior draws for that fit, if you have them.

    References
    ----------
    Xie, Lewis, Fan, Kuo and Chen (2011), Improving marginal likelihood estimation for Bayesian
    phylogenetic model selection. Fan, Wu, Chen, Kuo and Lewis (2011), Choosing among partition
    models in Bayesian phylogenetics.
    """
    return by_power_posteriors(target, "stepping_stone", rng, budget, reference, idata, _product)


def _product(path: Path) -> Integral:
    """Multiply each run's stones, and average over the runs, whose spread gives the error."""
    by_run = path.log_stones.sum(axis=0)
    value, se = log_mean(by_run)
    # The error comes from few runs, so it is inflated to the sd of Student's t.
    se *= math.sqrt((len(by_run) - 1) / (len(by_run) - 3))
    return Integral(value, max(se, path.least_error))
