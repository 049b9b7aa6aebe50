"""Distributions that no other process can import still reach it."""

from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from distributed import Client
from pytensor.tensor.random.op import RandomVariable
from scipy import stats

from marglik import sweep

Y = np.array([0.5, 1.0, 1.5])


def logp(y, mu):
    return -0.5 * (y - mu) ** 2 - 0.5 * np.log(2 * np.pi)


def own_class(sd):
    class UnitRV(RandomVariable):
        name, signature, dtype = "unit", "()->()", "floatX"

    class Unit(pm.Continuous):
        rv_op = UnitRV()

        @classmethod
        def dist(cls, mu, **options):
            return super().dist([mu], **options)

        def logp(value, mu):
            return pm.logp(pm.Normal.dist(mu), value)

    Unit("y", pm.Normal("mu", 0, sd), observed=Y)


def models():
    """Each way to write mu ~ Normal(0, sd) and y ~ Normal(mu, 1), with local functions."""
    noise = np.ones(3)

    def closure(y, mu):
        return pm.logp(pm.Normal.dist(mu, noise), y)

    def shifted(mu, size):
        return mu + pm.Normal.dist(size=size)

    def observed(**functions):
        return lambda sd: pm.CustomDist("y", pm.Normal("mu", 0, sd), observed=Y, **functions)

    def prior(sd):
        mu = pm.CustomDist(
            "mu",
            sd,
            logp=lambda x, sd: pm.logp(pm.Normal.dist(0, sd), x),
            random=lambda sd, rng, size: rng.normal(0, sd, size),
        )
        pm.Normal("y", mu, observed=Y)

    def censored(sd):  # which needs the cdf, though no value is at the limit
        latent = pm.CustomDist.dist(
            pm.Normal("mu", 0, sd),
            logp=closure,
            logcdf=lambda y, mu, **_: pm.logcdf(pm.Normal.dist(mu), y),  # PyMC 5 passes options
        )
        pm.Censored("y", latent, lower=-9, upper=None, observed=Y)

    return {
        "logp": observed(logp=closure),
        "dist": observed(dist=shifted),
        "dist and logp": observed(dist=lambda mu, size: pm.Flat.dist(size=size), logp=closure),
        "random": prior,
        "logcdf": censored,
        "own class": own_class,
    }


def log_evidence(sd, noise=1.0):
    return stats.multivariate_normal(cov=noise**2 * np.eye(3) + sd**2).logpdf(Y)


@pytest.fixture(scope="module", params=["processes", "dask"])
def executor(request):
    if request.param == "processes":
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            yield pool
    else:
        where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with Client(n_workers=1, threads_per_worker=1, set_as_default=False, **where) as client:
            yield client.get_executor()


@pytest.mark.slow
@pytest.mark.parametrize("way", models())
def test_a_custom_distribution_gives_the_right_value_elsewhere(way, executor, tmp_path):
    with pm.Model() as model:
        models()[way](pm.Data("sd", 1.0))
    options = {"executor": executor, "checkpoint": tmp_path, "random_seed": 0}
    curves = sweep(model, {"sd": [0.5, 2.0]}, **options).squeeze()
    assert curves["reliable"].all(), curves["reason"].values
    np.testing.assert_allclose(curves["value"], [log_evidence(0.5), log_evidence(2)], atol=0.05)


def test_a_threads_copy_and_the_model_each_keep_their_own_data():
    with pm.Model() as model:
        sd = pm.Data("sd", 1.0)
        mu = pm.Normal("mu", 0, sd)
        pm.CustomDist("y", mu, logp=lambda y, mu: logp(y / sd, mu / sd) - pt.log(sd), observed=Y)
    with ThreadPoolExecutor(1) as thread:
        curves = sweep(model, {"sd": [0.5, 2.0]}, ["laplace"], executor=thread).squeeze()
    right = [log_evidence(0.5, 0.5), log_evidence(2, 2)]
    np.testing.assert_allclose(curves["value"], right, atol=1e-4)
    own = pm.logp(model["y"], Y).eval({mu: 0.0}, mode="FAST_COMPILE")
    np.testing.assert_allclose(own, stats.norm.logpdf(Y))
