"""The Fisher information approximation (FIA) and the Jeffreys code, for a regular model on a box.

Both rest on the volume V = ∫ √det I(w) dw, where I is the Fisher information of the whole sample.
V/(2π)^(d/2) counts the distributions in the box that the data could tell apart.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special, stats

from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.numerics.budget import Budget
from marglik.numerics.codes.length import WAY_OUT, CodeLength
from marglik.numerics.codes.region import EDGE, Region
from marglik.numerics.monte_carlo import effective_size, log_mean, log_sum
from marglik.results import Check

# The number of independently scrambled Sobol' sequences, whose spread gives the volume's error.
REPLICATES = 16
# The points that are taken from a sequence at a time. Each such block is balanced by itself.
SOBOL_BLOCK = 128
# The most points in one integral.
MOST_POINTS = 2**17
# The number of searches for two points that give the data the same distribution.
TWIN_SEARCHES = 16
_SINGULAR = f"so the model is singular and has no such code; {WAY_OUT}"


@dataclass(frozen=True, eq=False)
class _Peak:
    """The maximum of the likelihood. `scale` times its transpose is its inverse information."""

    at: Array
    log_likelihood: float
    scale: Array
    decrement: float


def fia(box: Region, rng: np.random.Generator, budget: Budget) -> CodeLength:
    """−log p(data | ŵ) + log V − (d/2) log 2π, which is NML up to o(1) (Rissanen 1996)."""
    peak = _regular_peak(box, rng)
    # The distance from the peak to the nearer edge along each axis, in standard errors.
    room = np.minimum(peak.at, 1 - peak.at) / np.linalg.norm(peak.scale, axis=1)
    if room.min() < 0.01:
        raise EvidenceError(
            f"The best {box.name(int(room.argmin()))!r} is on the edge of region, where the Fisher "
            "information approximation (FIA) does not hold; use code='jeffreys' or 'prequential'."
        )
    log_volume, se, checks = _log_volume(box, rng, budget)
    close = (
        "The best fit is so near the edge of region that the Fisher information approximation "
        "(FIA) is poor; use code='jeffreys'."
    )
    short = f"The likelihood's maximum was not reached; narrow region, or {WAY_OUT}."
    checks += (
        Check.at_least("standard errors from the edge", room.min(), 2, close),
        Check.at_most("Newton decrement", peak.decrement, 1e-3, short),
    )
    complexity = log_volume - box.dim / 2 * math.log(2 * math.pi)
    note = "FIA is an approximation: the large-sample expansion of NML, on the stated region."
    data = -peak.log_likelihood
    return CodeLength(data + complexity, data, se, checks=checks, notes=(note,))


def jeffreys(box: Region, rng: np.random.Generator, budget: Budget) -> CodeLength:
    """Minus the log evidence under the prior √det I / V, by importance sampling around ŵ."""
    peak = _regular_peak(box, rng)
    half = budget.with_target(budget.target_se / math.sqrt(2))
    log_volume, volume_se, checks = _log_volume(box, rng, half)

    # A tenth of the proposal covers the whole box, so that no weight is unbounded.
    unit, drawn = stats.multivariate_t(np.zeros(box.dim), df=4), np.empty((2, 0))

    def error() -> float:
        return log_mean(drawn[0])[1]

    for n in half.batches("Sampling", error, 2048, MOST_POINTS, 2048):
        wide = rng.random((n, 1)) < 0.1
        near = peak.at + unit.rvs(n, random_state=rng).reshape(n, box.dim) @ peak.scale.T
        cube = np.where(wide, _towards_edges(rng.random((n, box.dim)))[0], near)
        inside = ((cube > 0) & (cube < 1)).all(axis=1)
        cube = cube[inside]
        standard = np.linalg.solve(peak.scale, (cube - peak.at).T).T
        log_near = unit.logpdf(standard) - np.linalg.slogdet(peak.scale)[1]
        log_wide = stats.arcsine.logpdf(cube).sum(axis=1)
        log_proposal = np.logaddexp(math.log(0.9) + log_near, math.log(0.1) + log_wide)
        fit = box.log_likelihood(cube)
        batch = np.full((2, n), -np.inf)
        batch[:, inside] = fit + box.log_volume_element(cube) - log_proposal, fit
        drawn = np.hstack([drawn, batch])
    log_weights, log_likelihoods = drawn
    (log_mass, se), weights = log_mean(log_weights), special.softmax(log_weights)
    advice = f"The posterior is far from normal; narrow region, or {WAY_OUT}."
    checks += (Check.at_least("effective sample size", effective_size(log_weights), 400, advice),)
    data = -weights[weights > 0] @ log_likelihoods[weights > 0]
    return CodeLength(log_volume - log_mass, data, math.hypot(se, volume_se), checks=checks)


def _towards_edges(uniform: Array) -> tuple[Array, Array]:
    """Map uniform points to sin²(πu/2), and return them with the log Jacobian.

    The map crowds them towards the faces of the box, where an integrand can grow as 1/√distance.
    """
    cube = np.clip(np.sin(np.pi * uniform / 2) ** 2, EDGE, 1 - EDGE)
    return cube, -stats.arcsine.logpdf(cube).sum(axis=1)


def _log_volume(
    box: Region, rng: np.random.Generator, budget: Budget
) -> tuple[float, float, tuple[Check, ...]]:
    """Return log V, its standard error and its checks, by scrambled Sobol' sequences."""
    sequences = [stats.qmc.Sobol(box.dim, seed=rng) for _ in range(REPLICATES)]
    terms = np.empty((REPLICATES, 0))

    def estimate() -> tuple[float, float]:
        return log_mean(log_sum(terms.T) - math.log(terms.shape[1]))

    most = MOST_POINTS // REPLICATES // SOBOL_BLOCK
    for _ in budget.batches("Integrating the Fisher information", lambda: estimate()[1], 1, most):
        fresh = np.stack([sequence.random(SOBOL_BLOCK) for sequence in sequences])
        cube, log_jacobian = _towards_edges(fresh.reshape(-1, box.dim))
        values = (box.log_volume_element(cube) + log_jacobian).reshape(REPLICATES, -1)
        terms = np.hstack([terms, values])
    log_volume, se = estimate()
    checks = (
        _check_faces(box, cube[values.argmax()]),
        Check.at_most("error of the volume", se, max(0.1, budget.target_se), "Narrow region."),
    )
    return log_volume, se, checks


def _check_faces(box: Region, at: Array) -> Check:
    """Check that V is finite, along each axis through the point `at`.

    V is finite only if the distance to a face times √det I dies away towards that face.
    """
    distances = np.tile(np.geomspace(0.5, 1e-7, 15), (2, 1))
    places = np.concatenate([distances[0], 1 - distances[1]])
    ratios = []
    for axis in np.eye(box.dim, dtype=bool):
        line = box.log_volume_element(np.where(axis, places[:, None], at))
        per_decade = line.reshape(2, -1) + np.log(distances)
        ratios.append(math.exp(per_decade[:, -1].max() - per_decade.max()))
    advice = (
        "The integral of the root of the Fisher information piles up at a limit of "
        f"{box.name(int(np.argmax(ratios)))!r} and may be infinite; move that limit of region "
        "inwards."
    )
    return Check.at_most("volume at an edge", np.max(ratios), 0.1, advice)


def _regular_peak(box: Region, rng: np.random.Generator) -> _Peak:
    """Find the maximum likelihood, and refuse a model whose parameters are not identified."""

    def cost(at: Array) -> tuple[float, Array]:
        value, gradient = box.score(at)
        return -value, -gradient

    starts = rng.random((256, box.dim))
    logps = np.nan_to_num(box.log_likelihood(starts), nan=-np.inf, neginf=-np.inf)
    if logps.max() == -np.inf:
        raise EvidenceError(
            "The data are impossible throughout region; check the observed values and the limits "
            "in region."
        )
    limits, tight = [(EDGE, 1 - EDGE)] * box.dim, {"ftol": 1e-13, "maxiter": 200}
    fits = (
        optimize.minimize(cost, start, jac=True, bounds=limits, options=tight)
        for start in starts[np.argsort(-logps)[:4]]
    )
    at = min(fits, key=lambda fit: np.nan_to_num(fit.fun, nan=np.inf)).x
    for _ in range(20):  # Fisher scoring finishes where correlated parameters slow L-BFGS
        scale, (value, gradient) = _scale(box, at), box.score(at)
        step = scale @ (scale.T @ gradient)
        peak = _Peak(at, value, scale, gradient @ step)
        trials = np.clip(at + 0.5 ** np.arange(12)[:, None] * step, EDGE, 1 - EDGE)
        logps = box.log_likelihood(trials)
        if not logps.max() > value + 1e-10:
            break
        at = trials[logps.argmax()]
    for i in range(TWIN_SEARCHES):
        _refuse_twin(box, starts[i] if i % 2 else peak.at, starts[-1 - i])
    return peak


def _scale(box: Region, at: Array) -> Array:
    """Return a square root of the inverse information at a point; refuse if it is singular."""
    factor = box.factor(at[None])[0]
    norms = np.linalg.norm(factor, axis=0)
    if not norms.all():
        name = box.name(int(norms.argmin()))
        raise EvidenceError(f"At its peak the likelihood does not vary with {name!r}, {_SINGULAR}.")
    _, singular, directions = np.linalg.svd(factor / norms, full_matrices=False)
    if len(singular) < box.dim or singular[-1] < 1e-7:
        raise EvidenceError(f"The data cannot identify all {box.dim} parameters, {_SINGULAR}.")
    return directions.T / singular / norms[:, None]


def _refuse_twin(box: Region, anchor: Array, start: Array) -> None:
    """Search from `start` for another point that gives the data the distribution of `anchor`."""
    (theta,), (root,), (slopes,) = box.local(anchor[None])
    fit = optimize.least_squares(
        lambda at: root * (box.local(at[None])[0][0] - theta),
        start,
        lambda at: root[:, None] * box.local(at[None])[2][0],
        bounds=(0, 1),
        max_nfev=50,
    )
    apart = np.linalg.norm(root * (slopes @ (fit.x - anchor)))
    if apart > 0.01 and np.linalg.norm(fit.fun) < 1e-5 * apart:
        name = box.name(int(np.abs(fit.x - anchor).argmax()))
        raise EvidenceError(
            f"Different values of {name!r} in region give the same distribution, {_SINGULAR}."
        )
