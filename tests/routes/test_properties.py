"""Invariances that hold whatever the model."""

from functools import cache

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import assert_right, build, run
from hypothesis import given, settings
from hypothesis import strategies as st
from pymc.distributions import transforms
from scipy import stats

CHAIN = np.eye(4, k=1, dtype=int) + np.eye(4, k=-1, dtype=int)

# Each takes a positive pm.Data. Related priors share a model, which saves compilations.
PRIORS = {
    "real": lambda a: (pm.Normal("n", a, a), pm.StudentT("t", 1 + a), pm.Laplace("l", 0, a)),
    "heavy tails": lambda a: (pm.Cauchy("c", 0, a), pm.HalfCauchy("h", a), pm.Pareto("p", a, 1)),
    "positive": lambda a: (pm.Gamma("g", a, 2), pm.InverseGamma("i", a, 1), pm.Weibull("w", a, 1)),
    "bounded": lambda a: (pm.Beta("b", a, 2), pm.Uniform("u", 0, pm.Exponential("e", a))),
    "truncated": lambda a: (
        pm.TruncatedNormal("n", 0, 1, lower=0.5, upper=3),
        pm.Truncated("g", pm.Gamma.dist(2, a), lower=1, upper=4),
    ),
    "simplex": lambda a: (pm.Dirichlet("d", a * np.ones(3)), pm.StickBreakingWeights("s", a, 2)),
    "multivariate": lambda a: (
        pm.MvNormal("m", np.zeros(2), a * np.array([[1, 0.9], [0.9, 1]])),
        pm.MvStudentT("t", 4, mu=np.zeros(2), scale=a * np.eye(2)),
        pm.ZeroSumNormal("z", a, shape=3),
    ),
    "series": lambda a: (
        pm.GaussianRandomWalk("w", sigma=a, init_dist=pm.Normal.dist(), steps=2),
        pm.AR("r", [0.5], sigma=a, init_dist=pm.Normal.dist(), steps=2),
    ),
    "mixture": lambda a: pm.NormalMixture("m", [0.3, 0.7], [-2, 2], a * np.array([0.1, 1])),
    "derived": lambda a: pm.CustomDist("c", a, dist=lambda a, size: a + pm.Normal.dist(size=size)),
    "circular": lambda a: pm.VonMises("v", 3.0, a),
    "discrete": lambda a: (pm.Poisson("p", a), pm.Geometric("g", a / 4), pm.Bernoulli("b", a / 4)),
    "ordered": lambda a: pm.Normal(
        "o", 0, a, shape=4, transform=transforms.ordered, initval=np.arange(4.0)
    ),
    "spatial": lambda a: (pm.ICAR("i", W=CHAIN, sigma=a), pm.CAR("c", np.zeros(4), CHAIN, 0.5, a)),
    "correlation": lambda a: pm.LKJCorr("c", n=2, eta=2.0) * pm.LogNormal("s", 0, a),
    "hand-written": lambda a: pm.CustomDist("c", a, logp=lambda value, a: -a * value**4),
}


@cache
def uninformed(name):
    return build(lambda: (PRIORS[name](pm.Data("a", 1.0)), pm.Potential("one", pt.constant(0.0))))


@pytest.mark.slow
@pytest.mark.parametrize("name", PRIORS)
@settings(max_examples=2)
@given(a=st.floats(0.6, 3), seed=st.integers(0, 2**16))
def test_an_uninformative_likelihood_gives_log_evidence_zero(name, a, seed):
    model = uninformed(name)
    pm.set_data({"a": a}, model=model)
    assert_right(run(model, random_seed=seed, target_se=0.02), 0.0)


COUNTS, VALUES = np.array([2, 4, 3]), np.array([0.4, -0.2, 1.3])


@settings(max_examples=6)
@given(
    names=st.lists(st.text("abµ_ é", min_size=1, max_size=4), min_size=4, max_size=4, unique=True),
    reverse=st.booleans(),
    unit=st.sampled_from([1e-17, 1e-3, 1.0, 1e3]),
    inverted=st.booleans(),
)
def test_names_order_and_parametrisation_change_nothing(names, reverse, unit, inverted):
    def counts():
        rate = 1 / pm.InverseGamma(names[0], 3, 1) if inverted else pm.Gamma(names[0], 3, 1)
        pm.Poisson(names[1], rate, observed=COUNTS)

    def values():
        pm.Normal(names[3], pm.Normal(names[2], 5 * unit, unit) / unit - 5, 1, observed=VALUES)

    truth = stats.nbinom.logpmf(9, 3, 1 / 4) + stats.multinomial.logpmf(COUNTS, 9, [1 / 3] * 3)
    truth += stats.multivariate_normal(cov=np.eye(3) + 1).logpdf(VALUES)
    assert_right(run(lambda: (values(), counts()) if reverse else (counts(), values())), truth)
