"""The moves that let a few chains follow a large model, on one whose posterior is known."""

import numpy as np
import pymc as pm
import pytest

from marglik import Target
from marglik.numerics.ais.metric import Metric
from marglik.numerics.ais.moves import Path
from marglik.numerics.path.walkers import LargeWalker
from marglik.numerics.precision import double_precision

DIM = 30


@pytest.fixture(autouse=True)
def in_double_precision():
    with double_precision():
        yield


def path_of(prior_sd, noise_sd):
    """Each weight is seen once, as zero, so its posterior is Normal around zero."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("w", 0, prior_sd, shape=DIM), noise_sd, observed=np.zeros(DIM))
    density = Target(model).density
    metric = Metric(np.zeros(DIM), np.full(DIM, prior_sd), ((None,),), ((DIM,),))
    return Path(density, density.traced("float64"), metric, True)


def test_rescalings_alone_bring_a_group_to_its_posterior_scale():
    path, rng, group = path_of(1.0, 1.0), np.random.default_rng(0), np.arange(10)
    chains = path.at(start := 2 * rng.normal(size=(400, DIM)))
    for _ in range(150):
        chains = path.rescale(chains, group, rng)
    assert np.mean(chains.z[:, group] ** 2) == pytest.approx(0.5, abs=0.04)
    np.testing.assert_array_equal(chains.z[:, 10:], start[:, 10:])


@pytest.mark.parametrize(("noise_sd", "factor"), [(100.0, 2.0), (0.01, 1.0)])
def test_chains_move_with_the_prior_unless_the_data_hold_them(noise_sd, factor):
    points = np.random.default_rng(0).normal(0, min(noise_sd, 1), (4, DIM))
    walker, wider = (
        LargeWalker(points, path_of(1.0, noise_sd).metric, None, True),
        path_of(2.0, noise_sd),
    )
    assert wider.metric.to_x(walker._carried(wider).z) == pytest.approx(factor * points)
