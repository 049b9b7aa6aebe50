"""Prior and data conflict, and a mode far out in the prior's tail sides with the data."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from cases import assert_right, build, failed, run
from densities import problem_of
from scipy import special, stats

import marglik
from marglik import compat
from marglik.numerics.diagnostics import conflict
from marglik.numerics.precision import double_precision
from marglik.studies import _wave


def log_integral(log_density, low=-500, high=700, n=400_000):
    points, step = np.linspace(low, high, n, retstep=True)
    return special.logsumexp(log_density(points)) + np.log(step)


def outlier(y):
    return log_integral(lambda m: stats.t.logpdf(m, 3) + stats.t.logpdf(y, 3, m))


def either_is_the_outlier():
    pm.StudentT("y", 3, mu=pm.StudentT("m", 3), observed=200.0)
    return outlier(200)


def coordinates_take_sides_apart():
    y = [200, -150, 0.4]
    pm.StudentT("y", 3, mu=pm.StudentT("m", 3, shape=3), observed=y)
    return sum(map(outlier, y))


def the_far_mode_is_a_kink():
    pm.Laplace("y", pm.StudentT("m", 3), 10, observed=200.0)
    return log_integral(lambda m: stats.t.logpdf(m, 3) + stats.laplace.logpdf(200, m, 10))


def noise_can_explain_it_away():
    y = np.random.default_rng(8).normal(9.5, 0.2, 12)
    pm.Normal("y", pm.Normal("m"), pm.HalfCauchy("s", 1), observed=y)

    @np.vectorize
    def log_density(u):
        given = stats.multivariate_normal(cov=1 + np.exp(2 * u) * np.eye(12))
        return given.logpdf(y) - np.log(np.pi * np.cosh(u))

    return log_integral(log_density, -5, 9, 500)


def spread_can_explain_it_away(centred):
    y = np.random.default_rng(6).normal(7, 0.1, 10)
    mean, spread = pm.Normal("m", 0, 0.8), pm.HalfCauchy("t", 1)
    x = (
        pm.Normal("x", mean, spread, shape=10)
        if centred
        else mean + spread * pm.Normal("x", shape=10)
    )
    pm.Normal("y", x, 0.1, observed=y)

    @np.vectorize
    def log_density(u):
        given = stats.multivariate_normal(cov=0.64 + (0.01 + np.exp(2 * u)) * np.eye(10))
        return given.logpdf(y) - np.log(np.pi * np.cosh(u))

    return log_integral(log_density, -14, 8, 500)


def the_variable_is_discrete():
    pm.Cauchy("y", pm.Geometric("n", 0.3), 1, observed=np.full(8, 150.0))
    n = np.arange(1, 1000)
    return special.logsumexp(stats.geom.logpmf(n, 0.3) + 8 * stats.cauchy.logpdf(150, n))


def with_a_discrete_variable():
    y = np.array([60, 61, 59.5])
    pm.Cauchy("y", pm.StudentT("m", 4) + pm.Poisson("n", 1), 1, observed=y)

    def log_density(m):
        n = np.arange(14)[:, None]
        fit = stats.cauchy.logpdf(y, (m + n)[..., None]).sum(axis=-1)
        return stats.t.logpdf(m, 4) + special.logsumexp(fit + stats.poisson.logpmf(n, 1), axis=0)

    return log_integral(log_density, -100, 200, 10_000)


@pytest.mark.parametrize(
    "define",
    [
        either_is_the_outlier,
        coordinates_take_sides_apart,
        the_far_mode_is_a_kink,
        noise_can_explain_it_away,
        the_variable_is_discrete,
        with_a_discrete_variable,
    ],
)
def test_auto_finds_the_mode_that_sides_with_the_data(define):
    with pm.Model() as model:
        truth = define()
    assert_right(run(model), truth, largest_se=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("centred", [True, False])
def test_a_hierarchy_whose_far_mode_is_a_funnel(centred):
    with pm.Model() as model:
        truth = spread_can_explain_it_away(centred)
    assert_right(run(model), truth, largest_se=0.2)


@pytest.fixture(scope="module")
def torn():
    return build(either_is_the_outlier)


@pytest.mark.parametrize("method", ["smc", "bridge"])
def test_so_do_the_other_methods_that_temper(torn, method):
    assert_right(run(torn, method), outlier(200), largest_se=0.1)


@pytest.mark.parametrize("method", ["prior_mc", "annealed_langevin"])
def test_methods_that_start_from_the_prior_say_so(torn, method):
    assert "posterior mass that was missed" in failed(run(torn, method))


def test_a_profile_leads_importance_sampling_to_the_far_mode():
    with pm.Model() as model:
        truth = the_far_mode_is_a_kink()
    assert_right(run(model, "importance"), truth)
    assert "gap to importance sampling" in failed(run(model, "laplace"))


@pytest.mark.parametrize("method", ["importance", "laplace"])
def test_methods_that_search_for_modes_say_so(method):
    assert not run(build(coordinates_take_sides_apart), method).reliable


def test_chains_that_side_with_the_prior_are_flagged(torn):
    draws = stats.t.rvs(3, size=(4, 1000), random_state=0)
    posterior = xr.Dataset({"m": (("chain", "draw"), draws)})
    result = run(torn, "bridge", idata=compat.container({"posterior": posterior}))
    assert "mass that the chains missed" in failed(result)


def test_rounding_error_far_out_in_the_prior_is_not_taken_for_a_mode():
    y = np.random.default_rng(0).normal(size=60)
    model = build(lambda: pm.StudentT("y", pm.HalfCauchy("nu", 100), observed=y))

    def log_density(u):
        fit = stats.t.logpdf(y, np.exp(u)[:, None]).sum(axis=1)
        return fit + stats.halfcauchy.logpdf(np.exp(u), 0, 100) + u

    for seed in range(12):
        result = marglik.estimate(model, random_seed=seed)
        assert_right(result, log_integral(log_density, -5, 25, 3000))


def test_a_posterior_that_lies_in_rounding_error_is_flagged():
    y = np.random.default_rng(0).normal(size=60)
    model = build(lambda: pm.StudentT("y", pm.LogNormal("nu", 34, 1), observed=y))
    assert "share of draws lost to rounding" in failed(run(model, max_seconds=3))


@pytest.mark.slow
@pytest.mark.parametrize("log_shape", [20, 26, 30])
def test_data_that_pull_towards_rounding_error_are_not_fenced_off(log_shape):
    gap = np.random.default_rng(0).normal(size=30) * np.exp(-log_shape / 2)

    def define():
        shape = pm.HalfCauchy("shape", 1)
        pm.Gamma("y", shape, shape, observed=1 + gap)

    def log_density(u):  # by Stirling's series, which does not cancel
        fit = 15 * (u - np.log(2 * np.pi)) - np.exp(u) * np.sum(gap**2 / 2 - gap**3 / 3)
        return fit - np.log1p(gap).sum() - np.log(np.pi * np.cosh(u))

    truth = log_integral(log_density, log_shape - 8, log_shape + 5, 4000)
    result = run(build(define), max_seconds=3)
    assert not result.reliable or abs(result.value - truth) < 4 * result.se


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, 4))
def test_a_far_funnel_is_weighed_whatever_the_seed(seed):
    """It holds a fifth of the mass, so a run that misses it is 0.22 nats low."""
    with pm.Model() as model:
        truth = spread_can_explain_it_away(centred=True)
    assert_right(run(model, random_seed=seed), truth)


@pytest.mark.slow
def test_the_bridge_s_error_covers_its_lean_in_a_funnel_s_neck():
    with pm.Model() as model:
        truth = spread_can_explain_it_away(centred=True)
    results = [run(model, "bridge", random_seed=seed, target_se=0.02) for seed in range(16, 22)]
    scores = [(result.value - truth) / result.se for result in results if result.reliable]
    assert len(scores) >= 4
    assert np.sqrt(np.mean(np.square(scores))) < 2


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bridge", "smc"])
def test_narrow_modes_among_the_draws_are_weighed_or_flagged(method):
    """Under a wide prior, tempering seldom reaches the modes that hold most of a network's mass."""
    x, y = _wave.simulate(np.random.default_rng(0))
    truth, error = _wave.log_evidence(x, y, 2, np.random.default_rng(1), prior_sd=4.0)
    model = _wave.network(x, y, 2)
    pm.set_data({"prior_sd": 4.0}, model=model)
    result = run(model, method, target_se=0.1, max_seconds=20)
    assert not result.reliable or abs(result.value - truth) < 3 * np.hypot(result.se, error)


def test_a_light_mode_that_the_draws_lack_does_not_hide_a_heavy_one():
    """The known modes are at ±1, and hold 99% and 1% of their mass. One at 8 holds far more."""
    with pm.Model() as model:
        t = pm.Normal("t")
        peaks = [-50 * (t - 1) ** 2, np.log(0.014) - 50 * (t + 1) ** 2, 35 - 50 * (t - 8) ** 2]
        pm.Potential("likelihood", pm.math.logsumexp(pm.math.stack(peaks)))
    density = marglik.Target(model, likelihood_potentials=["likelihood"]).density
    with double_precision():
        problem = problem_of(density)
        known = [mode for mode in problem.search.modes if abs(mode.center[0]) < 2]
        draws = known[0].affine.to_x(problem.rng.normal(size=(2000, 1)))
        missed = conflict.beyond_draws(problem, draws, known[0].log_mass, known)
    assert len(known) == 2
    assert missed.share > 10
