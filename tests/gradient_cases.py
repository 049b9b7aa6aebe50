"""Plain PyMC models with known evidence, shared so that each is compiled once."""

from functools import cache

import numpy as np
import pymc as pm
from cases import build
from families import parabola

PARABOLA = -35.933252


def parabola_model():
    x, y = parabola()

    def define():
        design = pm.Data("X", np.vander(x, 3, increasing=True), dims=("row", "term"))
        pm.Normal("y", design @ pm.Normal("w", dims="term"), 0.5, observed=y, dims="row")

    return build(define)


shared_parabola = cache(parabola_model)


@cache
def _bowl(dim):
    def define():
        curvature, w = pm.Data("curvature", np.ones(dim)), pm.Normal("w", shape=dim)
        pm.Potential("likelihood", -0.5 * ((curvature - 1) * w**2).sum())

    return build(define)


def bowl(curvatures):
    """A Gaussian posterior with these curvatures under a standard normal prior, and its log Z."""
    model = _bowl(len(curvatures))
    pm.set_data({"curvature": np.array(curvatures, dtype=float)}, model=model)
    return model, -0.5 * np.log(curvatures).sum()


def conditioned(condition):
    return bowl(10 * np.geomspace(1, condition, 10))


def with_density(log_density, prior_sd=3.0):
    """A model of one variable whose joint density is the one given."""

    def define():
        w = pm.Normal("w", 0, prior_sd)
        pm.Potential("likelihood", log_density(w) - pm.logp(pm.Normal.dist(0, prior_sd), w))

    return build(define)


def mixture(weights, means, sds):
    return with_density(lambda w: pm.logp(pm.NormalMixture.dist(weights, means, sds), w))


def assert_near(value, se, expected, slack=0.0):
    """Within four standard errors, plus the rounding or error of the reference."""
    assert abs(value - expected) <= 4 * se + slack, (value, se, expected)


def assert_at_step(result, step, expected):
    at = result.details.sel(step=step)
    assert_near(float(at["bound"]), float(at["se"]), expected)
