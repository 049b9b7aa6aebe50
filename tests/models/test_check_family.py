"""`check_family` passes a right closed form, and names each way of being wrong."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from marglik import EvidenceError
from marglik.models import attach_closed_form
from marglik.testing import check_family

Y = np.array([0.5, 1.0, 1.5, -0.4])


def evidence(y, sd):
    return stats.multivariate_normal(cov=np.eye(len(y)) + sd**2).logpdf(y)


class Right:
    def log_evidence(self, data):
        return evidence(data["y_obs"], data["sd"])

    def loo(self, data):
        y, precision = data["y_obs"], len(data["y_obs"]) - 1 + data["sd"] ** -2
        return stats.norm.logpdf(y, (y.sum() - y) / precision, np.sqrt(1 + 1 / precision))

    def draw_posterior(self, data, n_draws, rng):
        precision = len(data["y_obs"]) + data["sd"] ** -2
        return {"mu": rng.normal(data["y_obs"].sum() / precision, precision**-0.5, n_draws)}


def build(form, dims="row"):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, pm.Data("sd", 2.0))
        pm.Normal("y", mu, 1, observed=pm.Data("y_obs", Y, dims=dims), dims=dims)
    return attach_closed_form(model, form)


def test_a_right_form_passes_and_the_model_is_unchanged():
    model = build(Right())
    assert [check.passed for check in check_family(model)] == [True] * 5
    assert model["sd"].get_value() == 2


@pytest.mark.parametrize(
    ("method", "fault", "named"),
    [
        ("log_evidence", lambda d: evidence(d["y_obs"], d["sd"]) + 0.1, "gap in the evidence"),
        ("log_evidence", lambda d: evidence(Y, d["sd"]), "half of the rows"),
        ("log_evidence", lambda d: evidence(d["y_obs"], 2), "after setting sd"),
        ("loo", lambda d: stats.norm.logpdf(Y, Y.mean()), "LOO and refitting"),
        ("draw_posterior", lambda d, n, rng: {"mu": rng.normal(0.6, 0.7, n)}, "posteriors"),
    ],
)
def test_a_fault_is_named(method, fault, named):
    form = Right()
    setattr(form, method, fault)
    with pytest.raises(EvidenceError, match=named):
        check_family(build(form))


def test_what_cannot_be_checked_is_refused():
    with pytest.raises(EvidenceError, match="first dim"):
        check_family(build(Right(), dims=None))
    with pytest.raises(EvidenceError, match="no closed form"):
        check_family(pm.Model())
    with pytest.raises(EvidenceError, match="log_evidence"):
        build(object())


def test_a_slip_in_the_formula_is_not_blamed_on_how_the_data_are_read():
    form = Right()
    form.log_evidence = lambda d: evidence(d["y_obs"], 2 * d["sd"])
    with pytest.raises(EvidenceError) as refusal:
        check_family(build(form))
    _, failed, advice = str(refusal.value).splitlines()
    assert failed.startswith("- gap in the evidence is ")
    assert "a slip in the formula" in advice
