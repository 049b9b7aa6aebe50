"""The wave's true evidence, and what the network studies say of results that are made up."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from marglik.studies import _wave
from marglik.studies.regularization.findings import on_test_images


def test_the_true_evidence_of_one_unit_is_that_of_quadrature():
    rng = np.random.default_rng(0)
    x, y = (part[:6] for part in _wave.simulate(rng))
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    total = 0.0
    for slope, bias, weight in zip(
        *(a.ravel() for a in (*np.meshgrid(nodes, nodes), np.outer(weights, weights))), strict=True
    ):
        unit = np.tanh(1.5 * (slope * x + bias))
        cov = 1.5**2 * (np.outer(unit, unit) + 1) + 0.16 * np.eye(6)
        total += weight / (2 * np.pi) * stats.multivariate_normal.pdf(y, cov=cov)
    value, se = _wave.log_evidence(x, y, 1, rng)
    assert value == pytest.approx(np.log(total), abs=4 * se)
    assert _wave.log_evidence(x, y, 512, rng, scaled=True)[0] == pytest.approx(
        _wave.limit(x, y, rng), abs=0.05
    )


def test_the_cost_of_a_prior_has_the_error_of_paired_differences():
    """The images differ far more than the priors do, so an unpaired error would be near 1."""
    rng, dims = np.random.default_rng(0), ("prior_sd", "image")
    scores = rng.normal(0, 10, 100) + rng.normal([[0], [1]], 0.1, (2, 100))
    variables = {"path_test_score": (dims, scores), "path_accuracy": (dims, scores > 0)}
    test = on_test_images(xr.Dataset(variables, {"prior_sd": [1, 2]}, {"predictor": "path"}))
    assert test["cost"].values == pytest.approx([np.diff(scores.mean(axis=1)).item(), 0])
    assert test["cost_se"].values == pytest.approx([stats.sem(scores[0] - scores[1]), 0])
