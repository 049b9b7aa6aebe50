"""Random walks with long-tailed or kinked steps, against a filter in Fourier space."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import walks
from scipy import stats

import marglik
from marglik.frontend.target import Target
from marglik.numerics.budget import Budget
from marglik.numerics.latent.layout import find_layout
from marglik.numerics.problem import Problem
from marglik.numerics.walks.density import Filtered
from marglik.numerics.walks.walk import Walk
from marglik.routes import forward

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

N = 110
Y = walks.shifting_levels(N, 3, seed=1)
LOG_SCALES = np.arange(-11, 1.5, 0.25)


def level_shifts(law, y=Y, drift=0.0):
    with pm.Model() as model:
        scale = pm.HalfNormal("scale", 0.5)
        pm.Normal("y", walks.walk("x", len(y), law, scale, drift), 1, observed=y)
    return model


def over_scale(rows, law):
    return walks.over_half_normal(lambda x: walks.log_likelihood(rows, law, x), 0.5, LOG_SCALES)


def layout_of(model):
    return find_layout(Target(model).density, np.random.default_rng(0))


def filtered(model):
    return Filtered(Walk.of(layout_of(model)), np.random.default_rng(0), Budget())


def failures(model):
    problem = Problem(Target(model).density, np.random.default_rng(0), Budget(target_se=0.05))
    return {check.name for check in forward.integrate(problem).failures}


def assert_right(model, truth):
    result = marglik.estimate(model, target_se=0.05, random_seed=1, progressbar=False)
    assert (result.method, result.reliable) == ("auto (forward)", True), result.checks
    assert result.value == pytest.approx(truth, abs=4 * result.se)
    return result


def test_a_walk_with_level_shifts_has_the_evidence_of_the_filter():
    result = assert_right(level_shifts("student"), over_scale(walks.normal_rows(Y, 1), "student"))
    assert "forward algorithm" in marglik.describe(result)


@pytest.mark.slow
def test_a_short_walk_of_counts_that_is_written_by_its_innovations():
    counts = np.random.default_rng(0).poisson(np.exp(walks.shifting_levels(40, 2, 0, noise=0)))
    with pm.Model() as model:
        steps = pm.HalfNormal("scale", 0.5) * pm.StudentT("z", nu=3, shape=39)
        first = pm.Normal("first", 0, walks.FIRST_SD)
        pm.Poisson("y", pt.exp(first + pt.concatenate([[0], steps.cumsum()])), observed=counts)
    rows = stats.poisson.logpmf(counts[:, None], np.exp(walks.STATES))
    assert_right(model, over_scale(rows, "student"))


@pytest.mark.parametrize(("law", "drift"), [("cauchy", 0), ("laplace", 0), ("student", 0.13)])
def test_the_integral_is_right_for_steps_far_narrower_or_wider_than_the_grids_spacing(law, drift):
    y = walks.shifting_levels(N, 0.5, seed=2) + drift * np.arange(N)
    scales = np.array([1e-9, 1e-3, 0.01, 0.03, 0.1, 0.5])
    truths = [walks.log_likelihood(walks.normal_rows(y, 1), law, x, drift) for x in scales]
    found = filtered(level_shifts(law, y, drift)).log_densities(np.log(scales)[:, None])[1]
    assert found == pytest.approx(truths, abs=0.03)


def test_drawn_paths_have_the_posteriors_levels_and_steps_finer_than_the_grid():
    """With tiny steps, the level has the posterior of a mean, and the steps keep their prior."""
    y, rng = walks.shifting_levels(N, 0, seed=3), np.random.default_rng(0)
    at_scale = filtered(level_shifts("laplace", y)).forward(np.log([1e-4]))
    paths = np.array([at_scale.draw(rng) for _ in range(300)])
    precision = N + walks.FIRST_SD**-2
    level = stats.norm(y.sum() / precision, precision**-0.5)
    assert stats.kstest(paths[:, 50], level.cdf).pvalue > 1e-3
    assert np.abs(np.diff(paths)).mean() == pytest.approx(1e-4, rel=0.05)


@pytest.mark.parametrize(
    "walk",
    [
        lambda: pm.GaussianRandomWalk("x", init_dist=pm.Normal.dist(), steps=N - 1),
        lambda: pm.AR("x", rho=[0.5], init_dist=pm.Normal.dist(), steps=N - 1),
        lambda: pm.StudentT("x", nu=3, shape=N),
    ],
    ids=["Gaussian steps", "steps that depend on the level", "no steps"],
)
def test_other_latents_are_left_to_the_collapsed_route(walk):
    with pm.Model() as model:
        pm.StudentT("y", nu=4, mu=walk(), observed=Y)
    assert Walk.of(layout_of(model)) is None


def test_the_integral_does_not_depend_on_the_units_of_the_data():
    def log_likelihood(unit):
        with pm.Model() as model:
            first, steps = pm.Normal.dist(0, 3 * unit), walks.STEPS["student"](0, 0.1 * unit)
            x = pm.RandomWalk("x", init_dist=first, innovation_dist=steps, steps=N - 1)
            pm.Normal("y", x, unit, observed=Y * unit)
        return filtered(model).log_densities(np.empty((1, 0)))[1][0] + N * np.log(unit)

    assert log_likelihood(1e7) == pytest.approx(log_likelihood(1e-4), abs=0.01)


def test_a_mirror_image_of_the_walk_beyond_the_grid_is_flagged():
    with pm.Model() as model:
        pm.Normal("y", abs(walks.walk("x", N, "student", 0.1) - 15), 1, observed=Y + 12)
    assert "other modes of the latents" in failures(model)


@pytest.mark.slow
def test_rows_whose_density_has_cliffs_are_flagged():
    y = np.random.default_rng(0).uniform(-1, 1, N)
    with pm.Model() as model:
        x = walks.walk("x", N, "student", 0.1)
        pm.Potential("y", -0.01 * (x - y) ** 2 - 30 * (abs(x - y) > 1))
    assert "change with a finer grid" in failures(model)


def test_a_high_density_that_no_grid_resolves_is_recorded():
    """Shifts of a thousand times the noise need too many nodes, and the walk is not Gaussian."""
    density = filtered(level_shifts("student", walks.shifting_levels(N, 1000, seed=4)))
    assert density.forward(theta := np.log([0.1])) is None
    assert np.add(*density.log_densities(theta[None])) == pytest.approx(density.highest_rough)
