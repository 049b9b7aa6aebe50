"""The autoencoder and its bound, against probabilistic PCA."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import marglik
from marglik import EvidenceError
from marglik.estimators.vae import encode
from marglik.frontend.minibatch import latent_block, traced
from marglik.models import autoencoder, autoencoder_decode, mlp

ROW = np.arange(20)
X = np.outer(np.sin(ROW**2), [1.5, 1]) + np.outer(np.cos(3 * ROW), [0.5, -0.5])
BEST_W, BEST_LOG_LIKELIHOOD = np.array([0.914380, 0.660716]), -45.705586
LOG_EVIDENCE, BEST_BOUND = -49.324711, -50.721266  # by quadrature; by coordinate ascent


@pytest.fixture(scope="module")
def linear():
    return autoencoder(X, 1, noise=0.5, bias=False)


@pytest.fixture(scope="module")
def fitted(linear):
    return marglik.estimate(linear, "vae", encoder=(), random_seed=0)


def test_the_exact_encoder_gives_the_likelihood_of_probabilistic_pca(linear):
    variance = 1 / (1 + BEST_W @ BEST_W / 0.25)
    mean = variance * X @ BEST_W / 0.25
    codes = np.random.default_rng(0).normal(mean, np.sqrt(variance), (3, 20))
    target = marglik.Target(linear)
    points = target.from_named({"h": codes[..., None], "w0": np.tile(BEST_W, (3, 1, 1))})
    log_q = stats.norm.logpdf(codes, mean, np.sqrt(variance)).sum(axis=1)
    inner = np.add(*target.log_densities(points)) - stats.norm.logpdf(BEST_W).sum() - log_q
    np.testing.assert_allclose(inner, BEST_LOG_LIKELIHOOD, atol=1e-5)


def test_the_models_evidence_is_that_found_by_quadrature(linear):
    result = marglik.estimate(linear, random_seed=0, target_se=0.03)
    assert result.value == pytest.approx(LOG_EVIDENCE, abs=0.1)


def test_the_double_bound_reaches_its_optimum(linear, fitted):
    assert (fitted.kind, fitted.reliable) == ("lower bound", True)
    assert fitted.value == pytest.approx(BEST_BOUND, abs=0.04)
    cheap = marglik.estimate(linear, "vae", batch_size=5, dtype="float32", random_seed=0)
    assert cheap.value == pytest.approx(BEST_BOUND, abs=0.06)


def test_a_saved_result_encodes_new_rows_as_coordinate_ascent_would(fitted, tmp_path):
    fitted.to_netcdf(tmp_path / "vae.nc")
    new = np.array([[1.0, 1.0], [-2.0, 0.5]])
    codes = encode(marglik.load(tmp_path / "vae.nc"), new)
    w = fitted.idata["posterior"]["w0"].values[0, :, 0]
    variance = 1 / (1 + (w**2).sum(axis=1).mean() / 0.25)
    np.testing.assert_allclose(codes["mean"][:, 0], variance * new @ w.mean(0) / 0.25, atol=0.05)
    np.testing.assert_allclose(codes["sd"], np.sqrt(variance), rtol=0.08)


def test_binary_minibatches_average_to_the_whole_density():
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(6, 4))
    model = autoencoder(x, 2, 3)
    target = marglik.Target(model)
    point = rng.normal(size=target.dim)
    draw = target.to_named(point[None])
    h, shared = draw["h"][0], point[12:]
    ones = special.expit(np.tanh(h @ draw["w0"][0] + draw["b0"]) @ draw["w1"][0] + draw["b1"])
    np.testing.assert_allclose(autoencoder_decode(model, draw, h)[0], ones)

    def log_joint(terms, data, point, rows):
        return sum(terms(point, data, rows))

    density = traced(target, 2, latent=latent_block(target)[0])
    batches = np.array([[4, 1], [0, 5], [2, 3]], dtype=np.int32)
    found = [density.run(log_joint, np.append(h[rows], shared), rows) for rows in batches]
    whole = stats.norm.logpdf(point).sum() + stats.bernoulli.logpmf(x, ones).sum()
    assert np.mean(found) == pytest.approx(whole)


def test_refusals(linear, fitted):
    with pytest.raises(EvidenceError, match="other than 0 and 1"):
        autoencoder(X, 1)
    with pytest.raises(EvidenceError, match=r"exactly one free variable.*none"):
        marglik.estimate(mlp(X, X[:, 0]), "vae")
    with pytest.raises(EvidenceError, match="method='vae'"):
        marglik.estimate(linear, "advi", batch_size=5)
    with pytest.raises(EvidenceError, match="size in encoder"):
        marglik.estimate(linear, "vae", encoder=0)
    with pytest.raises(EvidenceError, match="rows of length 2"):
        encode(fitted, np.ones((1, 3)))
    with pytest.raises(EvidenceError, match="no encoder"):
        encode(marglik.Estimate(value=0, kind="exact", method="exact"), X)
    with pytest.raises(EvidenceError, match="codes of length 1"):
        autoencoder_decode(linear, fitted.idata, X)
    with autoencoder(X, 1, noise=0.5) as tied:
        pm.Potential("centred", -(tied["h"].mean() ** 2))
    with pytest.raises(EvidenceError, match="depends on 'h'"):
        marglik.estimate(tied, "vae")
