"""A Potential that is 0 or -inf constrains the prior, unless it is said to describe the data."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import assert_right, build, location_evidence, observe, run
from scipy import stats

import marglik

FORMS = {
    "switch": lambda x: pt.switch(x < 0, 0, -np.inf),
    "switch the other way": lambda x: pm.math.where(x >= 0, -np.inf, 0.0),
    "log of a comparison": lambda x: pt.log(x < 0),
    "log of a switch": lambda x: pt.log(pt.switch(x < 0, 1, 0)),
    "negated": lambda x: -pt.switch(x < 0, 0, np.inf),
    "scaled": lambda x: pt.switch(x < 0, 0, -np.inf * pt.ones_like(x)).sum() * 1.0,
    "a huge penalty": lambda x: -1e10 * (x >= 0),
    "sum": lambda x: pt.switch(pt.stack([x, x - 1]) < 0, 0, -np.inf).sum() + pt.log(x < 5),
}


def negative(form=FORMS["switch"], prior=pm.Normal):
    def define():
        x = prior("x", 0, 1, initval=-1.0)
        pm.Potential("negative", form(x))
        observe(x)

    return build(define)


@pytest.mark.parametrize("form", FORMS)
def test_each_way_to_write_one(form):
    assert marglik.Target(negative(FORMS[form])).prior_potentials == ("negative",)


@pytest.mark.parametrize(
    "form", [lambda x: pt.switch(x < 0, 0, -5.0), lambda x: pt.switch(x < 0, x, -np.inf)]
)
def test_a_penalty_is_none(form):
    assert marglik.Target(negative(form)).prior_potentials == ()


@pytest.mark.parametrize("method", ["auto", "smc", "prior_mc"])
def test_the_prior_is_normalised_within_it(method):
    result = run(negative(), method)
    assert_right(result, location_evidence(stats.norm.pdf, -12, 0))
    assert "counted as a constraint" in " ".join(result.notes)


def test_a_huge_penalty_is_normalised_too():
    result = run(negative(FORMS["a huge penalty"]))
    assert_right(result, location_evidence(stats.norm.pdf, -12, 0))


def test_it_can_be_declared_likelihood():
    result = run(negative(), likelihood_potentials="negative")
    assert_right(result, location_evidence(stats.norm.pdf, -12, 0) + np.log(0.5))
    options = {"loo": False, "random_seed": 0, "likelihood_potentials": ["negative"]}
    table = marglik.compare({"a": negative(), "b": build(lambda: observe(0.0))}, **options)
    assert table.loc["a", "log_evidence"] == pytest.approx(result.value, abs=0.05)
    with pytest.raises(marglik.EvidenceError, match="list it in one"):
        run(negative(), likelihood_potentials="negative", prior_potentials="negative")


def test_one_that_reads_the_data_is_likelihood():
    def define():
        x = pm.Normal("x", initval=2.0)
        pm.Potential("above", pt.switch(x > observe(x), 0, -np.inf))

    assert marglik.Target(build(define)).prior_potentials == ()


def test_prior_draws_keep_to_it():
    draws = marglik.Target(negative()).draw_prior(2000, np.random.default_rng(0))
    assert stats.kstest(-draws[:, 0], "halfnorm").pvalue > 0.001


def test_the_mass_under_a_heavy_tailed_prior_does_not_lean():
    model = negative(prior=pm.Cauchy)
    checks = [check for seed in range(6) for check in run(model, random_seed=seed).checks]
    masses = [check.value for check in checks if check.name == "log prior mass"]
    assert np.mean(masses) == pytest.approx(np.log(0.5), abs=3 * 0.005 / 6**0.5)
