"""Bayes factors of point, one-sided, interval and order hypotheses, and how they are told."""

import html
import re

import numpy as np
import pymc as pm
import pytest
from markdown_it import MarkdownIt
from scipy import integrate, special, stats

import marglik
from marglik import Check, Estimate, EvidenceError
from marglik.frontend.priors import in_words

QUIET = {"random_seed": 0, "progressbar": False}
SLEEP = [1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4]  # Cushny and Peebles (1905)


def means(y, **options):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1, shape=len(y), **options), 0.5, observed=y)
    return model


def log_evidence(y):
    return stats.norm.logpdf(y, 0, 1.25**0.5).sum()


def log_posterior_of_order(y):
    grid, below = np.linspace(-6, 6, 24_001), 1.0
    for each in y:
        density = stats.norm.pdf(grid, 0.8 * each, 0.2**0.5) * below
        below = integrate.cumulative_trapezoid(density, grid, initial=0)
    return np.log(below[-1])


def finished(value, se=0.01, kind="consistent", **fields):
    return Estimate(value=value, se=se, kind=kind, method="mine", **fields)


def test_the_sleep_data_have_their_published_factors():
    """Those of the manual of the R package BayesFactor."""
    with pm.Model() as model:
        sigma = pm.math.exp(pm.Flat("log_variance") / 2)
        delta = pm.Cauchy("delta", 0, 0.5**0.5)
        pm.Normal("gain", delta * sigma, sigma, observed=SLEEP)
    options = {"allow_improper": ["log_variance"], **QUIET}
    null = marglik.estimate(pm.do(model, {"delta": 0.0}), **options)
    for condition, published in [(delta > 0, 34.4), (delta < 0, 0.101)]:
        factor = marglik.bayes_factor(marglik.restrict(model, condition), null, **options)
        assert factor.reliable
        assert factor.log_bf == pytest.approx(np.log(published), abs=4 * factor.se + 0.01)
    assert "restricted to delta < 0" in marglik.describe(factor)
    assert "Cauchy" in marglik.describe(factor)
    with pytest.raises(EvidenceError, match="depends on the improper prior of 'log_variance'"):
        marglik.estimate(marglik.restrict(model, delta * sigma > 0), **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "y",
    [np.linspace(-1.5, 1.5, 8), np.linspace(1, -1, 8), np.linspace(-1.5, 1.5, 12)],
    ids=["little prior mass", "little posterior mass", "one order in 479 million"],
)
def test_an_order_of_many_means(y):
    model = means(y)
    result = marglik.estimate(
        marglik.restrict(model, model["mu"][:-1] < model["mu"][1:]), target_se=0.03, **QUIET
    )
    right = log_evidence(y) + log_posterior_of_order(y) + special.gammaln(len(y) + 1)
    assert result.reliable, result
    assert result.value == pytest.approx(right, abs=4 * result.se)


def test_restrictions_stack_survive_do_and_spare_the_original():
    y = np.array([0.4])
    with pm.Model() as model:
        shift, mu = pm.Normal("shift"), pm.Normal("mu", initval=0.1)
        pm.Normal("y", pm.Deterministic("mean", mu + shift), 0.5, observed=y)
    above = marglik.restrict(model, model["mean"] > 0)
    interval = pm.do(marglik.restrict(above, ~(above["mu"] > 0.3)), {"shift": 0.0})
    result = marglik.estimate(interval, **QUIET)
    inside = [np.diff(x.cdf([0, 0.3]))[0] for x in (stats.norm(0.32, 0.2**0.5), stats.norm())]
    assert result.reliable
    assert not model.potentials
    assert result.value == pytest.approx(
        log_evidence(y) + np.log(np.divide(*inside)), abs=4 * result.se
    )
    with pytest.raises(EvidenceError, match="holds nowhere"):
        marglik.estimate(pm.do(marglik.restrict(model, shift > 0), {"shift": 0.0}), **QUIET)


def test_conditions_that_mean_nothing_are_refused():
    model, other = means([0.0, 1.0]), means([0.0, 1.0])
    for condition, cause in [
        (model["mu"] == 0, "no boolean expression"),
        (model["mu"] + 1, "no boolean expression"),
        (other["mu"] > 0, "own variables"),
        (model["y"] > model["mu"], "observed variable 'y'"),
    ]:
        with pytest.raises(EvidenceError, match=cause):
            marglik.restrict(model, condition)
    never = marglik.restrict(model, (model["mu"][0] > 1) & (model["mu"][0] < 0))
    with pytest.raises(EvidenceError, match="holds nowhere"):
        marglik.estimate(never, **QUIET)


def test_a_factor_says_its_direction_and_never_overflows():
    factor = marglik.bayes_factor(finished(-2000.0), finished(-3.0))
    assert (factor.log_bf, factor.bf, factor.se) == (-1997, 0, pytest.approx(2**0.5 / 100))
    assert "favour the denominator over the numerator by a factor of 1.93e+867" in str(factor)
    assert "17.3 (" in str(marglik.bayes_factor(finished(np.log(17.26)), finished(0.0)))
    assert "neither" in str(marglik.bayes_factor(finished(0.01), finished(0.0)))
    impossible = marglik.bayes_factor(finished(0.0), finished(-np.inf, None))
    assert not re.search(r"\b(inf|nan)\b", f"{impossible} {marglik.describe(impossible)}")
    assert impossible.plot().get_xlim()[1] < 10 < factor.plot().get_xlim()[1]
    with pytest.raises(EvidenceError, match="gives no Bayes factor"):
        marglik.bayes_factor(finished(0.0), finished(0.0, kind="lower bound"))


def test_a_failed_check_is_named_wherever_it_goes():
    shaky = finished(-70.0, checks=[Check.at_most("wobble", 2, 1, "Draw more.")])
    with pytest.warns(marglik.UnreliableWarning, match="'denominator'.*wobble"):
        factor = marglik.bayes_factor(finished(-71.0), shaky)
    assert not factor.reliable
    assert "NOT RELIABLE" in str(factor)
    assert "wobble" in factor._repr_html_()
    assert "denominator is not reliable: wobble is 2" in marglik.describe(factor)


def test_names_stay_text_in_every_style():
    name = "a_b%&<i>$x$|*c*"
    table = marglik.compare(
        {name: finished(-3.12345, priors=["s_1 ~ Cauchy(alpha=0, beta=1)"]), 2: finished(-5.0)}
    )
    text, markdown, latex = (marglik.describe(table, x) for x in ("text", "markdown", "latex"))
    assert name in text
    assert "-3.123 ± 0.010" in text
    assert "s_1 ~ Cauchy(alpha=0, beta=1)" in text
    page = MarkdownIt().enable("table").render(markdown)
    assert "<i>" not in page
    assert f">{name}</td>" in html.unescape(page)
    assert r"a\_b\%\&\textless{}i\textgreater{}\$x\$\textbar{}" in latex
    assert latex.isascii()
    with pytest.raises(EvidenceError, match="Cannot describe this dict"):
        marglik.describe({})


def test_priors_are_told_with_their_numbers():
    with pm.Model() as model:
        rate, year = pm.Exponential("rate", 20), pm.Uniform("year", 1995, 2004)
        sd, mu = pm.Gamma("sd", 2, 0.1), pm.Normal("mu", 0, tau=[4, 1])
        pm.Normal("y", pm.Normal("own", mu[0] + year, sd) + pm.Normal("b"), rate, observed=0.0)
        pm.Potential("tilt", -rate)
    model = pm.do(marglik.restrict(model, mu[:-1] < mu[1:]), {"b": 0.5})
    assert set(in_words(marglik.Target(model, ["tilt"]))) == {
        "rate ~ Exponential(lam=20)",
        "year ~ Uniform(lower=1995, upper=2004)",
        "sd ~ Gamma(alpha=2, beta=0.1)",
        "mu ~ Normal(mu=0, tau=[4, 1])",
        "own ~ Normal(mu=mu[0] + year, sigma=sd)",
        "restricted to mu[:-1] < mu[1:]",
        "times the exponential of the Potential tilt, which is -rate",
        "b = 0.5",
    }


def test_a_table_is_described_by_its_ranks_and_only_whole():
    table = marglik.compare(
        {"a": finished(-1.0), "z": finished(-2.0)}, prior_probabilities={"a": 2, "z": 1}
    )
    assert marglik.describe(table.iloc[::-1]) == marglik.describe(table)
    assert "include the prior probabilities" in marglik.describe(table)
    with pytest.raises(EvidenceError, match="all its rows"):
        marglik.describe(table.iloc[1:])
