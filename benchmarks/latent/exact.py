"""Exact answers in NumPy and SciPy alone: latent variables first, and then the few others.

`gaussian`, `groups`, `crossed_binary` and `chain` give the log likelihood of the global parameters,
with the latent variables integrated out. `integrate` then takes the integral over those. Every
quadrature is a trapezoid rule, whose error on a bump of width w at spacing h is 2 exp(-2π²w²/h²).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import linalg, optimize, sparse, special

Family = Literal["Normal", "Poisson", "Bernoulli", "volatility"]

LOG_2PI = np.log(2 * np.pi)
INNER_SPACING = 0.9  # in widths of the narrowest bump
OUTER_SPACING = {1: 0.25, 2: 0.6, 3: 1.0, 4: 1.2}  # in standard deviations, by dimension
REACH = 7.0  # of a latent variable, in standard deviations of its prior
DEPTH = 11.0  # nats below the mode at which the outer grid ends


@dataclass(frozen=True)
class Rows:
    """Observations, each of which sees one latent variable, `unit`, through a predictor.

    The predictor is the mean of a Normal with sd 1, the log rate of a Poisson, the logit of a
    Bernoulli, or for "volatility" the log variance of a Normal with mean 0.
    """

    family: Family
    y: np.ndarray
    unit: np.ndarray
    n_units: int

    @cached_property
    def incidence(self) -> sparse.csr_array:
        """Units by rows."""
        entries = np.ones(len(self.y)), (self.unit, np.arange(len(self.y)))
        return sparse.csr_array(entries, shape=(self.n_units, len(self.y)))

    @cached_property
    def information(self) -> float:
        """About the largest curvature of any unit's log likelihood."""
        return float((self.incidence @ (1 + self.y * (self.family == "Poisson"))).max())

    def table(self, nodes: np.ndarray, offset: np.ndarray | float = 0.0) -> np.ndarray:
        """Each unit's log likelihood, were its latent variable at each of the nodes."""
        y, eta = self.y[:, None], np.reshape(offset, (-1, 1)) + nodes
        if self.family == "Normal":
            terms = -0.5 * (LOG_2PI + (y - eta) ** 2)
        elif self.family == "Poisson":
            terms = y * eta - np.exp(eta) - special.gammaln(y + 1)
        elif self.family == "Bernoulli":
            terms = y * eta - np.log1p(np.exp(eta))
        else:
            terms = -0.5 * (LOG_2PI + eta + y**2 * np.exp(-eta))
        return self.incidence @ terms


def gaussian(loadings: np.ndarray) -> Callable[[np.ndarray, np.ndarray | float, float], float]:
    """The log density of `residual = loadings @ (scales * z) + noise * e`, for standard z and e."""
    n_rows, n_latent = loadings.shape
    gram = loadings.T @ loadings

    def log_likelihood(residual: np.ndarray, scales: np.ndarray | float, noise: float) -> float:
        ratio, r = np.broadcast_to(scales / noise, n_latent), residual / noise
        root = linalg.cholesky(np.eye(n_latent) + gram * np.outer(ratio, ratio), lower=True)
        explained = linalg.solve_triangular(root, ratio * (r @ loadings), lower=True)
        log_root = n_rows * np.log(noise) + np.log(np.diag(root)).sum()
        return float(-0.5 * (n_rows * LOG_2PI + r @ r - explained @ explained) - log_root)

    return log_likelihood


def icar_root(adjacency: np.ndarray, zero_sum_stdev: float = 0.001) -> np.ndarray:
    """R such that R z has the density of `pm.ICAR` divided by its mass, as marglik divides it."""
    laplacian = np.diag(adjacency.sum(axis=1)) - adjacency
    precision = laplacian + (zero_sum_stdev * len(adjacency)) ** -2.0
    return np.linalg.cholesky(np.linalg.inv(precision))


def groups(rows: Rows, offset: np.ndarray | float, spread: float) -> float:
    """The log likelihood when the predictor is `offset` plus its group's Normal(0, spread)."""
    nodes, log_weights = _normal_rule(spread, rows.information)
    return _sum_of_logs(rows.table(nodes, offset) + log_weights)


def crossed_binary(yes: np.ndarray, no: np.ndarray) -> Callable[[np.ndarray, float], float]:
    """The log likelihood of a small factor's effects, and of the spread of a large factor's.

    `yes` and `no` count the Bernoulli rows, by level of the large factor and of the small one.
    """
    counts, information = np.hstack([yes, no]).astype(float), (yes + no).sum(axis=1).max() / 2

    def log_likelihood(effects: np.ndarray, spread: float) -> float:
        nodes, log_weights = _normal_rule(spread, information)
        logit = effects[:, None] + nodes
        return _sum_of_logs(counts @ special.log_expit(np.vstack([logit, -logit])) + log_weights)

    return log_likelihood


def chain(
    rows: Rows, mean: float, rho: float, step: float, first_sd: float, span: tuple[float, float]
) -> float:
    """The log likelihood, by a grid filter, when the predictor is `mean` plus an autoregression.

    The state starts as Normal(0, first_sd) and moves to Normal(rho * state, step). The posterior
    of every predictor must lie within `span`.
    """
    spacing = INNER_SPACING / np.sqrt(min(step, first_sd) ** -2 + rows.information)
    nodes = np.arange(*span, spacing) - mean

    def mass(deviation: np.ndarray, sd: float) -> np.ndarray:
        exponent = np.maximum(-0.5 * (deviation / sd) ** 2, -200)  # subnormal numbers are slow
        return np.exp(exponent - LOG_2PI / 2) * spacing / sd

    table = rows.table(nodes + mean)
    peaks, totals = table.max(axis=1), []
    transition, state = mass(nodes[:, None] - rho * nodes, step), mass(nodes, first_sd)
    for likelihood in np.exp(np.maximum(table - peaks[:, None], -200)):
        totals.append(state @ likelihood)
        state = transition @ (state * likelihood / totals[-1])
    return float(peaks.sum() + np.log(totals).sum())


def integrate(log_density: Callable[[np.ndarray], float], start: np.ndarray) -> float:
    """The log integral of a smooth density with one mode, over one to four real coordinates.

    The grid is whitened at the mode, and grows outwards for as long as the density matters.
    """
    dim = len(start)
    options = {"initial_simplex": start + 0.2 * np.eye(dim + 1, dim), "xatol": 0.01, "fatol": 0.01}
    best = optimize.minimize(
        lambda x: -log_density(x), start, method="Nelder-Mead", options=options
    )
    curvatures, directions = np.linalg.eigh(-_hessian(log_density, best.x))
    axes = OUTER_SPACING[dim] * directions / np.sqrt(np.maximum(curvatures, 4.0))

    values: dict[tuple[int, ...], float] = {}
    waiting = [(0,) * dim]
    while waiting:
        if (node := waiting.pop()) not in values:
            values[node] = log_density(best.x + axes @ node)
            if values[node] > -best.fun - DEPTH:
                waiting += [
                    (*node[:i], node[i] + move, *node[i + 1 :])
                    for i in range(dim)
                    for move in (-1, 1)
                ]
    return float(special.logsumexp(list(values.values())) + np.linalg.slogdet(axes)[1])


def _hessian(function: Callable[[np.ndarray], float], x: np.ndarray, h: float = 0.02) -> np.ndarray:
    def second(a: np.ndarray, b: np.ndarray) -> float:
        return function(x + a + b) - function(x + a - b) - function(x - a + b) + function(x - a - b)

    moves = h * np.eye(len(x))
    return np.array([[second(a, b) for a in moves] for b in moves]) / (2 * h) ** 2


def _normal_rule(spread: float, information: float) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and log weights for a mean over Normal(0, spread) of a likelihood of this curvature."""
    spacing = INNER_SPACING / np.sqrt(1 + information * spread**2)
    z = np.arange(-REACH, REACH + spacing, spacing)
    return spread * z, np.log(spacing) - 0.5 * (LOG_2PI + z**2)


def _sum_of_logs(table: np.ndarray) -> float:
    """The sum over rows of their log-sum-exp, without the overhead of SciPy's."""
    peaks = table.max(axis=1)
    return float(peaks.sum() + np.log(np.exp(table - peaks[:, None]).sum(axis=1)).sum())
