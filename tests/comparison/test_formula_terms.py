"""`inclusion` and `average` for formulas: each submodel's own priors, and priors over submodels."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from g_priors import covariates, factor, group, log_evidence
from scipy.special import logsumexp

import marglik
from marglik.compat import groups
from marglik.models import formula, formula_predict

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
QUIET = {"random_seed": 0, "progressbar": False}
RNG = np.random.default_rng(0)
X = RNG.normal(size=30)
DATA = pd.DataFrame({"x": X + 20, "w": X + RNG.normal(0, 0.5, 30), "g": np.arange(30) % 10})
DATA = DATA.assign(a=RNG.choice(list("pq"), 30), y=RNG.normal(0.4 * X))
Y = DATA["y"]


def exact(label, scale=2**0.5 / 4):
    columns = [DATA[name] for name in ("x", "w") if name in label.split(" + ")]
    parts = [(covariates(*columns), scale)] if columns else []
    parts += [(factor(DATA["a"]), 0.5)] if "a" in label.split(" + ") else []
    return log_evidence(Y, *zip(*parts, strict=True))


@pytest.fixture(scope="module")
def found():
    return marglik.inclusion(formula("y ~ x + w + a", DATA), **QUIET)


def test_each_submodel_has_the_priors_of_its_own_formula(found):
    table = found.models
    assert table["log_evidence"].tolist() == pytest.approx(list(map(exact, table.index)), abs=0.04)
    for label, result in found.estimates.items():
        draws = groups(result.idata)["posterior"]
        assert {x for x in "xwa" if draws[x].any()} == set(label.split(" + ")) - {"(none)"}


def test_the_average_of_the_submodels_predicts(found):
    mixed, model = marglik.average(found.estimates, random_seed=0), formula("y ~ x + w + a", DATA)
    assert float(formula_predict(model, mixed, DATA)["mean"].mean()) == pytest.approx(
        Y.mean(), abs=0.03
    )


@pytest.mark.parametrize(
    ("given", "weights"),
    [
        ({"x": 0.2}, {"(none)": 0.4, "x": 0.1, "w": 0.4, "x + w": 0.1}),
        ("beta-binomial", {"(none)": 1 / 3, "x": 1 / 6, "w": 1 / 6, "x + w": 1 / 3}),
    ],
)
def test_priors_over_submodels_and_a_changed_scale(given, weights):
    pm.set_data({"covariate_scale": 1.0}, model := formula("y ~ x + w", DATA))
    found = marglik.inclusion(model, prior_probabilities=given, **QUIET)
    assert found.prior_probabilities == pytest.approx(weights)
    merit = {label: exact(label, 1.0) + np.log(weight) for label, weight in weights.items()}
    chance = weights["x"] + weights["x + w"]
    odds = logsumexp([merit["x"], merit["x + w"]]) - logsumexp([merit["w"], merit["(none)"]])
    assert found.terms.loc["x", "prior_probability"] == pytest.approx(chance)
    assert found.terms.loc["x", "log_bf"] == pytest.approx(
        odds - np.log(chance / (1 - chance)), abs=0.04
    )
    assert "the given prior weights" in marglik.describe(found)


@pytest.mark.parametrize(
    ("given", "cause"),
    [({"x": 1}, "between 0 and 1"), ({"z": 0.5}, "'z'"), ("flat", "beta-binomial")],
)
def test_bad_prior_probabilities_are_refused(given, cause):
    with pytest.raises(marglik.EvidenceError, match=cause):
        marglik.inclusion(formula("y ~ x", DATA), prior_probabilities=given)


def test_group_terms_stay_unless_they_are_named():
    model, options = formula("y ~ w + (0 + w|g)", DATA), {**QUIET, "target_se": 0.03}
    slopes = log_evidence(Y, [group(DATA["g"], DATA["w"])], [1])
    default = marglik.inclusion(model, **options).models["log_evidence"]
    assert set(default.index) == {"(none)", "w"}
    assert default["(none)"] == pytest.approx(slopes, abs=0.1)
    named = marglik.inclusion(model, ["w|g"], **options).models["log_evidence"]
    assert named["(none)"] == pytest.approx(exact("w"), abs=0.1)


@pytest.mark.slow
def test_bambis_submodels_lose_what_the_absent_terms_added_to_the_intercepts_priors():
    options = {**QUIET, "target_se": 0.03}
    found = marglik.inclusion(bambi.Model("y ~ x + (1|g)", DATA), **options).models["log_evidence"]
    for label, text in {"(none)": "y ~ (1|g)", "x": "y ~ x + (1|g)"}.items():
        right = marglik.estimate(bambi.Model(text, DATA), **options).value
        assert found[label] == pytest.approx(right, abs=0.15)


@pytest.mark.parametrize("build", [formula, bambi.Model])
def test_average_counts_an_absent_term_as_zero(build, tmp_path):
    texts = {"null": "y ~ 1", "one": "y ~ w + x:w", "other": "y ~ w + w:x"}
    results = {name: marglik.estimate(build(text, DATA), **QUIET) for name, text in texts.items()}
    results["null"].to_netcdf(tmp_path / "null.nc")
    results["null"] = marglik.load(tmp_path / "null.nc")
    mixed = groups(marglik.average(results, dict.fromkeys(texts, 1), random_seed=0))
    is_null = mixed["sample_stats"]["model"] == "null"
    assert all(((mixed["posterior"][name] == 0) == is_null).all() for name in ("w", "x:w"))


def test_a_condition_may_read_a_variable_and_one_that_is_computed_from_it():
    data = pd.DataFrame({"y": [4.1, 5.0, 4.6, 6.3, 5.8, 7.0], "a": list("pppqqq")})
    model = formula("y ~ a", data)
    small = marglik.restrict(model, abs(model["a"][1] - model["a"][0]) < 0.5 * model["sigma"])
    result = marglik.estimate(small, target_se=0.05, random_seed=0)
    assert abs(result.idata["posterior"]["a_size"]).max() == pytest.approx(0.5 / 2**0.5, rel=0.02)
