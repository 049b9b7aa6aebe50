"""The wrappers of a density, and what the numerical code may import."""

import subprocess
import sys
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from densities import regression

from marglik.numerics.density import Masked, Normalised, Restricted, Tempered, log_joint
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.sampling.smc import Rebased

INNER = regression()[0]
POINTS = np.random.default_rng(0).normal(size=(5, 3))
PRIOR, LIKELIHOOD = INNER.log_densities(POINTS)
KEPT = np.arange(12) % 3 > 0
REFERENCE = Mixture((Affine.diagonal(np.ones(3), np.full(3, 2.0)),), np.ones(1), 5.0)
BASE = REFERENCE.log_density(POINTS)
WRAPPED = {
    "normalised": (Normalised(INNER, 0.7), PRIOR - 0.7, LIKELIHOOD),
    "tempered": (Tempered(INNER, 0.3, 0.5), 0.5 * PRIOR, 0.3 * LIKELIHOOD),
    "masked": (Masked(INNER, KEPT), PRIOR, INNER.pointwise(POINTS)[:, KEPT].sum(axis=1)),
    "rebased": (Rebased(INNER, REFERENCE), BASE, PRIOR + LIKELIHOOD - BASE),
    "nested": (
        Tempered(Rebased(INNER, REFERENCE), 0.3),
        BASE,
        0.3 * (PRIOR + LIKELIHOOD - BASE),
    ),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_a_wrapper_has_its_values_and_their_gradient(name):
    density, *expected = WRAPPED[name]
    *parts, gradient = density.gradients(POINTS)
    np.testing.assert_allclose(density.log_densities(POINTS), expected)
    np.testing.assert_allclose(parts, expected)
    for axis, slope in zip(1e-5 * np.eye(3), gradient.T, strict=True):
        rise = log_joint(density, POINTS + axis) - log_joint(density, POINTS - axis)
        np.testing.assert_allclose(slope, rise / 2e-5, rtol=1e-5)


def test_a_restriction_removes_the_prior_beyond_it():
    log_prior, _ = Restricted(INNER, np.array([0, np.inf, np.inf])).log_densities(POINTS)
    np.testing.assert_array_equal(log_prior, np.where(POINTS[:, 0] > 0, -np.inf, PRIOR))


def test_a_wrapper_is_frozen():
    with pytest.raises(FrozenInstanceError):
        Tempered(INNER, 0.3).beta = 1


@pytest.mark.slow
def test_the_routes_load_nothing_of_pymc():
    code = "import sys, marglik.routes; sys.exit(bool({'pymc', 'pytensor'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
