"""Small tools for writing models whose evidence is known."""

import warnings

import numpy as np
import pymc as pm
from scipy import integrate, stats

import marglik

Y = np.array([0.3, 1.1, 0.7])


def build(define):
    """The model made by calling `define` inside a model context."""
    with warnings.catch_warnings(), pm.Model() as model:
        warnings.simplefilter("ignore")
        define()
    return model


def run(model, method="auto", **options):
    """Estimate with a fixed seed; `model` may be a function for `build`."""
    model = build(model) if not isinstance(model, pm.Model) else model
    return marglik.estimate(model, method, **{"random_seed": 0, "progressbar": False} | options)


def assert_right(result, truth, largest_se=0.05):
    """Reliable, precise, and within four standard errors of the truth."""
    assert result.reliable, result
    assert (result.se or 0) <= largest_se, result
    assert abs(result.value - truth) <= max(4 * (result.se or 0), 0.005), (result, truth)


def failed(result):
    """The names of the checks that failed."""
    return {check.name for check in result.checks if not check.passed}


def observe(location):
    """Observe `Y` around `location` with unit noise."""
    return pm.Normal("y", location, 1, observed=Y)


def log_quad(function, lower, upper):
    return np.log(integrate.quad(function, lower, upper, epsabs=0, epsrel=1e-9, limit=200)[0])


def location_evidence(density, lower, upper):
    """The evidence of `observe` when the location has `density`, renormalised on the range."""
    joint = log_quad(lambda x: density(x) * stats.norm.pdf(Y, x).prod(), lower, upper)
    return joint - log_quad(density, lower, upper)


def gaussian_evidence(covariance, mean=0.0):
    """The evidence of `observe` when the locations are jointly normal."""
    return stats.multivariate_normal(np.broadcast_to(mean, 3), np.eye(3) + covariance).logpdf(Y)


def normal_mean():
    """log Z = -4.0750 and LOO = -3.6467."""
    pm.Normal("y", pm.Normal("mu"), 1, observed=[0.5, 1.0, 1.5])


def two_clusters():
    """A label-switching mixture, and its evidence by quadrature."""
    rng = np.random.default_rng(4)
    data = rng.choice([-3.0, 3.0], 60) + rng.normal(size=60)
    grid, step = np.linspace(-5, 5, 101, retstep=True)
    half, prior = stats.norm.pdf(data, grid[:, None]) / 2, stats.norm.pdf(grid, 0, 5)
    joint = (half[:, None] + half).prod(axis=-1) * prior * prior[:, None]
    model = build(
        lambda: pm.NormalMixture("y", [0.5, 0.5], pm.Normal("mu", 0, 5, shape=2), 1, observed=data)
    )
    return model, np.log(joint.sum() * step**2)
