"""What stepping stones and thermodynamic integration share: the path, and its draws."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import xarray as xr
from scipy.special import softmax

from marglik import inputs
from marglik.compat import Array, InferenceData
from marglik.errors import EvidenceError
from marglik.estimators._from_draws import Posterior, by_draws, student_t
from marglik.frontend import Target
from marglik.numerics.budget import Budget
from marglik.numerics.integral import USE_AUTO, Integral, agreement
from marglik.numerics.sampling.ladder import MOST_CLIMBS, Ladder, Path
from marglik.numerics.sampling.posterior import Draws, error_of_mean
from marglik.numerics.sampling.smc import Rebased
from marglik.results import Check, Estimate

# The share of the budget for the posterior draws to which a reference is fitted.
FITTING_SHARE = 0.4


def by_power_posteriors(
    target: Target,
    method: str,
    rng: np.random.Generator,
    budget: Budget,
    reference: str,
    idata: InferenceData | None,
    formula: Callable[[Path], Integral],
) -> Estimate:
    """Climb from the `reference` to the posterior until the `formula` is precise enough."""
    inputs.choice("reference", reference, ("prior", "posterior"))
    if reference == "prior":
        _refuse_for_prior(target, method, rng, idata)
    # This holds one path, which joins all the climbs so far, once `integrate` has run.
    paths: list[Path] = []

    def integrate(posterior: Posterior) -> Integral:
        density, fitting = posterior.problem.density, None
        if reference == "posterior":
            fitting = posterior.draws(lambda _: 0.0, FITTING_SHARE)
            density = Rebased(density, student_t(fitting.flat))
        ladder, most = Ladder(density, rng, budget), budget.or_unlimited(MOST_CLIMBS)

        def error() -> float:
            budget.report(se=(se := formula(paths[-1]).se))
            # If the first climb was cut short, an error of 0 stops any further one.
            return (se or 0.0) if paths[-1].reached == 1 else 0.0

        for _ in budget.batches("Climbing", error, 1, most, cost=ladder.cost):
            # A climb that was cut short is kept only if there is no other.
            if (latest := ladder.climb()).reached == 1 or not paths:
                paths.append(paths.pop().joined(latest) if paths else latest)
        draws = paths[-1].posterior_draws(rng)
        result = replace(formula(paths[-1]), draws=draws, n_effective=len(draws) / 4)
        if fitting is not None and isinstance(density, Rebased):
            # The short path cannot find what these draws have missed, so their checks count too.
            result = result.checked(*fitting.checks, _against_draws(paths[-1], fitting, density))
        return result.checked(*ladder.checks(paths[-1]))

    result = by_draws(target, method, rng, budget, idata, integrate)
    if not paths:  # the model has no parameters
        return result
    curve = {"mean_log_likelihood": ("beta", moments(paths[-1])[0])}
    details = result.details.merge(xr.Dataset(curve, {"beta": paths[-1].betas}))
    label = method if reference == "prior" else f"{method} (generalised)"
    return replace(result, method=label, details=details)


@np.errstate(all="ignore")
def moments(path: Path, runs: Array | slice = slice(None)) -> tuple[Array, Array]:
    """Return the mean and the variance of the log likelihood at each rung, over some `runs`.

    Each run counts in proportion to the evidence that it has found up to that rung, as its draws
    would if all the runs were resampled together.
    """
    draws, log_stones = path.log_likelihoods[:, runs], path.log_stones[:, runs]
    so_far = np.vstack([np.zeros(log_stones.shape[1]), log_stones.cumsum(axis=0)])
    weights = softmax(so_far, axis=1)
    means = np.sum(weights * draws.mean(axis=2), axis=1, where=weights > 0)
    squares = ((draws - means[:, None, None]) ** 2).mean(axis=2)
    return means, np.sum(weights * squares, axis=1, where=weights > 0)


def _against_draws(path: Path, fitting: Draws, density: Rebased) -> Check:
    """Check that the top of the ladder has the same posterior as the draws that fitted its foot.

    A narrow mode can have almost no mass on the middle rungs, and so lose all its chains. The
    samples are compared by their mean log ratio of the joint density to the reference.
    """
    of_draws = fitting.log_joint - [density.reference.log_density(x) for x in fitting.points]
    of_runs = path.log_likelihoods[-1]
    gap = abs(of_draws.mean() - moments(path)[0][-1])
    advice = (
        "The chains lost part of the posterior, such as a narrow mode, on their way through the "
        f"power posteriors; pass reference='prior', or {USE_AUTO}"
    )
    errors = error_of_mean(of_draws), error_of_mean(of_runs)
    return agreement("gap to the posterior draws", gap, errors, advice)


def _refuse_for_prior(
    target: Target, method: str, rng: np.random.Generator, idata: InferenceData | None
) -> None:
    """Refuse what a path from the prior cannot use, or cannot start from."""
    if idata is not None:
        raise EvidenceError(
            f"{method!r} has no use for idata when it starts from the prior; pass "
            "reference='posterior', or leave idata out."
        )
    try:
        target.draw_prior(1, rng)
    except EvidenceError as error:
        raise EvidenceError(
            f"{method!r} starts from draws of the prior, and PyMC cannot make them for this model; "
            "pass reference='posterior'."
        ) from error
