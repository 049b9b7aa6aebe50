"""`describe` gives a formula's model as a paper would, and lists only what a model uses."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import marglik
from marglik.frontend.formula import DEFAULT_PRIORS, formula_of
from marglik.frontend.priors import in_words
from marglik.models import formula
from marglik.report.estimates import priors_table

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({name: RNG.normal(size=24) for name in "xwy"}).assign(
    a=list("pqr") * 8, g=np.arange(24) // 4, k=RNG.poisson(3, 24)
)


def lines(model):
    return in_words(marglik.Target(model))


@pytest.fixture(scope="module")
def factor():
    models = formula("y ~ x + (1 + x | g)", DATA), formula("y ~ 1 + (1 | g)", DATA)
    return marglik.bayes_factor(*models, random_seed=0)


def test_the_formulas_the_family_and_the_lkj_prior_are_given(factor):
    text = marglik.describe(factor)
    assert (
        "The formula of the numerator is y ~ x + (1 + x | g). The formula of the denominator is "
        "y ~ 1 + (1 | g). The response is Gaussian."
    ) in text
    assert "the correlation matrix of 1|g and x|g ~ LKJ(eta=2)" in text
    assert "in closed form" in text
    for internal in ("Beta", "_z", "_g ", "_scale", "_size", "priors of the denominator"):
        assert internal not in text


def test_the_formula_is_saved_and_is_no_row_among_the_priors(factor, tmp_path):
    result = factor.estimates[0]
    result.to_netcdf(tmp_path / "fit.nc")
    text = marglik.describe(marglik.load(tmp_path / "fit.nc"))
    assert text == marglik.describe(result)
    assert "The formula is y ~ x + (1 + x | g)." in text
    assert not any("y ~" in line for line in priors_table({"fit": result}).frame.index)


def test_a_result_is_described_with_the_note_that_it_was_saved_with(factor):
    note = f"{DEFAULT_PRIORS} A size is an effect in units of the noise sd."
    assert note in marglik.describe(replace(factor.estimates[0], notes=(note,)))


def test_a_changed_setting_is_given_inside_its_prior():
    model = formula("y ~ x + a + (a|g)", DATA)
    pm.set_data({"fixed_scale": 0.75, "correlation_shape": 3.0}, model)
    assert not [line for line in lines(model) if " ~ " not in line and ": " not in line]
    text = "; ".join(lines(model))
    assert "the standardised contrasts of a ~ multivariate Cauchy(location=0, scale=0.75)" in text
    assert text.count("LKJ(eta=3), given that the contrasts of one term are uncorrelated") == 1


def test_own_priors_replace_the_defaults_and_their_note():
    priors = {"x": pm.Normal.dist(0, 2), "1|g": pm.HalfNormal.dist(3)}
    model = formula("k ~ x + (1|g)", DATA, "poisson", priors)
    assert lines(model) == (
        "formula: k ~ x + (1|g)",
        "response: Poisson, with the log link",
        "Intercept ~ Flat()",
        "x ~ Normal(mu=0, sigma=2)",
        "the sd of the normal effects of 1|g ~ HalfNormal(sigma=3)",
    )
    assert not formula_of(model).notes


def test_a_restriction_is_given_by_the_terms_that_it_was_written_in():
    model = formula("y ~ x + a", DATA)
    small = abs(model["a"][0] - model["a"][1]) < 0.1 * model["sigma"]
    assert lines(marglik.restrict(model, model["x"] > 0))[-1] == "restricted to x > 0"
    assert (
        lines(marglik.restrict(model, small))[-1] == "restricted to abs(a[0] - a[1]) < 0.1 * sigma"
    )


def test_a_variable_that_a_restriction_mentions_is_named():
    model = formula("y ~ x + w", DATA)
    text = "; ".join(lines(marglik.restrict(model, model["covariate_size"][0] > 0)))
    assert ", called covariate_size, ~" in text
    assert "restricted to covariate_size[0] > 0" in text


def test_inclusion_gives_the_full_formula_once():
    text = marglik.describe(marglik.inclusion(formula("y ~ x + w", DATA), random_seed=0))
    assert text.startswith("Of 4 submodels of y ~ x + w with equal prior weights")
    assert text.count("y ~") == 1


def test_a_setting_is_listed_only_under_the_models_that_use_it():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("size", 0, pm.Data("width", 2.0)), observed=0.5)
    assert lines(model) == ("size ~ Normal(mu=0, sigma=2)", "width = 2")
    assert lines(pm.do(model, {"size": 0.0})) == ("size = 0",)
