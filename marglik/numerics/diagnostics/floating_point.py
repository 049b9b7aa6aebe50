"""Looking where the samplers cannot see the density: at NaN, and past floating point."""

from __future__ import annotations

import numpy as np

from marglik.compat import Array
from marglik.errors import quoted
from marglik.frontend import Target
from marglik.numerics.density import is_rounding_noise, log_joint, or_zero_density
from marglik.numerics.integral import Integral
from marglik.numerics.optimize.survey import LIMIT, Survey, culprits
from marglik.numerics.proposals.mixture import log_sum
from marglik.results import Check

OVERFLOW_DEPTH = 1e6  # nats below the posterior, where NaN is only arithmetic giving out
N_NUDGED = 128


@np.errstate(all="ignore")
def inspect(target: Target, look: Survey, result: Integral, rng: np.random.Generator) -> Integral:
    """Add checks for NaN, for mass beyond floating point, and for an improper posterior."""
    checks, notes = nan_check(target, look, result.draws, rng)
    if look.from_prior and look.clipped.any():
        checks.append(_beyond_floating_point(target, look, result.value))
    checks += _rounding(target, result.draws[:: -(-len(result.draws) // N_NUDGED)])
    if target.compiled.audit.improper:
        loose = without_decay(target, result.draws[0])
        advice = f"The posterior of {quoted(loose)} is improper too; give it a proper prior."
        checks.append(Check.at_most("improper posteriors", len(loose), 0, advice))
    return result.checked(*checks, notes=tuple(notes))


@np.errstate(all="ignore")
def nan_check(
    target: Target, look: Survey, draws: Array, rng: np.random.Generator
) -> tuple[list[Check], list[str]]:
    """Fail on NaN in the prior's range or around the posterior `draws`, unless it is overflow."""
    first, second = draws[rng.integers(len(draws), size=(2, 64))]
    near = np.concatenate([first, 2 * first - second])
    log_prior, log_likelihood = target.log_densities(near)
    bad_near = _is_undefined(log_prior, log_likelihood)
    bad = _is_undefined(look.log_prior, look.log_likelihood)
    if not bad.any() and not bad_near.any():
        return [], []

    undefined = np.concatenate([near[bad_near][:32], look.points[bad][:32]])
    heights = or_zero_density(log_prior + log_likelihood)
    edges = _edge_heights(target, near[heights.argmax()], undefined)
    real = edges > heights.max() - OVERFLOW_DEPTH
    share = max(bad.mean(), 1 / len(bad)) if bad.any() else bad_near.mean()
    where = "of the prior" if look.from_prior and bad.any() else "of the points tried"
    message = (
        f"The log density of {quoted(culprits(target, undefined, only_nan=True))} is NaN or +inf "
        f"on {share:.0%} {where}, which was counted as zero density"
    )
    # A rare NaN, or one among overflowing draws, matters only if the posterior comes up to it.
    common = share * real.mean() > 0.05 and not look.clipped.any()
    if not common and not (edges > np.median(heights[:64]) - 15).any():
        return [], [f"{message}; that lies far from the posterior."]
    advice = f"{message}; restrict the prior to where the model is defined."
    return [Check.at_most("share of NaN density", share, 0, advice)], []


def without_decay(target: Target, point: Array) -> list[str]:
    """The variables along which the density, far out from `point`, falls no faster than 1/x."""
    floor, loose = log_joint(target, point[None])[0] - 10, []
    for block in target.compiled.graph.blocks:
        size = block.span.stop - block.span.start
        far = LIMIT if block.transformed else 1e14 if block.discrete else 1e30
        directions = np.concatenate([np.eye(size)[:64], np.ones((1, size))])
        probes = np.tile(point, (2 * len(directions), 1))
        probes[:, block.span] += far * np.concatenate([directions, -directions])
        if (log_joint(target, probes) + np.log(far) > floor + 10 * block.transformed).any():
            loose.append(block.name)
    return loose


def _rounding(target: Target, draws: Array) -> list[Check]:
    """A failed check if the draws lie where the density is rounding error, and otherwise none."""
    advice = (
        "The posterior reaches values at which the log density is rounding error, such as a huge "
        "shape parameter or a scale near zero; give such a variable a prior with a lighter tail."
    )
    share = is_rounding_noise(target, draws).mean()
    check = Check.at_most("share of draws lost to rounding", share, 0.01, advice)
    return [] if check.passed else [check]


def _is_undefined(log_prior: Array, log_likelihood: Array) -> Array:
    """Where the prior allows a point, and yet the density is NaN or +inf."""
    return (log_prior != -np.inf) & ~(log_prior + log_likelihood < np.inf)


def _edge_heights(target: Target, inside: Array, undefined: Array) -> Array:
    """The last finite log density on the way from `inside` to each undefined point."""
    low, high = np.zeros(len(undefined)), np.ones(len(undefined))
    heights = np.full(len(undefined), -np.inf)
    for _ in range(40):
        middle = (low + high) / 2
        both = target.log_densities(inside + middle[:, None] * (undefined - inside))
        bad = _is_undefined(*both)
        low, high = np.where(bad, low, middle), np.where(bad, middle, high)
        heights = np.where(bad, heights, both[0] + both[1])
    return heights


def _beyond_floating_point(target: Target, look: Survey, log_evidence: float) -> Check:
    """The share of the evidence that lies where a vague prior's density can no longer be had."""
    points = look.points[look.clipped]
    further = np.where(np.abs(points) > 100, 3 * points, points)
    lost = ~np.isfinite(log_joint(target, further))
    log_likelihood = np.where(lost, or_zero_density(look.log_likelihood[look.clipped]), -np.inf)
    share = np.exp(log_sum(log_likelihood) - np.log(len(look.points)) - log_evidence)
    blocks = target.compiled.graph.blocks
    vague = [b.name for b in blocks if b.transformed and (np.abs(points[:, b.span]) > 100).any()]
    advice = (
        f"The posterior of {quoted(vague)} reaches values that under- or overflow; "
        "give it a less vague prior."
    )
    return Check.at_most("mass beyond floating point", share, 0.002, advice)
