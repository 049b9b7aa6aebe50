"""The rival lines and their posterior predictive densities, against SciPy."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

from marglik import EvidenceError, Target, estimate
from marglik import divergence as dv
from marglik.models import noisy_line

X, Y = dv.LinearGaussian().sample(12, 0)
DRAWS = {
    "student_t": {"variance": [0.04, 0.25], "beta": [[0, 1], [-1, 2]], "nu": [3.0, 30.0]},
    "varying": {"variance": [0.04, 0.25], "beta": [[0, 1], [-1, 2]], "trend": [0.5, -1.0]},
    "mixture": {"variance": [[0.04, 0.25]], "beta": [[[0, -1], [1, 2]]], "weight": [[0.5, 0.5]]},
}
HALVES = {
    "student_t": lambda x: [stats.t(3, x, 0.2), stats.t(30, 2 * x - 1, 0.5)],
    "varying": lambda x: [
        stats.norm(x, 0.2 * np.exp(x / 2)),
        stats.norm(2 * x - 1, 0.5 / np.e**x),
    ],
    "mixture": lambda x: [stats.norm(x, 0.2), stats.norm(2 * x - 1, 0.5)],
}


def as_idata(model, draws):
    arrays = {name: np.array([values], dtype=float) for name, values in draws.items()}
    return Target(model).named_to_idata(arrays, "independent")


@pytest.mark.slow
@pytest.mark.parametrize("noise", DRAWS)
def test_each_rival_predicts_as_written_and_keeps_its_data(noise):
    model = noisy_line(X, Y, noise)
    log_q = dv.posterior_predictive(model, as_idata(model, DRAWS[noise]))
    x, y = dv.LinearGaussian().sample(2500, 1)
    expected = np.mean([half.pdf(y) for half in HALVES[noise](x)], axis=0)
    np.testing.assert_allclose(log_q(x, y), np.log(expected), atol=1e-6)
    np.testing.assert_array_equal(Target(model).data["x"], X)
    with pytest.raises(EvidenceError, match="one row of each"):
        log_q(x, y[1:])


def test_the_predictive_density_is_a_ratio_of_evidences():
    model = noisy_line(X, Y)
    before = estimate(model, "exact", random_seed=0)
    log_q = dv.posterior_predictive(model, before.idata, max_draws=4000)
    pm.set_data({"x": np.append(X, 0.9), "y_obs": np.append(Y, 0.1)}, model=model)
    ratio = estimate(model, "exact").value - before.value
    assert log_q([0.9], [0.1]) == pytest.approx(ratio, abs=0.02)


def test_refusals():
    with pm.Model() as centred:
        x, y = pm.Data("x", X, dims="row"), pm.Data("y_obs", Y, dims="row")
        pm.Normal("y", pm.Normal("slope") * (x - x.mean()), observed=y, dims="row")
    idata = as_idata(centred, {"slope": [1.0]})
    with pytest.raises(EvidenceError, match="statistics of x"):
        dv.posterior_predictive(centred, idata)
    with pytest.raises(EvidenceError, match="named 'design'"):
        dv.posterior_predictive(centred, idata, x_name="design")
    with pytest.raises(EvidenceError, match="no posterior"):
        dv.posterior_predictive(centred, None)
    with pytest.raises(EvidenceError, match="lack the free variable"):
        dv.posterior_predictive(noisy_line(X, Y), idata)
    with pytest.raises(EvidenceError, match="choose one of"):
        noisy_line(X, Y, "cauchy")
    with pytest.raises(EvidenceError, match="same rows"):
        noisy_line(X[1:], Y, "varying")
