"""The MLP family against NumPy, closed forms and long prior sampling."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import marglik
from marglik import EvidenceError, compat
from marglik.models import mlp, mlp_predict

X = np.linspace(-1, 1, 8)
Y = np.tanh(2 * X) + 0.3 * np.sin(np.arange(8) ** 2)


@pytest.fixture(scope="module")
def tiny():
    return mlp(X, Y, 1, noise=0.5)


@pytest.fixture(scope="module")
def tiny_fit(tiny):
    return marglik.estimate(tiny, random_seed=0, target_se=0.02)


def test_no_hidden_layer_is_the_linear_gaussian_model():
    x = np.column_stack([X, X**2])
    model = mlp(x, Y, noise=0.5)
    for sd in (0.2, 3.0):
        pm.set_data({"prior_sd": sd}, model=model)
        exact = stats.multivariate_normal(cov=0.25 * np.eye(8) + sd**2 * (x @ x.T + 1)).logpdf(Y)
        laplace = marglik.estimate(model, "laplace", random_seed=0)
        assert laplace.method == "laplace"
        assert laplace.value == pytest.approx(exact, abs=1e-4)
        assert marglik.estimate(model, random_seed=0).value == pytest.approx(exact, abs=0.04)


def test_tiny_network_matches_long_prior_sampling(tiny, tiny_fit):
    w0, b0, w1, b1 = np.random.default_rng(0).standard_normal((4, 500_000, 1))
    log_likelihood = stats.norm.logpdf(Y, np.tanh(X * w0 + b0) * w1 + b1, 0.5).sum(axis=1)
    reference = special.logsumexp(log_likelihood) - np.log(len(w0))  # its se is below 0.01
    assert tiny_fit.reliable
    assert tiny_fit.value == pytest.approx(reference, abs=0.07)
    # A Gaussian covers only one of the two mirrored modes.
    bound = marglik.estimate(tiny, "advi", random_seed=0, target_se=0.05)
    assert reference - 3 < bound.value < reference - 0.5


def test_laplace_is_labelled_a_heuristic(tiny):
    result = marglik.estimate(tiny, "laplace", random_seed=0)
    assert result.method == "laplace (heuristic)"
    assert "not identified" in result.notes[0]
    assert not result.reliable


def test_mixing_is_judged_on_predictions_and_not_on_weights(tiny, tiny_fit):
    posterior = compat.groups(tiny_fit.idata)["posterior"]
    target, sign = marglik.Target(tiny), np.sign(posterior["w0"].values[0, :, 0])
    points = target.from_named({name: x.values[0] for name, x in posterior.items()})
    points[:, :3] *= sign  # flipping the unit changes no prediction
    chains = np.random.default_rng(0).permutation(points)[:1000].reshape(2, 500, 4)
    chains[1, :, :3] *= -1
    assert compat.rhat(chains[..., 0]) > 1.5

    def r_hat():
        result = marglik.estimate(tiny, "loo", idata=target.to_idata(chains, "chains"))
        return next(check for check in result.checks if check.name == "R-hat")

    assert r_hat().passed
    chains[1, :, 3] += 0.3
    assert not r_hat().passed


@pytest.mark.parametrize(
    ("activation", "function"),
    [("softplus", lambda x: np.logaddexp(0, x)), ("relu", lambda x: np.maximum(x, 0))],
)
def test_classifier_agrees_with_numpy(activation, function):
    rng, sds = np.random.default_rng(0), [0.5, 1.0, 2.0]
    x, y, new = rng.normal(size=(6, 2)), rng.integers(3, size=6), rng.normal(size=(9, 2))
    model = mlp(x, y, [4, 3], n_classes=3, activation=activation, prior_sd=sds)
    target = marglik.Target(model)
    points = rng.normal(size=(5, target.dim))
    draws = target.to_named(points)

    def probabilities(signal):
        for i in range(3):
            signal = (function(signal) if i else signal) @ draws[f"w{i}"] + draws[f"b{i}"][:, None]
        return special.softmax(signal, axis=-1)

    log_prior = sum(
        stats.norm.logpdf(value, 0, sds[int(name[1])]).reshape(5, -1).sum(axis=1)
        for name, value in draws.items()
    )
    log_likelihood = np.log(probabilities(x)[:, np.arange(6), y]).sum(axis=1)
    np.testing.assert_allclose(target.log_densities(points), [log_prior, log_likelihood])
    predicted = mlp_predict(model, target.to_idata(points[None], "approximate"), new)
    assert predicted.dims == ("chain", "draw", "observation", "class")
    np.testing.assert_allclose(predicted[0], probabilities(new))
    np.testing.assert_array_equal(model["x"].get_value(), x)


def test_a_large_networks_hessian_is_refused_before_anything_is_compiled():
    model = mlp(np.eye(100), np.arange(100) % 2, 50, n_classes=2)
    with pytest.raises(EvidenceError, match=r"5,152 parameters.*'ggn'.*'advi' or 'sgld'.*'kfold'"):
        marglik.estimate(model, "laplace")
    assert "backend" not in vars(marglik.Target(model).compiled)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "gelu"}, "'tanh'"),
        ({"hidden": [3, 0]}, "hidden size"),
        ({"hidden": 3, "prior_sd": [1, 1, 1]}, "one number or 2"),
        ({"prior_sd": 0}, "positive"),
        ({"n_classes": 2}, "whole numbers from 0 to 1"),
        ({"noise": "known"}, "'unknown'"),
        ({"x": X[1:]}, "same rows"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(EvidenceError, match=message):
        mlp(**{"x": X, "y": Y} | options)


def test_bad_predictions_are_refused(tiny, tiny_fit):
    with pytest.raises(EvidenceError, match="2 columns"):
        mlp_predict(tiny, tiny_fit.idata, np.ones((3, 2)))
    with pytest.raises(EvidenceError, match="no draws of 'w0'"):
        mlp_predict(mlp(X, Y, 2), tiny_fit.idata, X)
    with pytest.raises(EvidenceError, match="not a network"):
        mlp_predict(pm.Model(), tiny_fit.idata, X)
