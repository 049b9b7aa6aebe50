"""Inclusion, averaging and stacking, against enumeration on a conjugate regression."""

from concurrent.futures import ThreadPoolExecutor

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import integrate, optimize, special, stats

import marglik
from marglik import EvidenceError, compat
from marglik.comparison import submodels
from marglik.frontend import compiled

QUIET, N = {"random_seed": 0, "progressbar": False}, 40
A, B, NOISE = np.random.default_rng(21).normal(size=(3, N))
Y = 0.5 + 0.5 * A + 0.4 * B + 0.3 * A * B + NOISE
COLUMNS, REQUIRES = {"a": A, "b": B, "a:b": A * B}, {"a:b": ["a", "b"]}
SUBMODELS = {"(none)": [], "a": ["a"], "b": ["b"], "a + b": ["a", "b"], "a + b + a:b": [*COLUMNS]}


def regression(terms=COLUMNS):
    with pm.Model() as model:
        mean = pm.Normal("intercept", 0, 2) + sum(pm.Normal(x) * COLUMNS[x] for x in terms)
        pm.Normal("y", mean, 1, observed=Y)
    return model


def covariance(terms):
    return np.eye(N) + 4 + sum(np.outer(COLUMNS[x], COLUMNS[x]) for x in terms)


def exact_loo(terms):
    precision = np.linalg.inv(covariance(terms))
    return stats.norm.logpdf(precision @ Y / np.diag(precision), 0, np.diag(precision) ** -0.5)


LOG_Z = np.array(
    [stats.multivariate_normal(cov=covariance(x)).logpdf(Y) for x in SUBMODELS.values()]
)


@pytest.fixture(scope="module")
def found():
    return marglik.inclusion(regression(), list(COLUMNS), requires=REQUIRES, **QUIET)


def assert_factors(terms, sides):
    for term, pair in sides.items():
        present, absent = (special.logsumexp(LOG_Z[side]) - np.log(len(side)) for side in pair)
        row = terms.loc[term]
        assert row["reliable"]
        assert row["log_bf_se"] < 0.02
        assert row["log_bf"] == pytest.approx(present - absent, abs=4 * row["log_bf_se"])


def test_terms_and_submodels_match_enumeration(found):
    sides = {"a": ([1, 3, 4], [0, 2]), "b": ([2, 3, 4], [0, 1]), "a:b": ([4], [0, 1, 2, 3])}
    assert_factors(found.terms, sides)
    np.testing.assert_allclose(found.terms["prior_probability"], [0.6, 0.6, 0.2])
    right = [special.softmax(LOG_Z)[present].sum() for present, _ in sides.values()]
    np.testing.assert_allclose(found.terms["probability"], right, atol=0.01)
    np.testing.assert_allclose(found.models.loc[list(SUBMODELS), "log_evidence"], LOG_Z, atol=0.03)
    assert "a:b ~ Normal(mu=0, sigma=1)" in marglik.describe(found)
    assert [x.get_text() for x in found.plot().get_yticklabels()] == list(COLUMNS)


def test_matched_models_on_an_executor_and_from_a_checkpoint(tmp_path, monkeypatch):
    options = {"requires": REQUIRES, "matched": True, "checkpoint": tmp_path, "progressbar": False}
    with ThreadPoolExecutor(2) as pool:
        first = marglik.inclusion(
            regression(), list(COLUMNS), executor=pool, random_seed=1, **options
        )
    assert_factors(first.terms, {"a": ([1, 3], [0, 2]), "b": ([2, 3], [0, 1]), "a:b": ([4], [3])})
    monkeypatch.setattr(submodels, "quiet_estimate", None)
    again = marglik.inclusion(regression(), list(COLUMNS), random_seed=1, **options)
    assert again.terms.equals(first.terms)


def test_one_compilation_serves_terms_with_any_prior(monkeypatch):
    backends, build = [], compiled.JaxBackend.__init__
    monkeypatch.setattr(
        compiled.JaxBackend, "__init__", lambda *x, **y: backends.append(x) or build(*x, **y)
    )
    with pm.Model() as model:
        pm.Normal("y", pm.Cauchy("a", 0, 1) * A + pm.HalfNormal("b") * B, 1, observed=Y)
    found = marglik.inclusion(model, ["a", "b"], **QUIET)
    assert len(backends) == 1
    null = stats.norm.logpdf(Y).sum()
    for name, prior, low in (("a", stats.cauchy, -5), ("b", stats.halfnorm, 0)):
        grid = np.linspace(low, 5, 4001)
        ratio = np.exp(stats.norm.logpdf(Y, np.outer(grid, COLUMNS[name])).sum(axis=1) - null)
        right = null + np.log(integrate.trapezoid(ratio * prior.pdf(grid), grid))
        assert found.estimates[name].value == pytest.approx(right, abs=0.03)
    assert found.estimates["(none)"].value == pytest.approx(null)
    assert found.terms["reliable"].all()


def test_a_shared_hyperprior_stays_as_it_is():
    with pm.Model() as model:
        scale = pm.HalfNormal("scale")
        pm.Normal("y", sum(pm.Normal(x, 0, scale) * COLUMNS[x] for x in "ab"), 1, observed=Y)
    result = marglik.inclusion(model, ["b"], target_se=0.03, **QUIET).estimates["(none)"]
    sd = np.arange(0.005, 6, 0.01)
    each = [stats.multivariate_normal(cov=np.eye(N) + x**2 * np.outer(A, A)).logpdf(Y) for x in sd]
    right = special.logsumexp(each + stats.halfnorm.logpdf(sd), b=0.01)
    assert result.reliable
    assert result.value == pytest.approx(right, abs=4 * result.se)


def test_an_unreliable_submodel_flags_the_terms_and_the_average():
    def shaky(target):
        check = marglik.Check.at_most("wobble", 2, 1, "Draw more.")
        idata = target.to_idata(np.ones((1, 5, target.dim)), "resampled")
        return marglik.Estimate(
            value=-70, kind="consistent", method="m", checks=[check], idata=idata
        )

    with pytest.warns(marglik.UnreliableWarning, match=r"'\(none\)' is not reliable: wobble"):
        found = marglik.inclusion(regression(["a"]), ["a"], method=shaky, **QUIET)
    assert not found.terms["reliable"].any()
    assert "wobble" in marglik.describe(found)
    with pytest.warns(marglik.UnreliableWarning, match="average is not reliable"):
        assert "'a'" in marglik.average(found.estimates)["posterior"].attrs["unreliable"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "no terms to test"),
        ({"terms": ["c"]}, "'c' is no parameter"),
        ({"terms": ["y"]}, "'y' is no parameter"),
        ({"terms": ["a", "b"], "requires": {"a": "b", "b": "a"}}, "require each other"),
        ({"terms": ["a"], "requires": {"a": ["c"]}}, "requires lists 'c'"),
        ({"terms": [f"x{i}" for i in range(40)]}, "over 1,024 submodels"),
        ({"terms": ["a"], "allow_improper": ["a"]}, "improper prior"),
    ],
)
def test_slips_are_refused(arguments, cause):
    with pytest.raises(EvidenceError, match=cause):
        marglik.inclusion(regression(), **arguments)


def test_the_average_counts_an_absent_term_as_zero(found):
    mixed, probability = marglik.average(found.estimates, random_seed=0), special.softmax(LOG_Z)
    means = [(A * B) @ np.linalg.solve(covariance(x), Y) * ("a:b" in x) for x in SUBMODELS.values()]
    draws, source = mixed["posterior"]["a:b"], mixed["sample_stats"]["model"]
    assert draws.mean() == pytest.approx(probability @ means, abs=0.01)
    assert ((draws != 0) == (source == "a + b + a:b")).all()
    np.testing.assert_allclose([(source == x).mean() for x in SUBMODELS], probability, atol=0.01)
    chosen = marglik.average(found.estimates, dict.fromkeys(SUBMODELS, 0) | {"b": 2})
    assert (chosen["posterior"]["a"] == 0).all()
    with pytest.raises(EvidenceError, match="weights must map exactly"):
        marglik.average(found.estimates, {"b": 1})


def test_finished_estimates_get_loo_differences_and_stacking(found):
    chosen = {name: found.estimates[name] for name in ("a", "b", "(none)")}
    table = marglik.compare(chosen)
    exact = np.array([exact_loo(SUBMODELS[name]) for name in table.index])
    gaps = exact[exact.sum(axis=1).argmax()] - exact
    best = optimize.minimize(
        lambda z: -np.log(special.softmax(z) @ np.exp(exact)).sum(), np.zeros(3)
    )
    np.testing.assert_allclose(table["elpd_diff"], gaps.sum(axis=1), atol=0.2)
    np.testing.assert_allclose(table["elpd_diff_se"], N**0.5 * gaps.std(axis=1), atol=0.1)
    np.testing.assert_allclose(table["weight"], special.softmax(best.x), atol=0.03)
    assert table["loo_reliable"].all()
    source = marglik.average(chosen, "stacking", random_seed=0)["sample_stats"]["model"]
    np.testing.assert_allclose(
        [(source == x).mean() for x in table.index], table["weight"], atol=0.001
    )
    loo = az.loo(chosen["a"].idata)
    assert (loo.elpd_loo if compat.ARVIZ_0 else loo.elpd) == pytest.approx(
        exact_loo("a").sum(), abs=0.2
    )


def test_summed_labels_are_drawn_from_their_posterior():
    y = np.array([-1.0, 0.2, 2.5, 3.0])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("gap", 2, 0.01) * pm.Bernoulli("z", 0.3, shape=4), 1, observed=y)
    idata = marglik.estimate(model, **QUIET).idata
    right = special.expit(special.logit(0.3) + stats.norm.logpdf(y, 2) - stats.norm.logpdf(y))
    np.testing.assert_allclose(idata["posterior"]["z"].mean(("chain", "draw")), right, atol=0.03)
    assert "log_likelihood" not in compat.groups(
        marglik.estimate(model, log_likelihood=False, **QUIET).idata
    )


def test_pymc_predicts_from_the_draws_although_a_prior_reads_data():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean", 0, pm.Data("sd", 10.0)), 0.1, observed=[5.0, 5.0])
    idata = marglik.estimate(model, **QUIET).idata
    predicted = pm.sample_posterior_predictive(idata, model=model, **QUIET)
    assert predicted["posterior_predictive"]["y"].std() == pytest.approx(0.015**0.5, abs=0.01)


def test_a_group_term_that_is_absent_is_absent_from_predictions():
    group = np.arange(12) % 3
    with pm.Model() as model:
        effect = pm.Deterministic("u", pm.HalfNormal("s", 3) * pm.Normal("z", shape=3))
        pm.Deterministic("odds", pm.math.exp(pm.Normal("level", 0, 0.01)))
        pm.Normal("y", effect[group] + model["level"], 1, observed=3.0 * (group - 1))
    found = marglik.inclusion(model, ["u"], target_se=0.05, **QUIET)
    mixed = marglik.average(found.estimates, random_seed=0)
    assert {"u", "s", "z", "odds"} <= set(mixed["posterior"])
    for idata, size in ((mixed, 2.9), (found.estimates["(none)"].idata, 0)):
        y = pm.sample_posterior_predictive(idata, model=model, **QUIET)["posterior_predictive"]["y"]
        np.testing.assert_allclose(y.mean(("chain", "draw")), size * (group - 1), atol=0.15)
        assert y.std(("chain", "draw")).max() < 1.25


def test_a_term_may_be_one_sided_and_a_fixed_value_is_averaged():
    model = regression(["a"])
    found = marglik.inclusion(marglik.restrict(model, model["a"] > 0), ["a"], **QUIET)
    variance = 1 - A @ np.linalg.solve(covariance("a"), A)
    positive = stats.norm.logsf(0, A @ np.linalg.solve(covariance("a"), Y), variance**0.5)
    assert found.terms.loc["a", "log_bf"] == pytest.approx(
        LOG_Z[1] - LOG_Z[0] + positive + np.log(2), abs=0.04
    )
    both = {"free": found.estimates["a"], "fixed": pm.do(model, {"a": 0.25})}
    mixed = marglik.average(both, {"free": 1, "fixed": 3}, **QUIET)
    assert (mixed["posterior"]["a"] == 0.25).mean() == pytest.approx(0.75, abs=0.001)
