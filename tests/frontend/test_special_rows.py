"""Slow special functions skip repeated and unused rows, and the density stays the same."""

import numpy as np
import pymc as pm
import pytest
from cases import build
from scipy import stats

import marglik

RNG = np.random.default_rng(0)
X = RNG.normal(size=100)
COUNTS, READINGS = RNG.integers(6, size=100), np.clip(RNG.normal(size=100), -1.5, 1.2)


def counts(y=COUNTS):
    mu = pm.math.exp(pm.Normal("b") * X)
    pm.ZeroInflatedNegativeBinomial("y", 0.8, mu, pm.math.exp(pm.Normal("a")), observed=y)


def counts_by_scipy(b, a, y=COUNTS):
    mass = stats.nbinom.pmf(y, np.exp(a), 1 / (1 + np.exp(b * X - a)))
    return np.log(0.8 * mass + 0.2 * (y == 0))


def censored():
    latent = pm.StudentT.dist(mu=pm.Normal("b") * X, nu=pm.math.exp(pm.Normal("a")))
    pm.Censored("y", latent, lower=-1.5, upper=1.2, observed=READINGS)


def censored_by_scipy(b, a):
    t, y = stats.t(np.exp(a), b * X), READINGS
    return np.select([y == -1.5, y == 1.2], [t.logcdf(y), t.logsf(y)], t.logpdf(y))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("define", "expected", "function"),
    [(counts, counts_by_scipy, "lgamma"), (censored, censored_by_scipy, "custom_jvp_call")],
)
def test_fewer_rows_give_the_same_density_and_slope(define, expected, function):
    target, point = marglik.Target(build(define)), np.array([0.4, 1.1])
    np.testing.assert_allclose(target.pointwise_log_likelihood(point[None])[0], expected(*point))
    slopes = [(expected(*point + h) - expected(*point - h)).sum() / 2e-5 for h in 1e-5 * np.eye(2)]
    np.testing.assert_allclose(target.gradients(point[None], prior=0)[2][0], slopes, rtol=1e-4)

    traceable = target.traceable()
    steps = traceable.parts.trace(point, traceable.data).jaxpr.eqns
    sizes = [step.outvars[0].aval.size for step in steps if step.primitive.name == function]
    assert 1 < max(sizes) < 30


def test_new_data_are_not_taken_for_the_old_rows():
    model, point = build(lambda: counts(pm.Data("counts", COUNTS))), np.array([[0.4, 1.1]])
    marglik.Target(model).log_densities(point)
    pm.set_data({"counts": (new := np.arange(100))}, model=model)
    found = marglik.Target(model).pointwise_log_likelihood(point)[0]
    np.testing.assert_allclose(found, counts_by_scipy(*point[0], new))
