"""Models as users write them, on generated data."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
from scipy.special import expit

from ..latent.models import codes, gaussian_chain


def logistic(rng: np.random.Generator) -> None:
    """1,000 rows and 8 predictors."""
    x = rng.normal(size=(1000, 8))
    y = rng.binomial(1, expit(x @ rng.normal(0, 0.6, 8) - 0.4))
    logit = pm.Normal("intercept", 0, 2.5) + x @ pm.Normal("beta", 0, 1, shape=8)
    pm.Bernoulli("y", logit_p=logit, observed=y)


def zero_inflated(rng: np.random.Generator) -> None:
    """1,000 overdispersed counts, of which so few are extra zeros that their share is skewed."""
    x = np.column_stack([rng.integers(2, size=(1000, 2)), rng.normal(size=(1000, 3))])
    mean = np.exp(0.5 + x @ [-0.2, 0.15, -0.15, 0.0, 0.3])
    y = rng.negative_binomial(2.5, 2.5 / (2.5 + mean)) * (rng.random(1000) < 0.96)
    mu = pm.math.exp(pm.Normal("intercept", 0, 2) + x @ pm.Normal("beta", shape=5))
    psi, alpha = pm.Beta("psi", 1, 1), pm.Gamma("alpha", 2, 0.1)
    pm.ZeroInflatedNegativeBinomial("y", psi=psi, mu=mu, alpha=alpha, observed=y)


def classifier(rng: np.random.Generator) -> None:
    """60 correlated predictors and 200 rows, which they nearly separate."""
    lags = abs(np.subtract.outer(np.arange(60), np.arange(60)))
    x = rng.multivariate_normal(np.zeros(60), 0.8**lags, 200, method="cholesky")
    y = rng.binomial(1, expit(x @ rng.normal(0, 0.4, 60)))
    logit = pm.Normal("intercept") + x @ pm.Normal("beta", shape=60)
    pm.Bernoulli("y", logit_p=logit, observed=y)


def ordinal(rng: np.random.Generator) -> None:
    """500 answers on a five-point scale."""
    x = rng.normal(size=(500, 3))
    y = np.digitize(rng.logistic(x @ [0.8, -0.4, 0.1]), [-2, -0.6, 0.5, 1.8])
    ordered = pm.distributions.transforms.ordered
    cuts = pm.Normal("cuts", 0, 3, shape=4, transform=ordered, initval=np.arange(4.0) - 1.5)
    pm.OrderedLogistic("y", x @ pm.Normal("beta", shape=3), cuts, observed=y, compute_p=False)


def censored(rng: np.random.Generator) -> None:
    """300 heavy-tailed measurements, a fifth of them at the instrument's limit."""
    x = rng.normal(size=(300, 2))
    y = np.minimum(1 + x @ [0.8, -0.5] + 0.7 * rng.standard_t(4, 300), 2.0)
    mu = pm.Normal("intercept", 0, 3) + x @ pm.Normal("beta", shape=2)
    latent = pm.StudentT.dist(pm.Gamma("nu", 2, 0.1), mu=mu, sigma=pm.HalfNormal("sigma", 2))
    pm.Censored("y", latent, lower=None, upper=2.0, observed=y)


def gaussian_process(rng: np.random.Generator) -> None:
    """A marginal Gaussian process on 130 points."""
    x = np.sort(rng.uniform(-2, 2, 130))
    y = np.sin(3 * x) * np.exp(-(x**2) / 2) + rng.normal(0, 0.35, 130)
    size, length = pm.HalfNormal("size", 2), pm.LogNormal("length", -1, 1)
    gp = pm.gp.Marginal(cov_func=size**2 * pm.gp.cov.ExpQuad(1, length))
    gp.marginal_likelihood("y", X=x[:, None], y=y, sigma=pm.HalfNormal("noise", 1))


def mixture(rng: np.random.Generator) -> None:
    """300 points from three unordered components, with unknown weights and widths."""
    label = rng.choice(3, 300, p=[0.25, 0.45, 0.3])
    y = rng.normal(np.array([-4.0, 0.0, 3.5])[label], np.array([0.8, 1.0, 0.9])[label])
    w, mu = pm.Dirichlet("w", np.ones(3)), pm.Normal("mu", 0, 5, shape=3)
    pm.NormalMixture("y", w, mu, pm.LogNormal("sigma", 0, 0.5, shape=3), observed=y)


def binomial_hierarchy(rng: np.random.Generator) -> None:
    """21 plates in a factorial design, with a Gamma(0.01, 0.01) precision."""
    a, b = rng.integers(2, size=(2, 21))
    x, n = np.column_stack([np.ones(21), a, b, a * b]), rng.integers(5, 80, 21)
    y = rng.binomial(n, expit(x @ [-0.5, 0.1, 1.3, -0.8] + rng.normal(0, 0.3, 21)))
    plate = pm.Normal("plate", tau=pm.Gamma("precision", 0.01, 0.01), shape=21)
    pm.Binomial("y", n, logit_p=x @ pm.Normal("beta", 0, 10, shape=4) + plate, observed=y)


def random_slopes(rng: np.random.Generator) -> None:
    """60 subjects on 10 days, with correlated intercepts and slopes."""
    subject, day = np.divmod(np.arange(600), 10)
    truth = rng.multivariate_normal([2.5, 0.1], [[0.06, 0.002], [0.002, 0.004]], 60)
    y = rng.normal(truth[subject, 0] + truth[subject, 1] * day, 0.25)
    sd = pm.HalfNormal.dist(0.5)
    root, _, _ = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=sd)
    effects = pm.Normal("mean", [2.5, 0], 1, shape=2) + pm.Normal("z", shape=(60, 2)) @ root.T
    mu = effects[subject, 0] + effects[subject, 1] * day
    pm.Normal("y", mu, pm.HalfNormal("noise", 1), observed=y)


def binary_mixed(rng: np.random.Generator) -> None:
    """1,500 binary outcomes of 250 patients."""
    patient, x = codes(250, 1500, rng), rng.normal(size=(1500, 2))
    y = rng.binomial(1, expit(x @ [0.7, -0.3] - 1 + rng.normal(0, 1.5, 250)[patient]))
    effect = pm.HalfNormal("spread", 2) * pm.Normal("z", shape=250)
    logit = pm.Normal("intercept", 0, 2.5) + x @ pm.Normal("beta", shape=2) + effect[patient]
    pm.Bernoulli("y", logit_p=logit, observed=y)


class Case(NamedTuple):
    """A model's builder, which takes the seed of its data, and the precision that is asked for."""

    build: Callable[[int], pm.Model]
    target_se: float = 0.01


def _case(write: Callable[[np.random.Generator], None], target_se: float = 0.01) -> Case:
    def build(seed: int) -> pm.Model:
        with pm.Model() as model:
            write(np.random.default_rng(seed))
        return model

    return Case(build, target_se)


MANY_LATENT = 0.05
CASES = {
    "logistic": _case(logistic),
    "zero_inflated": _case(zero_inflated),
    "classifier": _case(classifier),
    "ordinal": _case(ordinal),
    "censored": _case(censored),
    "gaussian_process": _case(gaussian_process),
    "mixture": _case(mixture),
    "binomial_hierarchy": _case(binomial_hierarchy),
    "random_slopes": _case(random_slopes, MANY_LATENT),
    "binary_mixed": _case(binary_mixed, MANY_LATENT),
    "local_level": Case(lambda seed: gaussian_chain(502, seed), MANY_LATENT),
}
