"""The benchmarks' problems, whose evidence is known from a closed form or from quadrature.

Most come from `marglik.problems`. Those defined here are larger, discrete, or needed at many sizes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import optimize, special, stats

import marglik.problems


@dataclass(frozen=True)
class Problem:
    """A model, its log evidence, and its prior as a map from the unit cube to its variables."""

    model: pm.Model
    log_evidence: float
    from_cube: Callable[[np.ndarray], np.ndarray] | None = None


def polynomial(degree: int) -> Problem:
    """Monomials with unknown noise on 50 points from a cubic; collinear at degree 9."""
    x = np.linspace(-1, 1, 50)
    y = 0.4 - x + 0.6 * x**2 + 2 * x**3 + 0.3 * np.random.default_rng(11).normal(size=50)
    design = np.vander(x, degree + 1, increasing=True)
    with pm.Model() as model:
        sd = pt.sqrt(pm.InverseGamma("variance", 2, 0.5))
        pm.Normal("y", design @ pm.Normal("beta", 0, 5 * sd, shape=degree + 1), sd, observed=y)

    def from_cube(u: np.ndarray) -> np.ndarray:
        variance = 0.5 / special.gammainccinv(2, u[0])
        return np.append(variance, 5 * np.sqrt(variance) * special.ndtri(u[1:]))

    shape = (np.eye(50) + 25 * design @ design.T) / 4
    return Problem(model, stats.multivariate_t(shape=shape, df=4).logpdf(y), from_cube)


def linear() -> Problem:
    """50 correlated predictors and 500 rows."""
    rng = np.random.default_rng(12)
    lags = abs(np.subtract.outer(np.arange(50), np.arange(50)))
    design = rng.multivariate_normal(np.zeros(50), 0.9**lags, 500, method="cholesky")
    y = design @ rng.normal(size=50) + rng.normal(size=500)
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Normal("beta", shape=50), 1, observed=y)
    truth = stats.multivariate_normal(cov=np.eye(500) + design @ design.T).logpdf(y)
    return Problem(model, truth, special.ndtri)


def logistic(n_rows: int = 300) -> Problem:
    """Three coefficients; the reference is Gauss-Hermite quadrature around the mode."""
    rng = np.random.default_rng(13)
    design = np.column_stack([np.ones(n_rows), rng.normal(size=(n_rows, 2))])
    y = rng.random(n_rows) < special.expit(design @ [0.3, 1.0, -0.7])
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=design @ pm.Normal("beta", 0, 3, shape=3), observed=y)

    def log_joint(beta: np.ndarray) -> float:
        fit = special.log_expit(np.where(y, 1, -1) * (design @ beta)).sum()
        return fit + stats.norm.logpdf(beta, 0, 3).sum()

    mode = optimize.minimize(lambda beta: -log_joint(beta), np.zeros(3)).x
    p = special.expit(design @ mode)
    scale = np.linalg.cholesky(np.linalg.inv(design.T * p * (1 - p) @ design))
    nodes, weights = special.roots_hermitenorm(7)
    index = np.indices((7, 7, 7)).reshape(3, -1).T
    terms = [log_joint(mode + scale @ z) + z @ z / 2 for z in nodes[index]]
    truth = special.logsumexp(terms, b=weights[index].prod(axis=1)) + np.linalg.slogdet(scale)[1]
    return Problem(model, truth, lambda u: 3 * special.ndtri(u))


def from_catalogue(
    name: str, from_cube: Callable[[np.ndarray], np.ndarray] | None = None
) -> Problem:
    """A problem of `marglik.problems`, with the map that the nested samplers need."""
    problem = marglik.problems.load(name)
    return Problem(problem.model, problem.log_evidence, from_cube)


def schools_from_cube(u: np.ndarray) -> np.ndarray:
    """The prior of the centred eight schools: their mean, their scale and the effects."""
    mu, tau = 5 * special.ndtri(u[0]), 5 * np.tan(np.pi * u[1] / 2)
    return np.append([mu, tau], mu + tau * special.ndtri(u[2:]))


def means_from_cube(u: np.ndarray) -> np.ndarray:
    """The prior of a mixture's means."""
    return 5 * special.ndtri(u)


def unknown_count() -> Problem:
    """An unbounded discrete variable, tied to a continuous one."""
    y, totals = np.array([16, 18, 22, 25, 27]), np.arange(27, 200)
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", 50), pm.Beta("p", 2, 2), observed=y)
    terms = stats.poisson.logpmf(totals, 50) + np.log(special.comb(totals[:, None], y)).sum(axis=1)
    terms += special.betaln(2 + y.sum(), 2 + 5 * totals - y.sum()) - special.betaln(2, 2)
    return Problem(model, special.logsumexp(terms))


PROBLEMS: dict[str, Callable[[], Problem]] = {
    "regular": partial(polynomial, 3),
    "collinear": partial(polynomial, 9),
    "50-dimensional": linear,
    "logistic": logistic,
    "hierarchical": partial(from_catalogue, "eight_schools_centred", schools_from_cube),
    "two-moded": partial(from_catalogue, "two_means", means_from_cube),
    "six-moded": partial(from_catalogue, "three_means"),
    "sixteen-moded": partial(from_catalogue, "ripples"),
    "30 groups, centred": partial(from_catalogue, "similar_groups_centred"),
    "30 groups, non-centred": partial(from_catalogue, "similar_groups"),
    "ordered": partial(from_catalogue, "ordered"),
    "discrete": unknown_count,
}
