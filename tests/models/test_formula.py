"""`models.formula`: its evidences against quadrature, its invariances, draws and refusals."""

from itertools import product

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from g_priors import covariates, factor, given_covariance, group, log_evidence, nodes
from scipy import stats
from scipy.special import expit, logsumexp, roots_jacobi

import marglik
from marglik.compat import groups
from marglik.frontend.graph.numpy_mode import Batched
from marglik.models import formula, formula_predict
from marglik.models.formulas.correlation import beta_shapes, square_root

FIXED, COVARIATE = 0.5, 2**0.5 / 4
RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "x": RNG.normal(50, 10, 36),
        "w": RNG.normal(size=36),
        "a": RNG.choice(list("pqr"), 36),
        "b": RNG.choice(["no", "yes"], 36),
        "g": np.arange(36) % 9,
    }
)
SIGNAL = (DATA["x"] - 50) / 20 + 0.8 * (DATA["a"] == "q") + RNG.normal(0, 0.7, 9)[DATA["g"]]
DATA["y"] = RNG.normal(SIGNAL)
X, W, A, B, G, Y = (DATA[name] for name in "xwabgy")
RESPONSES = {
    "gaussian": Y,
    "lognormal": np.exp(Y),
    "t": Y,
    "bernoulli": np.where(Y > 0, "won", "lost"),
    "binomial": RNG.binomial(5, expit(SIGNAL)),
    "poisson": RNG.poisson(np.exp(SIGNAL)),
    "negativebinomial": RNG.poisson(np.exp(Y)),
    "cumulative": np.digitize(Y, [-1, 0, 1]),
}


def run(model, **options):
    result = marglik.estimate(model, random_seed=0, progressbar=False, **options)
    assert result.reliable
    return result


def assert_right(result, right):
    assert result.value == pytest.approx(right, abs=4 * result.se + 0.01)


@pytest.mark.parametrize(
    ("text", "covariances", "scales"),
    [
        ("y ~ 1", [], []),
        ("y ~ b", [factor(B)], [FIXED]),
        ("y ~ a + a:b", [factor(A), factor(A, B)], [FIXED, FIXED]),
        ("y ~ x + w + x:w", [covariates(X, W, (X - X.mean()) * (W - W.mean()))], [COVARIATE]),
        ("y ~ x + (1|g)", [covariates(X), group(G)], [COVARIATE, 1]),
        ("y ~ (x||g)", [group(G), group(G, X)], [1, 1]),
    ],
)
def test_gaussian_evidences_match_quadrature(text, covariances, scales):
    assert_right(run(formula(text, DATA), target_se=0.02), log_evidence(Y, covariances, scales))


def test_correlated_effects_match_quadrature():
    z = stats.zscore(X.to_numpy())
    intercepts, slopes, cross = group(G), group(G, X), group(G) * np.add.outer(z, z)
    correlations = zip(*roots_jacobi(6, 1, 1), strict=True)  # The density is 3(1 - ρ²)/4.
    terms = [
        given_covariance(Y, g * intercepts + h * slopes + rho * np.sqrt(g * h) * cross)
        + of_g
        + of_h
        + np.log(0.75 * weight)
        for (g, of_g), (h, of_h), (rho, weight) in product(
            nodes(1)[:12], nodes(1)[:12], correlations
        )
    ]
    assert_right(run(formula("y ~ (x|g)", DATA), target_se=0.02), logsumexp(terms))


def test_a_logistic_regression_matches_quadrature_and_is_the_ordinal_model_of_two_levels():
    data, z = DATA.assign(y=(Y > 0).astype(int)), stats.zscore(X.to_numpy())
    level, slope = np.meshgrid(*[np.linspace(-6, 6, 241)] * 2)
    rows = stats.bernoulli.logpmf(data["y"], expit(level[..., None] + slope[..., None] * z))
    prior = stats.logistic.logpdf(level) + stats.cauchy.logpdf(slope, scale=2 * COVARIATE)
    for family in ("bernoulli", "ordinal"):
        assert_right(
            run(formula("y ~ x", data, family)), logsumexp(rows.sum(-1) + prior, b=0.05**2)
        )


def disguised(data):
    """The same data with other origins, units and names of levels, and in another order."""
    names = {"a": {"p": "z", "q": "b", "r": "m"}, "g": lambda g: f"s{5 * g % 9}"}
    renamed = {column: data[column].map(new) for column, new in names.items()}
    return data.assign(x=2012 - data["x"] / 365, **renamed).sample(frac=1, random_state=0)


@pytest.mark.slow
@pytest.mark.parametrize("family", RESPONSES)
def test_origin_units_names_and_order_do_not_matter(family):
    left = "p(y, 5)" if family == "binomial" else "y"
    data = DATA.assign(y=RESPONSES[family])
    one = run(formula(f"{left} ~ x * a", data, family), target_se=0.02)
    other = run(formula(f"{left} ~ a:x + a + x", disguised(data), family), target_se=0.02)
    assert one.value == pytest.approx(other.value, abs=4 * np.hypot(one.se, other.se))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_nor_do_they_matter_with_correlated_group_effects(family):
    data = DATA.assign(y=RESPONSES[family])
    one = run(formula("y ~ (a + x|g)", data, family), target_se=0.03)
    other = run(formula("y ~ (x + a|g)", disguised(data), family), target_se=0.03)
    assert one.value == pytest.approx(other.value, abs=4 * np.hypot(one.se, other.se))


def test_the_units_of_the_response_change_every_evidence_alike():
    found = run(formula("y ~ x + a", DATA.assign(y=1e9 + 1e6 * Y)))
    right = log_evidence(Y, [covariates(X), factor(A)], [COVARIATE, FIXED])
    assert_right(found, right - (len(Y) - 1) * np.log(1e6))


@pytest.mark.slow
@pytest.mark.parametrize("widths", [[1, 1, 1], [1, 2], [2, 1], [2, 1, 2]])
def test_correlations_have_the_lkj_density_between_terms(widths):
    """The reference draws them uniformly, and weights each matrix by its determinant."""
    rng, dim, shapes = np.random.default_rng(0), sum(widths), 2 + beta_shapes(widths)
    unit = pt.vector(shape=shapes.shape)
    (roots,) = Batched([unit], [square_root(unit, widths)])(
        rng.beta(shapes, shapes, (40_000, len(shapes)))
    )
    found, term = roots @ roots.mT, np.repeat(np.arange(len(widths)), widths)
    is_free = term[:, None] != term
    np.testing.assert_allclose(found[0][~is_free], np.eye(dim)[~is_free], atol=1e-12)
    upper = np.triu(rng.uniform(-1, 1, (300_000, dim, dim)) * is_free)
    uniform = np.eye(dim) + upper + upper.mT
    values = np.linalg.eigvalsh(uniform)
    weights = values.prod(axis=1) * (values[:, 0] > 0)
    right = np.average(uniform**2, axis=0, weights=weights)
    np.testing.assert_allclose((found**2).mean(axis=0), right, atol=0.006)


def test_draws_are_in_the_units_of_the_data_and_predict_new_rows():
    rng, n = np.random.default_rng(1), 600
    data = pd.DataFrame({"year": rng.uniform(2000, 2020, n), "a": rng.choice(list("pq"), n)})
    data["g"], shifts = np.arange(n) % 30, stats.zscore(rng.normal(size=30)) * 5
    data["y"] = rng.normal(3 * (data["year"] - 2000) + 4 * (data["a"] == "q") + shifts[data["g"]])
    idata = run(model := formula("y ~ year + a + (1|g)", data), target_se=0.05).idata
    means = groups(idata)["posterior"].mean(["chain", "draw"])
    assert float(means["year"]) == pytest.approx(3, abs=0.03)
    assert means["a"].sel(a_level=["p", "q"]).values == pytest.approx([-2, 2], abs=0.15)
    assert float(means["1|g_sd"]) == pytest.approx(5, abs=0.5)
    rows = pd.DataFrame({"year": 2030, "a": "q", "g": [7, 99, 99]})
    found = formula_predict(model, idata, rows, random_seed=0).isel(chain=0)
    assert found["mean"].mean("draw").values == pytest.approx([94 + shifts[7], 94, 94], abs=0.8)
    assert found["response"].std("draw").values == pytest.approx([1, 5.3, 5.3], rel=0.12)
    assert (found["mean"][:, 1] == found["mean"][:, 2]).all()
    with pytest.raises(marglik.EvidenceError, match="level 'r', which the model has not seen"):
        formula_predict(model, idata, rows.assign(a="r"))


@pytest.mark.slow
@pytest.mark.parametrize("family", [name for name in RESPONSES if name not in ("gaussian", "t")])
def test_predictions_of_the_old_rows_are_those_of_the_model(family):
    left = "p(y, n)" if family == "binomial" else "y"
    data = DATA.assign(y=RESPONSES[family], n=5)
    idata = run(model := formula(f"{left} ~ b + offset(w / 9)", data, family), target_se=0.05).idata
    found = formula_predict(model, idata, data.drop(columns="y"), random_seed=0)
    observed = next(iter(marglik.Target(model).observed.values()))
    assert float(found["mean"].median("draw").mean()) == pytest.approx(observed.mean(), rel=0.2)
    assert float(found["response"].mean()) == pytest.approx(float(found["mean"].mean()), rel=0.05)


def test_a_term_can_be_fixed_or_given_a_sign():
    model = formula("y ~ w", DATA)
    assert_right(run(pm.do(model, {"w": 0.0})), log_evidence(Y))
    whole = run(model)
    share = float((groups(whole.idata)["posterior"]["w"] > 0).mean())
    positive = run(marglik.restrict(model, model["w"] > 0))
    assert positive.value - whole.value == pytest.approx(np.log(2 * share), abs=0.1)
    with pytest.raises(marglik.EvidenceError, match="depends on the improper prior"):
        run(marglik.restrict(model, (model["w"] > 0) & (model["w"] < 1)))


def test_own_priors_are_in_the_units_of_the_data():
    normal = pm.Normal.dist(0, 0.3)
    priors = {"Intercept": normal, "x": normal, "a": normal, "sigma": pm.Uniform.dist(0.999, 1.001)}
    priors["1|g"] = pm.Uniform.dist(0.499, 0.501)
    centred = X - X.mean()
    effects = 0.09 * (1 + np.outer(centred, centred) + factor(A)) + 0.25 * group(G)
    right = stats.multivariate_normal.logpdf(Y, cov=effects + np.eye(len(Y)))
    result = run(formula("y ~ x + a + (1|g)", DATA, priors=priors), target_se=0.02)
    assert_right(result, right)
    assert not result.allow_improper


def test_an_empty_cell_is_answered():
    data = DATA[(A != "p") | (B != "no")]
    right = log_evidence(data["y"], [factor(data["a"], data["b"])], [FIXED])
    result = run(formula("y ~ a:b", data))
    assert_right(result, right)
    assert any("has 'a:b' without 'b', 'a'" in note for note in result.notes)


def test_columns_may_have_the_names_of_parameters():
    data = DATA.rename(columns={"x": "sigma", "b": "draw", "y": "km/h"})
    right = log_evidence(Y, [covariates(X), factor(B)], [COVARIATE, FIXED])
    assert_right(run(formula("`km/h` ~ sigma + draw", data)), right)


def test_flat_means_of_different_scales_are_not_compared():
    data = DATA.assign(y=np.exp(Y))
    with pytest.raises(marglik.EvidenceError, match="do not share the improper prior"):
        marglik.bayes_factor(*(formula("y ~ 1", data, x) for x in ("gaussian", "lognormal")))


@pytest.mark.parametrize(
    ("text", "changes", "options", "cause"),
    [
        ("y ~ x + w + v", {"v": 2 * X + 1}, {}, "'v' is collinear with 'x', so"),
        ("y ~ v", {"v": 0.1}, {}, "'v' is constant"),
        ("y ~ (1|v)", {"v": "one"}, {}, "only one level"),
        ("y ~ x", {"x": X.where(X > 45)}, {}, "'x' is missing in"),
        ("y ~ x", {"y": 3 * X}, {}, "exact function"),
        ("y ~ np.log(w)", {}, {}, "NaN or infinite"),
        ("y ~ z", {}, {}, "no column 'z'"),
        ("y ~ f(x)", {}, {}, "Cannot compute f"),
        ("y ~ 0 + x", {}, {}, "has no intercept"),
        ("y ~ v", {"v": pd.date_range("2020", periods=36)}, {}, "dates"),
        ("y ~ x", {}, {"family": "gamma"}, "Unknown family"),
        ("y ~ x", {}, {"family": "lognormal"}, "is positive"),
        ("y ~ x", {}, {"family": "binomial"}, "successes, trials"),
        ("y ~ x", {}, {"priors": {"z": pm.Normal.dist()}}, "choose from: 'x', 'Intercept'"),
        ("y ~ x", {}, {"priors": {"x": 1.0}}, "must be a PyMC distribution"),
        ("y ~ a", {}, {"priors": {"a": pm.Normal.dist([0, 1])}}, "has the shape"),
        ("y ~ (1|g)", {}, {"priors": {"1|g": pm.Normal.dist()}}, "that of its sd"),
    ],
)
def test_slips_are_refused_by_name(text, changes, options, cause):
    with pytest.raises(marglik.EvidenceError, match=cause):
        formula(text, DATA.assign(**changes), **options)


def test_flat_means_of_a_value_and_of_its_log_are_not_compared():
    data, priors = DATA.assign(y=np.exp(Y)), {"sigma": pm.HalfNormal.dist(5)}
    models = [formula("y ~ x", data, family, priors) for family in ("lognormal", "gaussian")]
    with pytest.raises(marglik.EvidenceError, match="do not share the improper prior"):
        marglik.bayes_factor(*models)


def test_a_student_t_takes_whole_numbers_unless_most_are_equal():
    y = np.round(np.random.default_rng(3).normal(3, 1.5, 40))
    mean, log_sd, excess = np.linspace(1, 5, 61), np.linspace(-1.5, 2, 71), np.linspace(-4, 5, 46)
    scale, nu = np.exp(log_sd)[:, None, None], 2 + np.exp(excess)[:, None]
    log_joint = stats.t.logpdf(y, nu, mean[:, None, None, None], scale).sum(axis=-1)
    log_joint += stats.gamma.logpdf(np.exp(excess), 2, scale=10) + excess
    cell = np.prod([grid[1] - grid[0] for grid in (mean, log_sd, excess)])
    result = run(formula("y ~ 1", pd.DataFrame({"y": y}), "t"))
    assert_right(result, logsumexp(log_joint) + np.log(cell))

    with pytest.raises(marglik.EvidenceError, match="30 of the 40 values"):
        formula("y ~ 1", pd.DataFrame({"y": np.append(np.full(30, 0.5), y[:10])}), "t")


def test_new_rows_are_refused_where_they_would_mean_something_else():
    data = DATA.rename(columns={"w": "draw"})
    model = formula("y ~ draw + center(x) + (1|g)", data)
    idata = run(model, target_se=0.1).idata
    alone, among = (formula_predict(model, idata, rows)["mean"] for rows in (data[:1], data))
    np.testing.assert_allclose(alone[..., 0], among[..., 0])
    with pytest.raises(marglik.EvidenceError, match="has another type"):
        formula_predict(model, idata, data.astype({"g": str}))
    for term in ("I(x - np.mean(x))", "I(x > np.median(x))"):
        with pytest.raises(marglik.EvidenceError, match="depends on the other rows"):
            formula_predict(formula(f"y ~ {term}", data), idata, data.nlargest(2, "x"))
