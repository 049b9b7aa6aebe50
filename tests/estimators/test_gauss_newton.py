"""Laplace's approximation with the Gauss-Newton matrix, against closed forms and dense algebra."""

import jax
import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytest
from scipy import linalg, stats

import marglik
from marglik.frontend.fisher import ModelFisher
from marglik.models import mlp
from marglik.numerics.budget import Budget
from marglik.numerics.gauss_newton.curvature import factored, full
from marglik.numerics.gauss_newton.lanczos import probe

pytestmark = pytest.mark.filterwarnings("ignore::marglik.UnreliableWarning")

RNG = np.random.default_rng(0)
X, CLASSES, SD = RNG.normal(size=(30, 4)), RNG.integers(3, size=30), 0.7


def laplace(model, curvature, **options):
    return marglik.estimate(model, "laplace", curvature=curvature, random_seed=0, **options)


@pytest.fixture(scope="module")
def network():
    """A 4-5-3 classifier at one point: its Fisher, and its GGN and KFAC written out by hand."""
    target = marglik.Target(mlp(X, CLASSES, 5, n_classes=3, prior_sd=SD))
    point = np.random.default_rng(1).normal(size=target.dim)
    fisher = ModelFisher(target, point)

    def hidden(x):
        return jnp.tanh(X @ x[:20].reshape(4, 5) + x[20:25])

    def logits(x):
        return hidden(x) @ x[25:40].reshape(5, 3) + x[40:]

    p, jacobian, h = jax.nn.softmax(logits(point)), jax.jacobian(logits)(point), hidden(point)
    output = p[:, :, None] * (np.eye(3) - p[:, None, :])
    ggn = np.einsum("nci,ncd,ndj->ij", jacobian, output, jacobian)
    first, last = ggn[20:25, 20:25], ggn[40:, 40:]  # a bias has the information of its layer
    kfac = linalg.block_diag(np.kron(X.T @ X, first) / 30, first, np.kron(h.T @ h, last) / 30, last)
    prior = np.eye(target.dim) / SD**2
    return target, fisher, {"ggn": ggn + prior, "kfac": kfac + prior}


@pytest.mark.parametrize("curvature", ["ggn", "kfac"])
def test_a_small_network_agrees_with_dense_algebra(network, curvature):
    target, fisher, matrices = network
    rng, blocks = np.random.default_rng(0), target.structure.blocks
    q = full(fisher, rng, Budget()) if curvature == "ggn" else factored(fisher, blocks, rng)
    assert q.log_det == pytest.approx(np.linalg.slogdet(matrices[curvature])[1], abs=1e-8)
    squares = np.einsum("ni,ij,nj->n", q.offsets, matrices[curvature], q.offsets)
    np.testing.assert_allclose(squares, (q.z**2).sum(axis=1))


def test_a_probe_has_the_quadratic_form_of_the_log_and_draws_from_the_inverse():
    values, z = np.geomspace(1, 1e3, 400), np.random.default_rng(0).normal(size=400)
    found = probe(lambda x: values * x, z, Budget())
    assert found.settled
    assert found.log_det == pytest.approx(400 * z**2 @ np.log(values) / (z @ z), rel=1e-3)
    np.testing.assert_allclose(found.draw, z / np.sqrt(values), atol=0.1)
    assert not probe(lambda x: values * x, z, Budget(deadline=0)).settled


@pytest.mark.parametrize("curvature", ["ggn", "kfac"])
def test_a_network_is_a_flagged_heuristic(network, curvature):
    result = laplace(network[0], curvature)
    assert result.method == f"laplace ({curvature}, heuristic)"
    assert not result.reliable


def test_a_linear_model_of_5000_parameters_has_its_closed_form():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 5000)) / 30
    y = rng.normal(x @ rng.normal(0, 0.5, 5000))
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("w", 0, 0.5, shape=5000), 1, observed=y)
    exact = stats.multivariate_normal(cov=np.eye(40) + x @ x.T / 4).logpdf(y)
    whole, by_layer = laplace(model, "ggn"), laplace(model, "kfac")
    assert whole.reliable
    assert 0 < whole.se < 0.7
    assert "above target_se" in whole.notes[-1]
    assert whole.value == pytest.approx(exact, abs=4 * whole.se)
    assert by_layer.reliable  # as one layer with one output is a Kronecker product
    assert by_layer.value == pytest.approx(exact, abs=1e-4)


@pytest.mark.parametrize(
    "observe",
    [
        lambda eta: pm.Bernoulli("y", logit_p=eta, observed=CLASSES % 2),
        lambda eta: pm.Binomial("y", 3, logit_p=eta, observed=CLASSES),
        lambda eta: pm.Poisson("y", pm.math.exp(eta), observed=CLASSES),
    ],
)
def test_with_a_canonical_link_it_is_the_hessian(observe):
    with pm.Model() as model:
        observe(X[:, :2] @ pm.Normal("w", shape=2))
    target = marglik.Target(model).with_rows(np.arange(30) % 4 > 0)
    assert laplace(target, "ggn").value == pytest.approx(laplace(target, "hessian").value, abs=1e-3)


def test_an_unknown_noise_has_its_information():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.LogNormal("sd"), observed=X[:, 0])
    assert ModelFisher(marglik.Target(model), np.ones(1)).times(np.ones(1)) == pytest.approx(60)


@pytest.mark.parametrize(
    ("define", "curvature", "message"),
    [
        (lambda: pm.Normal("y", pm.Normal("w"), observed=1.0), "fisher", "'kfac'"),
        (lambda: pm.Cauchy("y", pm.Normal("w"), 1, observed=1.0), "ggn", "Categorical.*'y'"),
        (lambda: pm.Normal("y", pm.Normal("w", pm.Normal("m")), observed=1), "ggn", "independent"),
        (
            lambda: pm.Normal("y", pm.Normal("w", shape=2001), observed=np.ones(2001)),
            "kfac",
            "cannot factor 'w'",
        ),
    ],
)
def test_what_it_cannot_take_is_refused(define, curvature, message):
    with pm.Model() as model:
        define()
    with pytest.raises(marglik.EvidenceError, match=message):
        laplace(model, curvature)
