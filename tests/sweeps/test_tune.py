import numpy as np
import pymc as pm
import pytest
from scipy import stats

from marglik import EvidenceError, UnreliableWarning, tune


@pytest.fixture(scope="module")
def model():
    """The evidence is Normal(3 | 0, variance 1 + t), which is largest at t = 8."""
    with pm.Model() as model:
        theta = pm.Normal("theta", 0, pm.Data("t", 1.0) ** 0.5)
        pm.Normal("y", theta, 1, observed=pm.Data("y_obs", 3.0))
    return model


@pytest.mark.parametrize("method", ["auto", "laplace"])
def test_the_posterior_is_fitted_anew_as_the_prior_moves(model, method):
    tuned = tune(model, {"t": (0.01, 100)}, method, random_seed=0)
    assert tuned.best["t"] == pytest.approx(8, abs=0.2)  # a stale mode gives 3
    assert tuned.estimate.log_evidence == pytest.approx(-2.5176, abs=0.02)
    assert tuned.reliable
    assert tuned.on_bound == ()
    assert "optimistic" in repr(tuned)
    assert model["t"].get_value() == 1
    t = tuned.trials.index.get_level_values("t")
    np.testing.assert_allclose(tuned.trials["value"], stats.norm.logpdf(3, 0, (1 + t) ** 0.5), 0.01)


@pytest.mark.parametrize(("bounds", "best"), [((0.1, 4), 4), ((20, 100), 20)])
def test_an_optimum_on_a_bound_is_flagged(model, bounds, best):
    with pytest.warns(UnreliableWarning, match="best t is on a bound") as caught:
        tuned = tune(model, {"t": bounds}, random_seed=0)
    assert len(caught) == 1
    assert tuned.best["t"] == pytest.approx(best, rel=0.01)
    assert tuned.on_bound == ("t",)
    assert not tuned.reliable


def test_a_mean_and_a_scale_meet_their_closed_form():
    y = np.array([-7.0, -4, -3, 1, -2])
    with pm.Model() as model:
        groups = pm.Normal("groups", pm.Data("mean", 0.0), pm.Data("sd", 1.0), shape=5)
        pm.Normal("y", groups, 1, observed=y)
    tuned = tune(model, {"mean": (-10, 10), "sd": (0.1, 30)}, "laplace", random_seed=0)
    assert tuned.best == pytest.approx({"mean": y.mean(), "sd": (y.var() - 1) ** 0.5}, abs=0.02)
    assert tuned.reliable


@pytest.mark.parametrize(
    ("bounds", "cause"),
    [
        ({}, "1 to 10 names"),
        ({"t": (2, 1)}, "lower first"),
        ({"t": (1, np.inf)}, "finite"),
        ({"t": 3}, r"\(low, high\)"),
        ({"tau": (1, 2)}, "no pm.Data named 'tau'"),
        ({"y_obs": (0, 5)}, "changes the observed data"),
    ],
)
def test_bad_bounds_name_their_cause_and_leave_the_data(model, bounds, cause):
    with pytest.raises(EvidenceError, match=cause):
        tune(model, bounds)
    assert (model["t"].get_value(), model["y_obs"].get_value()) == (1, 3)
