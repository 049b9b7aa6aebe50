"""The evidence from unadjusted Langevin steps, annealed from prior to posterior."""

from __future__ import annotations

import math

import numpy as np
import xarray as xr

from marglik import inputs
from marglik.errors import EvidenceError
from marglik.estimators._shared import refuse_unless_continuous
from marglik.frontend import Target
from marglik.frontend.minibatch import traced
from marglik.numerics import monte_carlo
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, log_joint
from marglik.numerics.diagnostics import conflict
from marglik.numerics.problem import Problem
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.sampling.langevin import PARTICLES, Annealer, Sweep, temperatures
from marglik.numerics.variational.starts import LARGEST_DENSE, laplace_fits
from marglik.results import Check, Estimate

# Step size times curvature. They are tried in turn, for as long as the median weight rises.
STEP_SCALES: tuple[float, ...] = (0.5, 0.15, 0.05, 0.015, 0.005)
# These are the numbers of steps. The longer run is used if the log weights of the shorter one
# spread by more than 1.5.
LENGTHS = (1000, 4000)
LEAST_ESS, PARETO_K = 200, 0.7
# The steps may be unstable at no more than this fraction of the posterior draws.
UNSTABLE = 0.01


def annealed_langevin(
    target: Target,
    *,
    rng: np.random.Generator,
    budget: Budget,
    n_steps: int | None = None,
    max_particles: int = 4096,
    step_scale: float | None = None,
    whiten: bool = True,
) -> Estimate:
    """Estimate the log evidence by annealed importance sampling with Langevin steps.

    Particles start from the prior and take one step of the Langevin kernel F at each temperature
    β = (k/K)⁴. No step is ever rejected; instead the weight of a path,
    ``p(data, w_K) / p(w₀) · ∏ F(w_{k−1} | w_k) / F(w_k | w_{k−1})``, corrects for the kernels.
    Its mean is the evidence for any step size, smooth density or not. The mean log weight, a
    lower bound, is ``details["bound"]`` at the last step.

    The weights degenerate when there are too few temperatures for the dimension, and with
    minibatch gradients, which are therefore not offered.

    Parameters
    ----------
    n_steps
        K. By default 1,000, or 4,000 if a trial run's weights are uneven.
    max_particles
        Sweeps of 256 particles are added until ``target_se`` is met or this many have run.
    step_scale
        Step size times the largest curvature. By default trial runs choose it, from 0.5 down.
    whiten
        Scale the steps at each temperature, using the prior and the Laplace approximation.
        Has no effect beyond 500 coordinates.

    References
    ----------
    Neal (2001), Annealed importance sampling. Thin, Kotelevskii, Doucet, Durmus, Moulines and
    Panov (2021), Monte Carlo variational auto-encoders.
    """
    refuse_unless_continuous(target, "annealed_langevin")
    lengths = LENGTHS if n_steps is None else (inputs.whole("n_steps", n_steps, 1),)
    scales = STEP_SCALES
    if step_scale is not None:
        scales = (float(inputs.positive("step_scale", step_scale)),)
    most = math.ceil(inputs.whole("max_particles", max_particles, PARTICLES) / PARTICLES)
    inputs.choice("whiten", whiten, (True, False))
    if target.dim > 10 * LARGEST_DENSE:
        raise EvidenceError(
            f"'annealed_langevin' is limited to {10 * LARGEST_DENSE} coordinates, and the model "
            f"has {target.dim}; use method='advi' or 'sgld'."
        )

    loops = traced(target)
    target.draw_prior(1, rng)  # refuses before the search for modes
    laplace = laplace_fits(target.density, rng, budget)
    annealer = Annealer(loops, laplace[0] if laplace and whiten else None, rng)
    length, scale = _tune(annealer, lengths, scales, rng, budget.share(0.5))

    sweeps: list[Sweep] = []

    def error() -> float:
        return monte_carlo.log_mean(np.concatenate([sweep.log_weights for sweep in sweeps]))[1]

    for _ in budget.batches("Annealing", error, 4, most):
        sweeps.append(annealer.sweep(length, scale))
    log_weights = np.concatenate([sweep.log_weights for sweep in sweeps])
    value, se = monte_carlo.log_mean(log_weights)
    if value == -math.inf:
        raise EvidenceError(
            "Every path ended where the density is zero or NaN; lower step_scale, or use "
            "method='auto'."
        )

    points = np.concatenate([sweep.points for sweep in sweeps])
    draws = points[monte_carlo.resample(log_weights, 1000, rng)][None]
    bound, logps, tempered = np.mean([sweep.by_step for sweep in sweeps], axis=0).T
    betas, mass = temperatures(length), target.log_prior_mass
    with np.errstate(invalid="ignore"):
        entropy = bound - tempered + mass
    missed = conflict.beyond_draws(Problem(target.density, rng, budget), draws[0], value)
    with budget.checking():
        unstable = annealer.unstable_share(draws[0, :512], scale)
        shortfall = _shortfall(target.density, laplace, value, se, rng)
    ess = monte_carlo.effective_size(log_weights)
    advice = (
        "A few particles have nearly all of the importance weight, so their mean is unreliable; "
        "raise n_steps or max_particles, or use method='auto'."
    )
    return Estimate(
        value=value,
        se=se,
        kind="consistent",
        method="annealed_langevin",
        checks=(
            Check.at_least("effective sample size", ess, LEAST_ESS, advice),
            *monte_carlo.tail_checks(log_weights, advice, PARETO_K),
            Check.at_most(
                "share of draws with unstable steps",
                unstable,
                UNSTABLE,
                "Part of the posterior is too narrow for the steps, so its mass is missed; lower "
                "step_scale, write the model non-centred, or use method='auto'.",
            ),
            Check.at_most(
                "share of paths outside the prior",
                np.mean([sweep.strayed for sweep in sweeps]),
                0.005,
                "Some particles left the support of the prior, which makes the value too low; keep "
                "the variable's default transform, or use method='auto'.",
            ),
            *shortfall,
            *missed.failures(se),
        ),
        idata=target.to_idata(draws, "resampled"),
        details=xr.Dataset(
            {
                "bound": ("step", bound),
                "entropy": ("step", entropy),
                "log_joint": ("step", logps - mass),
                "log_weight": ("particle", log_weights),
                "replicate": (
                    "sweep",
                    [monte_carlo.log_mean(sweep.log_weights)[0] for sweep in sweeps],
                ),
                "step_scale": scale,
                "ess": ess,
            },
            {"step": np.arange(1, length + 1), "beta": ("step", betas)},
        ),
    )


def _tune(
    annealer: Annealer,
    lengths: tuple[int, ...],
    scales: tuple[float, ...],
    rng: np.random.Generator,
    budget: Budget,
) -> tuple[int, float]:
    """The number of steps and their scale, from trial sweeps that are then thrown away."""
    if len(lengths) == len(scales) == 1:
        return lengths[0], scales[0]
    best, spread, chosen = -math.inf, math.inf, scales[0]
    for scale in scales:
        budget.report("Choosing the step size", 0)
        sweep = annealer.sweep(lengths[0], scale)
        low, middle, high = np.quantile(np.maximum(sweep.log_weights, -1e300), [0.16, 0.5, 0.84])
        if middle < best or budget.expired:
            break
        spread, chosen = (high - low) / 2, scale
        draws = sweep.points[monte_carlo.resample(sweep.log_weights, 128, rng)]
        if high > -1e300 and annealer.unstable_share(draws, scale) < UNSTABLE:
            best = middle
            if spread < 0.5:
                break
    return lengths[-1 if spread > 1.5 and not budget.expired else 0], chosen


def _shortfall(
    density: Density, laplace: list[Affine], value: float, se: float, rng: np.random.Generator
) -> list[Check]:
    """Even weights can hide mass that no path found.

    The log mean importance weight from the heaviest mode is an independent lower bound.
    """
    if not laplace:
        return []
    z = rng.standard_normal((8192, density.dim))
    ratios = log_joint(density, laplace[0].to_x(z)) - laplace[0].log_density(z)
    bound, bound_se = monte_carlo.log_mean(ratios)
    excess = (bound - value) / math.hypot(se, bound_se, 1e-3) if bound > value else 0
    advice = (
        "The value is below an independent lower bound, so the particles missed part of the "
        "posterior; use method='auto'."
    )
    return [Check.at_most("shortfall from a lower bound, in se", excess, 3.5, advice)]
