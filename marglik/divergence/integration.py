"""Means under a truth, by quadrature or by Monte Carlo."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from marglik import inputs
from marglik.compat import Array
from marglik.divergence.truths import Truth
from marglik.errors import EvidenceError

PairFunction: TypeAlias = Callable[[Array, Array], Any]

N_NODES, MAX_NODES = 128, 2048
MASS_TOLERANCE = 1e-6
# The lightest cells of the grid, which together hold this much mass, are not evaluated.
NEGLIGIBLE = 1e-10
# A function gets this many pairs at once, so that a large batch of models fits in memory.
CHUNK = 2048


@dataclass(frozen=True)
class Mean:
    """A mean under the truth: a number, or an array for a batch of functions.

    Attributes
    ----------
    se
        The Monte Carlo standard error. None for quadrature.
    grid_error
        How far the value moves on a grid with three quarters of the nodes along each axis: a
        guide to the error of quadrature, and no bound. None for Monte Carlo.
    """

    value: Any
    se: Any = None
    grid_error: Any = None


def expectation(
    truth: Truth,
    function: PairFunction,
    *,
    n_nodes: int | None = None,
    n_draws: int | None = None,
    random_seed: Any = None,
) -> Mean:
    """The mean of ``function(x, y)`` under the truth.

    Quadrature is the default. It is refused unless the grid holds all of the truth's mass, to
    within 1e-6, and it skips the far tails, so it suits functions that grow no faster than a
    polynomial there. Even steps converge very fast for smooth functions, and slowly across a
    jump, as in an error rate.

    Parameters
    ----------
    function
        Returns one value per pair along its last axis. Axes before that are kept.
    n_nodes
        Nodes along each continuous axis: 128 by default, and at most 2,048.
    n_draws
        Average over this many draws from the truth instead.
    random_seed
        For those draws. Calls with the same whole number share their draws.
    """
    if n_draws is not None:
        if n_nodes is not None:
            raise EvidenceError("Pass n_nodes for quadrature or n_draws for Monte Carlo, not both.")
        x, y = truth.sample(inputs.whole("n_draws", n_draws, 2), random_seed)
        mean, variance = _moments(function, x, y, np.full(n_draws, 1 / n_draws))
        return Mean(_plain(mean), se=_plain(np.sqrt(variance / (n_draws - 1))))

    n_nodes = inputs.whole("n_nodes", N_NODES if n_nodes is None else n_nodes, 4)
    if n_nodes > MAX_NODES:
        raise EvidenceError(f"n_nodes is {n_nodes}; pass at most {MAX_NODES}, or use n_draws.")
    fine, _ = _moments(function, *weighted_nodes(truth, n_nodes))
    coarse, _ = _moments(function, *_nodes(truth, 3 * n_nodes // 4))
    with np.errstate(invalid="ignore"):
        return Mean(
            _plain(fine), grid_error=_plain(np.where(fine == coarse, 0, abs(fine - coarse)))
        )


def weighted_nodes(truth: Truth, n_nodes: int = N_NODES) -> tuple[Array, Array, Array]:
    """x, y and the probability of each cell of a grid that holds all of the truth's mass."""
    x, y, weights = _nodes(truth, n_nodes)
    if not abs(weights.sum() - 1) <= MASS_TOLERANCE:
        raise EvidenceError(
            f"A grid of {n_nodes} nodes per axis finds a total mass of {weights.sum():.7g}, not 1; "
            "raise n_nodes, or pass n_draws to use Monte Carlo."
        )
    return x, y, weights


def _nodes(truth: Truth, n_nodes: int) -> tuple[Array, Array, Array]:
    x, y, volumes = truth.grid(n_nodes)
    weights = volumes * np.exp(truth.log_density(x, y))
    # A whole unit of volume marks a discrete cell, and the rarest of those can make a KL infinite.
    light = weights <= np.where(volumes == 1, 0, NEGLIGIBLE / len(weights))
    return x[~light], y[~light], weights[~light]


def _moments(function: PairFunction, x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """The weighted mean and variance, summed around the first value to keep their digits."""
    first, second, centre = np.zeros(()), np.zeros(()), np.zeros(())
    for start in range(0, len(weights), CHUNK):
        part = slice(start, start + CHUNK)
        values = evaluated(function, x[part], y[part])
        if start == 0:
            centre = np.nan_to_num(values[..., 0], posinf=0, neginf=0)
        deviations = values - centre[..., None]
        first, second = first + deviations @ weights[part], second + deviations**2 @ weights[part]
    with np.errstate(invalid="ignore"):
        return centre + first, np.maximum(second - first**2, 0)


def evaluated(function: PairFunction, x: Array, y: Array) -> Array:
    """A user's function at some pairs, refused unless it gives a number for each."""
    if not callable(function):
        raise EvidenceError(
            f"Expected a function of x and y, but got {type(function).__name__}; pass a truth's "
            "log_density or log_conditional, or posterior_predictive(model, idata)."
        )
    values = np.asarray(function(x, y), dtype=float)
    if values.shape[-1:] != (len(y),):
        raise EvidenceError(
            f"The function returned shape {values.shape} for {len(y)} pairs; return one value "
            "per pair along the last axis."
        )
    if np.isnan(values).any():
        i = np.argwhere(np.isnan(values))[0, -1]
        raise EvidenceError(
            f"The function is NaN at x = {x[i]}, y = {y[i]}; return a number wherever the truth "
            "has mass, with -inf as the log of zero."
        )
    return values


def _plain(values: Array) -> Any:
    return float(values) if np.ndim(values) == 0 else values
