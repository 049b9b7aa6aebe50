"""Training and perturbing the XOR classifiers, against NumPy and scikit-learn."""

import numpy as np
import pytest
from scipy import special, stats
from sklearn.linear_model import LogisticRegression

from marglik import divergence as dv
from marglik.divergence.integration import weighted_nodes
from marglik.models import mlp_predict
from marglik.studies._xor import classifier, stacked
from marglik.studies.generalization import computation as generalization
from marglik.studies.perturbation import computation as perturbation
from marglik.study import Settings

TRUTH = perturbation.TRUTH
X, Y = TRUTH.sample(100, 0)
START = classifier().start(np.random.default_rng(0))


def test_the_network_is_the_mlp_familys():
    network, batch = classifier(), stacked(START)
    expected = mlp_predict(network.model, dict(zip(network.shapes, batch, strict=True)), X)
    np.testing.assert_allclose(
        np.exp(network.log_q(batch)(X, Y)), expected.values[:, range(100), Y]
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float16", 3e-3)])
def test_descent_is_backpropagation_over_successive_batches(dtype, tolerance):
    w0, b0, w1, b1 = weights = [block.copy() for block in START]
    for rows in (slice(0, 20), slice(20, 40), slice(0, 20)):
        hidden = np.maximum(X[rows] @ w0 + b0, 0)
        outer = (special.softmax(hidden @ w1 + b1, axis=1) - np.eye(2)[Y[rows]]) / 20
        inner = outer @ w1.T * (hidden > 0)
        slopes = X[rows].T @ inner, inner.sum(axis=0), hidden.T @ outer, outer.sum(axis=0)
        for block, slope in zip(weights, slopes, strict=True):
            block -= 0.1 * slope
    start = [block.astype(dtype) for block in START]
    for found, expected in zip(
        classifier().descend(start, X, Y, 40, 0.1, 3, batch=20), weights, strict=True
    ):
        assert found.dtype == dtype
        np.testing.assert_allclose(found, expected, atol=tolerance)


def test_float16_is_not_widened_inside_the_network_or_between_steps():
    network, start = classifier(), [block.astype("float16") for block in START]
    assert network.scores(stacked(start), X, Y).dtype == "float16"
    # Each step is below half the spacing of float16, though together they are far above it.
    end = network.descend(start, X, Y, 40, 1e-5, 2000, batch=20)
    large = abs(start[0]) > 0.1
    np.testing.assert_array_equal(np.asarray(end[0])[large], start[0][large])


def test_perturbations_have_the_stated_length():
    moved = perturbation.perturbed(START, 0.02, 5, np.random.default_rng(0))
    for block, copies in zip(START, moved, strict=True):
        lengths = np.linalg.norm((copies - block).reshape(5, -1), axis=1)
        np.testing.assert_allclose(lengths, 0.02 * np.linalg.norm(block))


def test_the_convex_fit_is_logistic_regression():
    model = classifier(convex=True)
    features = 1e4 * np.column_stack([X, X.prod(axis=1)])  # so that the penalty is negligible
    fit = perturbation.minimum(model, model.start(np.random.default_rng(0)), X, Y)
    regression = LogisticRegression(solver="newton-cholesky", tol=1e-10)
    expected = regression.fit(features, Y).predict_log_proba(features)
    np.testing.assert_allclose(
        model.log_q(stacked(fit))(X, Y)[0], expected[range(100), Y], atol=1e-4
    )


@pytest.mark.slow
def test_half_of_small_changes_help_a_trained_network_and_none_the_optimum():
    network, rng, trials = classifier(), np.random.default_rng(0), 100
    trained, _ = perturbation.train(network, START, X, Y)
    optimum = perturbation.minimum(network, trained, *weighted_nodes(TRUTH))
    shared = TRUTH.sample(perturbation.N_TEST, rng)

    def shares(weights, epsilon):
        moved = perturbation.perturbed(weights, epsilon, trials, rng)
        return (perturbation.changes(network, weights, moved, shared, rng)["change"] < 0).mean(
            "trial"
        )

    slack = 4 * np.sqrt(0.25 / trials)
    np.testing.assert_allclose(shares(trained, 0.001), 0.5, atol=slack)
    by_quadrature, _, by_fresh_sets = shares(optimum, 0.01)
    assert by_quadrature == 0
    assert abs(by_fresh_sets - 0.5) < slack
    losses = dv.cross_entropy(TRUTH, network.log_q(stacked(optimum, trained))).value
    assert 0.215835 < losses[0] < losses[1]


def test_the_studys_bounds_are_those_of_108_and_54_bytes():
    data = generalization.bounds().sel(n=4000)
    np.testing.assert_array_equal(data["n_bytes"], [108, 54])
    np.testing.assert_allclose(data["bound"][:, 0], [0.274289, 1.453269], atol=1e-6)
    assert data["n_needed"][0, 0] == 120_375


def test_both_precisions_learn_and_their_gaps_are_binomial_noise():
    n = 12_000
    data = generalization.at_size(Settings(), n, 5).sel(loss="error rate")
    true = data["true"].values
    assert (true > 0.08154).all()
    assert (np.median(true, axis=0) < 0.09).all()
    se = stats.bernoulli.std(true) / np.sqrt(n)
    assert (abs(true - data["training"]) < 4 * se).all()
