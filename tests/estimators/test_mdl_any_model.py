"""Code lengths of models written in plain PyMC."""

import itertools
import math

import numpy as np
import pymc as pm
import pytest
from families import coin, parabola
from scipy import integrate, optimize, special, stats

import marglik
from marglik import EvidenceError, Target
from marglik.frontend.observations import region_of
from marglik.models import beta_bernoulli, polynomial

X, Y = parabola()


def mdl(model, code="nml", **options):
    return marglik.estimate(model, "mdl", code=code, random_seed=0, **options)


def test_enumeration_matches_the_categorical_formula():
    with pm.Model() as model:
        pm.Categorical("y", pm.Dirichlet("p", np.ones(4)), observed=[0, 0, 1, 3, 3])
    result = mdl(model)
    assert result.reliable
    assert result.se is None
    assert -result.value == pytest.approx(math.log(10804 / 625 / (0.4**4 * 0.2)), abs=1e-8)


def test_enumeration_joins_observed_variables_of_different_supports():
    with pm.Model() as model:
        p = pm.Uniform("p")
        pm.Binomial("grouped", [3, 5, 0], p, observed=[1, 1, 0])
        pm.Bernoulli("single", p, observed=[1, 0])
    assert -mdl(model).value == pytest.approx(7.647705 - math.log(3 * 5), abs=1e-6)


def test_enumeration_keeps_outcomes_whose_probability_underflows():
    with pm.Model() as model:
        pm.Binomial("y", 1200, pm.Beta("p", 1, 1), observed=500)
    expected = mdl(beta_bernoulli(coin(1200, 500))).details["parameter_cost"]
    assert float(mdl(model).details["parameter_cost"]) == pytest.approx(float(expected), abs=1e-7)


def test_enumeration_of_a_logistic_regression_matches_scipy():
    x, y = np.array([-2, -1, 0.5, 0.5, 1, 3]), (0, 1, 0, 1, 1, 1)

    def best(outcomes):
        signs = 2 * np.array(outcomes) - 1
        fit = optimize.minimize(
            lambda w: -special.log_expit(signs * (w[0] + w[1] * x)).sum(), [0, 0], tol=1e-9
        )
        return -fit.fun

    expected = special.logsumexp([best(s) for s in itertools.product((0, 1), repeat=6)]) - best(y)
    with pm.Model() as model:
        # Neither the units, nor an improper prior, nor a redundant parameter may matter.
        logit = pm.Flat("a") + pm.Normal("b") * 1e4 * x + pm.Normal("twin")
        pm.Bernoulli("y", logit_p=logit, observed=y)
    result = mdl(model)
    assert result.reliable
    assert -result.value == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("logit", "n", "message"),
    [
        (lambda x: pm.Normal("a") * pm.math.tanh(pm.Normal("b") * x), 5, "global maximum"),
        (lambda x: pm.HalfNormal("a") * x, 5, "global maximum"),
        (lambda x: pm.math.clip(pm.Normal("a"), -9, 9) + 0 * x, 5, "global maximum"),
        (lambda x: pm.Normal("a") + 900 * (x > 0), 5, "global maximum"),
        (lambda x: pm.Normal("a") * x, 15, "too large.*'fia'"),
        (lambda x: pm.Bernoulli("on", 0.5) * x, 5, "discrete parameter.*'on'"),
        (lambda x: pm.Bernoulli("z", logit_p=pm.Normal("a"), observed=1) * x, 5, "independent"),
    ],
)
def test_enumeration_refuses_what_it_cannot_guarantee(logit, n, message):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=logit(np.linspace(-1, 1, n)), observed=coin(n, 2))
    with pytest.raises(EvidenceError, match=f"{message}.*'prequential'"):
        mdl(model)


def test_codes_on_a_region_match_the_bernoulli_closed_forms():
    model = beta_bernoulli(coin(100, 30))
    fia, jeffreys = (mdl(model, code, region={"p": (0, 1)}) for code in ("fia", "jeffreys"))
    assert fia.reliable
    assert jeffreys.reliable
    assert float(fia.details["parameter_cost"]) == pytest.approx(2.528376, abs=1e-4)
    assert fia.value == pytest.approx(mdl(model, "fia").value, abs=1e-4)
    assert jeffreys.value == pytest.approx(-63.617624, abs=4 * jeffreys.se)
    split = mdl(model, "jeffreys").details["data_cost"]
    assert float(jeffreys.details["data_cost"]) == pytest.approx(float(split), abs=0.1)

    assert not mdl(model, "fia", region={"p": (0.25, 1)}).reliable
    with pytest.raises(EvidenceError, match=r"'p' is on the edge.*'jeffreys'"):
        mdl(model, "fia", region={"p": (0.4, 1)})
    cut = mdl(model, "jeffreys", region={"p": (0.4, 1)})
    mass = special.beta(30.5, 70.5) * stats.beta.sf(0.4, 30.5, 70.5)
    expected = math.log(mass / (math.pi * stats.arcsine.sf(0.4)))
    assert cut.value == pytest.approx(expected, abs=4 * cut.se)


def test_fia_of_a_regression_with_unknown_noise():
    design = np.vander(X, 3, increasing=True)
    rss = np.linalg.lstsq(design, Y)[1][0]
    # √det I = √(det XᵀX · n/2) v^(−5/2)
    volume = 8 * 9 * 10 * math.sqrt(np.linalg.det(design.T @ design) * 20)
    volume *= integrate.quad(lambda v: v**-2.5, 0.05, 3)[0]
    expected = 20 * math.log(2 * math.pi * math.e * rss / 40) + math.log(
        volume / (2 * math.pi) ** 2
    )
    region = {"beta": ([-3, -4, -5], 5), "variance": (0.05, 3)}
    result = mdl(polynomial(X, Y, 2), "fia", region=region)
    assert result.reliable
    assert result.se <= 0.01
    assert -result.value == pytest.approx(expected, abs=4 * result.se + 1e-5)


def test_an_infinite_fisher_volume_is_flagged():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.HalfNormal("sd"), observed=Y)
    assert mdl(model, "fia", region={"sd": (0.001, 5)}).reliable
    failed = [c.name for c in mdl(model, "fia", region={"sd": (0, 5)}).checks if not c.passed]
    assert "volume at an edge" in failed


@pytest.mark.parametrize(
    ("observe", "reference"),
    [
        (lambda a, b: pm.Exponential("y", a, observed=1), lambda a, b: stats.expon(scale=1 / a)),
        (lambda a, b: pm.Gamma("y", 3, a, observed=1), lambda a, b: stats.gamma(3, scale=1 / a)),
        (lambda a, b: pm.Poisson("y", a * b, observed=1), lambda a, b: stats.poisson(a * b)),
        (lambda a, b: pm.Binomial("y", 7, b, observed=1), lambda a, b: stats.binom(7, b)),
        (
            lambda a, b: pm.LogNormal("y", a, b, observed=1),
            lambda a, b: stats.lognorm(b, scale=np.exp(a)),
        ),
        (
            lambda a, b: pm.StudentT("y", nu=4, mu=a, sigma=b, observed=1),
            lambda a, b: stats.t(4, a, b),
        ),
        (
            lambda a, b: pm.NegativeBinomial("y", mu=a, alpha=3, observed=1),
            lambda a, b: stats.nbinom(3, 3 / (3 + a)),
        ),
        (
            lambda a, b: pm.Categorical(
                "y", [b, (1 - b) * a / 2, (1 - b) * (1 - a / 2)], observed=1
            ),
            lambda a, b: stats.rv_discrete(
                values=([0, 1, 2], [b, (1 - b) * a / 2, (1 - b) * (1 - a / 2)])
            ),
        ),
    ],
)
def test_fisher_information_is_the_variance_of_the_score(observe, reference):
    with pm.Model() as model:
        observe(pm.Flat("a"), pm.Flat("b"))
    at = np.array([1.3, 0.4])
    y = reference(*at).ppf((np.arange(200_000) + 0.5) / 200_000)

    def log_density(w):
        law = reference(*w)
        return law.logpmf(y) if hasattr(law, "logpmf") else law.logpdf(y)

    scores = np.array([log_density(at + h) - log_density(at - h) for h in 1e-5 * np.eye(2)]) / 2e-5
    box = region_of(Target(model), "fia", {"a": (1, 2), "b": (0, 1)})
    factor = box.factor(np.array([[0.3, 0.4]]))[0]
    np.testing.assert_allclose(factor.T @ factor, scores @ scores.T / len(y), 2e-3, 1e-6)


@pytest.mark.parametrize("code", ["fia", "jeffreys"])
def test_singular_models_are_refused(code):
    region = {"a": (-3, 3), "b": (-3, 3)}
    with pm.Model() as product:
        pm.Normal("y", pm.Normal("a") * pm.Normal("b"), 1, observed=Y)
    with pm.Model() as network:
        mean = pm.Normal("a") * pm.math.tanh(pm.Normal("b") * 2 * X)
        pm.Normal("y", mean, 0.1, observed=np.tanh(2 * X))
    with pm.Model() as mixture:
        pm.NormalMixture("y", [0.5, 0.5], [pm.Normal("a"), pm.Normal("b")], 1, observed=Y)
    for model, cause in [(product, "singular"), (network, "singular"), (mixture, "not known")]:
        with pytest.raises(EvidenceError, match=f"{cause}.*'prequential'"):
            mdl(model, code, region=region)
        with pytest.raises(EvidenceError, match="'prequential'"):
            mdl(model)


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ({}, "must map each of 'p'"),
        ([0, 1], "must map each of 'p'"),
        ({"p": 1}, r"pass \(low, high\)"),
        ({"p": (1, 0)}, "is empty"),
        ({"p": (0, np.inf)}, "infinite"),
        ({"p": (0, [1, 1])}, "has shape"),
        ({"p": (0, 2)}, "outside its prior's support"),
    ],
)
def test_bad_regions_are_refused(region, message):
    with pytest.raises(EvidenceError, match=message):
        mdl(beta_bernoulli([0, 1]), "fia", region=region)


def test_prequential_code_of_a_singular_model_grows_slower_than_bic():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") * pm.Normal("b"), 1, observed=np.tile([-1.0, 1.0], 50))
    result = mdl(model, "prequential")
    assert (result.kind, result.reliable) == ("code length", True)
    regret = 100 * stats.norm.logpdf(1) - result.value
    assert regret == pytest.approx(1.409521, abs=4 * result.se)


def test_prequential_code_normalises_the_prior():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Potential("doubled", mu * 0 + math.log(2))
        pm.Normal("y", mu, 1, observed=[0.5, 1, 1.5])
    result = mdl(model, "prequential", prior_potentials=["doubled"])
    assert result.value == pytest.approx(-4.074963, abs=4 * result.se + 1e-5)
    divergence = math.log(2) + (0.25 + 0.75**2 - 1) / 2
    assert float(result.details["parameter_cost"]) == pytest.approx(divergence, abs=0.06)


def test_an_improper_prior_gives_no_prequential_code():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 1, observed=Y)
    with pytest.raises(EvidenceError, match=r"'mu' is improper.*'fia'"):
        mdl(model, "prequential", allow_improper=["mu"])
