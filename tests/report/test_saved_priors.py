"""Priors that were saved before their numbers had names do not mislead."""

import pytest

import marglik
from marglik.report import saved_priors
from marglik.report.estimates import priors_table


def result(*priors):
    return marglik.Estimate(
        value=-1.0, se=0.01, kind="consistent", method="importance", priors=priors, data_id="same"
    )


@pytest.mark.parametrize(
    ("line", "family"),
    [
        ("x ~ Exponential(0.5)", "Exponential"),
        ("x ~ HalfNormal(0, 3)", "HalfNormal"),
        ("x ~ Triangular(0, 3, 10)", "Triangular"),
        ("x ~ TruncatedCauchy(<constant>, 0, 1, 0, inf)", "TruncatedCauchy"),
        ("x ~ _lkjcholeskycov(2, 2, Exponential(f()))", "LKJCholeskyCov"),
    ],
)
def test_numbers_that_could_be_misread_are_left_out(line, family):
    said = f"x ~ {family}, whose parameters were not saved reliably"
    assert f"Priors: {said}. {saved_priors.CAUTION}" in marglik.describe(result(line))
    assert list(priors_table({"old": result(line)}).frame.index) == [said]


def test_earlier_and_present_results_are_described_together():
    new = result("x ~ Exponential(lam=2)", "z ~ Flat()", "s = exp(x)")
    text = marglik.describe(marglik.compare({"old": result("mu ~ Normal(0, 1)"), "new": new}))
    assert "of old: mu ~ Normal(0, 1)." in text
    assert "of new: x ~ Exponential(lam=2); z ~ Flat(); s = exp(x)." in text
    assert saved_priors.CAUTION in text
    assert saved_priors.CAUTION not in marglik.describe(new)
