"""Generated problems whose evidence is known from a closed form or from quadrature."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import optimize, special, stats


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


def hierarchical(n_groups: int, centred: bool) -> Problem:
    """Group means that the data barely tell apart: a funnel, when centred."""
    y = 2 + 1.2 * np.random.default_rng(14).normal(size=n_groups)
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 3)
        if centred:
            means = pm.Normal("means", mu, tau, shape=n_groups)
        else:
            means = mu + tau * pm.Normal("z", shape=n_groups)
        pm.Normal("y", means, 1, observed=y)

    def from_cube(u: np.ndarray) -> np.ndarray:
        mu, tau, z = (
            5 * special.ndtri(u[0]),
            3 * special.ndtri((1 + u[1]) / 2),
            special.ndtri(u[2:]),
        )
        return np.append([mu, tau], mu + tau * z if centred else z)

    taus = (np.arange(1000) + 0.5) / 100
    terms = [
        stats.multivariate_normal(cov=25 + (1 + t**2) * np.eye(n_groups)).logpdf(y) for t in taus
    ]
    truth = special.logsumexp(terms + stats.halfnorm.logpdf(taus, 0, 3)) - np.log(100)
    return Problem(model, truth, from_cube)


def mixture(centres: tuple[float, ...]) -> Problem:
    """Unordered components of unit width, so one mode for each labelling."""
    rng, k = np.random.default_rng(15), len(centres)
    y = rng.choice(centres, 100) + rng.normal(size=100)
    with pm.Model() as model:
        pm.NormalMixture("y", np.ones(k) / k, pm.Normal("mu", 0, 5, shape=k), 1, observed=y)

    grid, step = np.linspace(-7, 7, 141, retstep=True)
    likelihood, log_prior = stats.norm.pdf(y, grid[:, None]) / k, stats.norm.logpdf(grid, 0, 5)
    slabs = [
        np.log(likelihood + likelihood[list(rest)].sum(axis=0)).sum(axis=1)
        + log_prior
        + log_prior[list(rest)].sum()
        for rest in np.ndindex((len(grid),) * (k - 1))
    ]
    truth = special.logsumexp(slabs) + k * np.log(step)
    return Problem(model, truth, lambda u: 5 * special.ndtri(u))


def ripples() -> Problem:
    """Sixteen narrow peaks in a square, from a separable likelihood."""
    with pm.Model() as model:
        x = pm.Uniform("x", 0, 8 * np.pi, shape=2)
        pm.Potential("ripples", (40 * pt.sin(x)).sum())
    return Problem(model, 2 * np.log(special.i0(40)))


def ordered() -> Problem:
    """A prior that keeps 1/4! of its mass, with a likelihood that ignores the order."""
    with pm.Model() as model:
        transform = pm.distributions.transforms.ordered
        x = pm.Normal("x", shape=4, transform=transform, initval=np.arange(4.0))
        pm.Normal("y", x.sum(), 1, observed=1.5)
    return Problem(model, stats.norm.logpdf(1.5, 0, 5**0.5))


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
    "hierarchical": partial(hierarchical, 8, centred=True),
    "two-moded": partial(mixture, (-3.0, 3.0)),
    "six-moded": partial(mixture, (-4.0, 0.0, 2.0)),
    "sixteen-moded": ripples,
    "30 groups, centred": partial(hierarchical, 30, centred=True),
    "30 groups, non-centred": partial(hierarchical, 30, centred=False),
    "ordered": ordered,
    "discrete": unknown_count,
}
