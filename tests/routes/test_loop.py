"""The loop over routes, and each route, on densities written in NumPy."""

import numpy as np
import pytest
from densities import Toy, assert_near, funnel, on_grid, peaks, regression

from marglik import routes
from marglik.errors import EvidenceError
from marglik.numerics.budget import Budget
from marglik.numerics.integral import Integral
from marglik.results import Check
from marglik.routes import smc_bridge
from marglik.routes.route import Route

BAD = Check.at_most("badness", 2, 1, "Do better.")
DRAWS = np.zeros((4, 3))
GIVES_UP = Route("gives up", lambda problem: BAD)
FAILS = Route("fails", lambda problem: Integral(1.0, 0.01, DRAWS, checks=(BAD,)))
NOISY = Route("noisy", lambda problem: Integral(2.0, 0.5, DRAWS))
PASSES = Route("passes", lambda problem: Integral(3.0, 0.01, DRAWS))
UNFIT = Route("unfit", lambda problem: 1 / 0, applies=lambda structure: structure.dim > 3)


def integrate(density, *listed, deadline=np.inf):
    budget = Budget(0.02, deadline)
    return routes.integrate(density, np.random.default_rng(0), budget, listed or routes.ROUTES)


def test_the_first_route_to_pass_answers_and_the_others_are_recorded():
    result = integrate(regression()[0], UNFIT, GIVES_UP, FAILS, NOISY, PASSES, FAILS)
    assert (result.value, result.route, result.reliable) == (3, "passes", True)
    record = {name: [check.name for check in checks] for name, checks in result.tried.items()}
    assert record == {
        "gives up": ["badness"],
        "fails": ["badness"],
        "noisy": ["standard error"],
        "passes": [],
    }


def test_when_none_passes_the_result_is_flagged_or_refused():
    assert not integrate(regression()[0], FAILS, GIVES_UP).reliable
    with pytest.raises(EvidenceError, match="gives up"):
        integrate(regression()[0], GIVES_UP)


def test_a_later_route_that_lacks_mass_which_an_unbiased_one_found_is_flagged():
    for value, reliable in ((2.0, True), (4.0, False)):
        first = Route("first", lambda problem, v=value: Integral(v, 0.01, DRAWS, checks=(BAD,)))
        first = first._replace(is_unbiased=True)
        assert integrate(regression()[0], first, PASSES).reliable == reliable


def test_a_flagged_value_is_not_given_up_for_none():
    empty = Route("empty", lambda problem: Integral(np.nan, np.inf, DRAWS))
    assert integrate(regression()[0], FAILS, empty).value == 1


def test_no_further_route_starts_after_the_deadline():
    assert list(integrate(regression()[0], FAILS, PASSES, deadline=0).tried) == ["fails"]


@pytest.mark.parametrize(
    ("case", "route"),
    [
        (regression()[:2], "importance"),
        (peaks(np.arange(-8.5, 10, 2), [0.1] * 10, [0.1] * 10), "smc + bridge"),
        (funnel(), "smc + bridge"),
    ],
)
def test_each_route_is_right_where_it_is_taken(case, route):
    density, truth = case
    result = integrate(density)
    assert result.route == route
    assert_near(result, truth)


def test_tempering_sets_out_again_for_a_mode_that_it_missed():
    def student(x):
        return np.log(2 / np.pi / np.sqrt(3)) - 2 * np.log1p(x**2 / 3)

    density = Toy(
        lambda x: student(x - 200),
        log_prior=lambda x: student(x[:, 0]),
        draw=lambda n, rng: rng.standard_t(3, (n, 1)),
    )
    truth = on_grid(lambda x: student(x) + student(x - 200), -500, 700)
    assert_near(integrate(density, smc_bridge.ROUTE), truth)


def test_tempering_and_the_bridge_must_agree():
    assert not smc_bridge.cross_check(Integral(0.0, 0.05), Integral(0.3, 0.01)).passed
