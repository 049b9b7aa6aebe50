"""The wave's true evidence, and what the network studies say of results that are made up."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

from marglik.studies import _wave
from marglik.studies.regularization.findings import candidates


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


@pytest.mark.parametrize(
    ("reverse", "best"),
    [([-8, -4, -6], [0.3]), ([-8, -4, -3], [0.3, 1]), ([np.nan, -4, -6], [0.1, 0.3])],
)
def test_overlapping_brackets_leave_the_peak_open(reverse, best):
    dims, coords = ("method", "seed", "prior_sd"), {"method": ["ais"], "prior_sd": [0.1, 0.3, 1]}
    runs = xr.Dataset({"value": (dims, [[[-9, -5, -7]]]), "reverse": (dims, [[reverse]])}, coords)
    assert candidates(runs) == best
