"""Checks on the regions where a sampler cannot see the density.

A sampler treats NaN as zero density, and cannot reach values that underflow or overflow. These
checks ask whether such regions hold mass that matters, and whether the posterior is proper.
"""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.errors import quoted
from marglik.numerics.density import LIMIT, Density, affordable, log_joint, or_zero_density
from marglik.numerics.integral import Integral
from marglik.numerics.monte_carlo import log_mean
from marglik.numerics.optimize.survey import Survey, culprits
from marglik.numerics.rounding import with_rounding
from marglik.numerics.structure import Block
from marglik.results import Check

# The number of posterior draws to probe around, and of undefined points to probe towards.
N_PROBES = 64
# A NaN that begins this many nats below the posterior is only the arithmetic overflowing.
OVERFLOW_DEPTH = 1e6
# An edge of the NaN region hides no mass if it is more than this many nats below a typical draw.
NEAR = 15.0
# The fraction of the prior above which NaN is a fault of the model, wherever it lies.
COMMON = 0.05
# The size of a log coordinate that only a prior such as Gamma(0.001, 0.001) reaches.
VAGUE = 100.0
# The fraction of the evidence that may lie beyond floating point, a fifth of the default target_se.
LOST = 0.002


@np.errstate(all="ignore")
def inspect(
    density: Density, survey: Survey | None, result: Integral, rng: np.random.Generator
) -> Integral:
    """Add the survey's checks, and those for NaN, overflow, rounding and improperness."""
    result = with_rounding(
        density, _with_nan_check(density, survey, result, rng) if survey else result
    )
    result = result.checked(*survey.scan.checks) if survey and survey.scan else result
    if survey and survey.from_prior and survey.clipped.any():
        result = result.checked(_beyond_floating_point(density, survey, result.value))
    if density.structure.improper:
        loose = without_decay(density, result.draws[0])
        advice = f"The posterior of {quoted(loose)} is improper too; give it a proper prior."
        result = result.checked(Check.at_most("improper posteriors", len(loose), 0, advice))
    return result


def without_decay(density: Density, point: Array) -> list[str]:
    """The variables along which the density, far out from `point`, falls no faster than 1/x.

    A transformed variable may have logs, which overflow past `LIMIT`, beside plain coordinates
    of any scale, such as an ordered vector's first. So it is probed at both distances.
    """
    logp, names = log_joint(density, point[None])[0], []

    def rise(block: Block, far: float) -> Array:
        n = min(block.size, affordable(density, 2 * N_PROBES, 4) // 2)
        directions = np.concatenate([np.eye(n, block.size), np.ones((1, block.size))])
        probes = np.tile(point, (2 * len(directions), 1))
        probes[:, block.span] += far * np.concatenate([directions, -directions])
        return log_joint(density, probes) + np.log(far) - logp

    for block in density.structure.blocks:
        outer = rise(block, 1e14 if block.discrete else 1e30)
        no_decay = outer > -10  # nats, for the constant of a 1/x tail
        if block.transformed:
            no_decay = (rise(block, LIMIT) > 0) & (no_decay | (outer == -np.inf))
        if no_decay.any():
            names.append(block.name)
    return names


def _with_nan_check(
    density: Density, survey: Survey, result: Integral, rng: np.random.Generator
) -> Integral:
    """Fail on NaN in the prior's range or around the posterior draws, unless it is overflow."""
    first, second = rng.choice(result.draws, (2, affordable(density, 2 * N_PROBES, 16) // 2))
    near = np.concatenate([first, 2 * first - second])
    log_prior, log_likelihood = density.log_densities(near)
    bad_near = _is_undefined(log_prior, log_likelihood)
    bad = _is_undefined(survey.log_prior, survey.log_likelihood)
    if not bad.any() and not bad_near.any():
        return result

    undefined = np.concatenate(
        [near[bad_near][: N_PROBES // 2], survey.points[bad][: N_PROBES // 2]]
    )
    logps = or_zero_density(log_prior + log_likelihood)
    edges = _edge_heights(density, near[logps.argmax()], undefined)
    real = edges > logps.max() - OVERFLOW_DEPTH
    nan_fraction = bad.mean() if bad.any() else bad_near.mean()
    where = "of the prior" if survey.from_prior and bad.any() else "of the points tried"
    message = (
        f"The log density of {quoted(culprits(density, undefined, only_nan=True))} is NaN or +inf "
        f"on {nan_fraction:.0%} {where}, which was counted as zero density"
    )
    # A rare NaN, or one among overflowing draws, matters only if the posterior comes up to it.
    common = nan_fraction * real.mean() > COMMON and not survey.clipped.any()
    if not common and not (edges > np.median(logps[: len(first)]) - NEAR).any():
        return result.checked(notes=[f"{message}; those points lie far from the posterior."])
    advice = f"{message}; restrict the prior to where the model is defined."
    return result.checked(Check.at_most("share of NaN density", nan_fraction, 0, advice))


def _is_undefined(log_prior: Array, log_likelihood: Array) -> Array:
    """Where the prior allows a point, and yet the density is NaN or +inf."""
    return (log_prior != -np.inf) & ~(log_prior + log_likelihood < np.inf)


def _edge_heights(density: Density, inside: Array, undefined: Array) -> Array:
    """The last finite log density on the way from `inside` to each undefined point."""
    low, high = np.zeros(len(undefined)), np.ones(len(undefined))
    logps = np.full(len(undefined), -np.inf)
    for _ in range(40):
        middle = (low + high) / 2
        both = density.log_densities(inside + middle[:, None] * (undefined - inside))
        bad = _is_undefined(*both)
        low, high = np.where(bad, low, middle), np.where(bad, middle, high)
        logps = np.where(bad, logps, both[0] + both[1])
    return logps


def _beyond_floating_point(density: Density, survey: Survey, log_evidence: float) -> Check:
    """Check the fraction of the evidence that lies where a vague prior cannot be evaluated."""
    far = (np.abs(survey.points) > VAGUE) & survey.clipped[:, None]
    lost = survey.clipped & np.isinf(
        log_joint(density, np.where(far, 3 * survey.points, survey.points))
    )
    mass, _ = log_mean(np.where(lost, or_zero_density(survey.log_likelihood), -np.inf))
    vague = [b.name for b in density.structure.blocks if b.transformed and far[:, b.span].any()]
    advice = (
        f"The posterior of {quoted(vague)} reaches values that under- or overflow; "
        "give it a less vague prior."
    )
    return Check.at_most("mass beyond floating point", np.exp(mass - log_evidence), LOST, advice)
