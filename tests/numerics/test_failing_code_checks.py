"""The checks of code lengths fail, by name, where their faults are present."""

import numpy as np
import pytest
from densities import Toy, failed, normal
from scipy import special

from marglik.numerics.budget import Budget
from marglik.numerics.codes import enumeration, fisher
from marglik.numerics.codes.length import Observations, Observed
from marglik.numerics.codes.region import Region

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def normal_means(y, mean=lambda x: x, low=-5.0, high=5.0, rows=None):
    """A box of parameters, each of which sets the `mean` of one observation with unit noise."""
    y = np.array(y, dtype=float)

    def parameters(points):
        return [[mean(points)[..., None], np.ones((*points.shape, 1))]]

    observations = Observations([Observed("y", "Normal", y, (True, False))], parameters)
    density = Toy(rows or (lambda x: normal(y, mean(x))), len(y))
    return Region(density, observations, lambda cube: low + (high - low) * cube)


def length(code, box, **limits):
    return code(box, np.random.default_rng(0), Budget(**limits))


@pytest.mark.parametrize(("y", "failures"), [(2, set()), (4, {"standard errors from the edge"})])
def test_fia_is_flagged_within_two_standard_errors_of_the_edge(y, failures):
    assert failed(length(fisher.fia, normal_means([y]))) == failures


def test_fia_is_flagged_where_the_maximum_is_at_a_cliff():
    """The likelihood still rises towards 2 where it drops by 50 nats, at 0."""
    box = normal_means([2], rows=lambda x: normal(2, x) - 50 * (x > 0))
    assert "Newton decrement" in failed(length(fisher.fia, box))


def test_a_volume_that_lies_in_a_small_part_of_the_box_is_flagged_if_there_is_no_time():
    """Each of four means does most of its changing within a hundredth of its range."""
    box = normal_means(np.zeros(4), lambda x: 10 * np.arctan(20 * x))
    assert "error of the volume" in failed(length(fisher.fia, box, deadline=0))


def test_the_jeffreys_code_is_flagged_where_the_posterior_is_far_from_normal():
    """Each mean is all but flat at its best fit, so the proposal is far wider than the box."""
    box = normal_means(np.zeros(4), lambda x: x**3 + 0.01 * x)
    assert "effective sample size" in failed(length(fisher.jeffreys, box, deadline=0))


def test_nml_is_flagged_if_newtons_method_stops_short_of_a_maximum_at_infinity(monkeypatch):
    def parameters(points):
        return [[np.repeat(special.expit(points)[:, None], 3, axis=1)]]

    tosses = Observations([Observed("y", "Bernoulli", np.array([0, 1, 1]), (True,))], parameters)
    assert not failed(enumeration.nml(tosses, 1, np.random.default_rng(0), Budget()))
    monkeypatch.setattr(enumeration, "NEWTON_STEPS", 5)
    short = enumeration.nml(tosses, 1, np.random.default_rng(0), Budget())
    assert failed(short) == {"Newton decrement"}
