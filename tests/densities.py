"""Densities written in NumPy, on which the numerical code is tested without PyMC."""

import numpy as np
import pytest
from scipy import special, stats

from marglik.numerics.budget import Budget
from marglik.numerics.density import PriorDraws
from marglik.numerics.problem import Problem
from marglik.numerics.structure import Block, Structure


def normal(x, mean=0.0, sd=1.0):
    """Log densities; SciPy's take far longer on small arrays."""
    return -0.5 * ((x - mean) / sd) ** 2 - np.log(sd) - 0.5 * np.log(2 * np.pi)


class Toy:
    """A `Density` with independent Normal(0, sd) priors, unless `log_prior` and `draw` are given.

    ``rows(points)`` is the pointwise log likelihood. Gradients are central differences.
    """

    has_gradient, cost, relaxed = True, 1, None

    def __init__(self, rows, dim=1, sd=1.0, blocks=None, log_prior=None, draw=None, **structure):
        self.rows, self.dim, self.initial_point = rows, dim, np.zeros(dim)
        self.log_prior = log_prior or (lambda x: normal(x, 0, sd).sum(axis=1))
        self.draw = draw or (lambda n, rng: sd * rng.standard_normal((n, dim)))
        self.structure = Structure(blocks or (Block("x", slice(0, dim), (dim,)),), **structure)
        with np.errstate(all="ignore"):
            self.n_observations = rows(np.zeros((1, dim))).shape[1]

    def log_densities(self, points, rows=None):
        pointwise = self.pointwise(points)
        kept = pointwise if rows is None else pointwise[:, rows]
        return self.log_prior(self._rounded(points)), kept.sum(axis=1)

    def gradients(self, points, prior=1.0, likelihood=1.0, rows=None):
        shifts = 1e-5 * np.concatenate([np.eye(self.dim), -np.eye(self.dim)])
        around = self.log_densities((points[:, None] + shifts).reshape(-1, self.dim), rows)
        total = prior * around[0] + likelihood * around[1]
        ahead, behind = np.split(total.reshape(len(points), -1), 2, axis=1)
        return *self.log_densities(points, rows), (ahead - behind) / 2e-5

    def pointwise(self, points):
        return self.rows(self._rounded(points))

    def terms(self, points):
        return dict(zip(("x", "y"), self.log_densities(points), strict=True))

    def draw_prior(self, n, rng, held=()):
        return PriorDraws(self.draw(n, rng), np.zeros(n, dtype=bool))

    def _rounded(self, points):
        return np.where(self.structure.discrete, np.floor(points + 0.5), points)


def problem_of(density, seed=0, target_se=0.02):
    return Problem(density, np.random.default_rng(seed), Budget(target_se))


def failed(result):
    return {check.name for check in result.checks if not check.passed}


def assert_near(result, truth, largest_se=0.05):
    assert result.reliable, result.failures
    assert result.se <= largest_se
    assert result.value == pytest.approx(truth, abs=max(4 * result.se, 0.005))


def regression():
    """Three correlated coefficients: the density, its log evidence, and its posterior."""
    design = np.vander(np.linspace(0, 1, 12), 3)
    y = np.sin(np.arange(12.0))
    truth = stats.multivariate_normal(cov=0.09 * np.eye(12) + 4 * design @ design.T).logpdf(y)
    covariance = np.linalg.inv(design.T @ design / 0.09 + np.eye(3) / 4)
    posterior = stats.multivariate_normal(covariance @ design.T @ y / 0.09, covariance)
    return Toy(lambda x: normal(y, x @ design.T, 0.3), dim=3, sd=2.0), truth, posterior


def peaks(centres, widths, weights, sd=5.0):
    """A likelihood that is a mixture in one coordinate, and its log evidence."""
    centres, widths, logs = np.array(centres), np.array(widths), np.log(weights)

    def rows(x):
        return np.logaddexp.reduce(logs + normal(x, centres, widths), axis=1, keepdims=True)

    return Toy(rows, sd=sd), special.logsumexp(logs + normal(centres, 0, np.hypot(sd, widths)))


def funnel(n=6):
    """Neal's funnel, centred, whose likelihood leaves much of the posterior in the neck."""
    y = np.full(n, 0.5)

    def log_prior(x):
        return normal(x[:, 0], 0, 1.5) + normal(x[:, 1:], 0, np.exp(x[:, :1])).sum(axis=1)

    def draw(count, rng):
        log_sd = 1.5 * rng.standard_normal((count, 1))
        return np.hstack([log_sd, np.exp(log_sd) * rng.standard_normal((count, n))])

    blocks = Block("s", slice(0, 1), (), positive=True), Block("x", slice(1, n + 1), (n,))
    density = Toy(lambda x: normal(y, x[:, 1:]), n + 1, 1.0, blocks, log_prior, draw)
    return density, on_grid(lambda u: normal(u, 0, 1.5) + n * normal(0.5, 0, np.hypot(1, np.e**u)))


def on_grid(log_density, low=-12, high=12):
    grid, step = np.linspace(low, high, 200_001, retstep=True)
    return special.logsumexp(log_density(grid)) + np.log(step)
