"""The default method on geometry that defeats simpler ones."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import assert_right, build, failed, log_quad, run, two_clusters
from pytensor.graph import Apply, Op
from scipy import special, stats

import marglik
from marglik import compat, problems

MANY = np.tile([0.5, 1.5], 1000)


class Double(Op):
    """A black box with no gradient and no JAX form."""

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(2 * inputs[0])


CASES = {
    "constants are kept": (lambda: pm.Binomial("y", 12, pm.Uniform("p"), observed=3), -np.log(13)),
    "initval moves nothing": (
        lambda: pm.Normal("y", pm.Normal("mu", initval=3.0), observed=3.0),
        stats.norm.logpdf(3, 0, 2**0.5),
    ),
    "mode on a cliff": (
        lambda: pm.Uniform("y", 0, pm.Uniform("upper", 0, 10), observed=[1.0, 2.0, 3.0]),
        np.log((1 / 9 - 1 / 100) / 20),
    ),
    "zero density at the initial point": (
        lambda: pm.Uniform("y", 0, pm.Exponential("upper", 1), observed=6.0),
        np.log(special.exp1(6)),
    ),
    "plateau": (
        lambda: pm.Bernoulli("y", pt.switch(pm.Uniform("theta") < 0.1, 0.9, 0.1), observed=1),
        np.log(0.18),
    ),
    "the evidence underflows": (
        lambda: pm.Normal("y", pm.Normal("mu"), observed=MANY),
        -2092.1775,
    ),
    "1,000 dimensions": (
        lambda: pm.Normal("y", pm.Normal("effect", shape=1000), observed=np.ones(1000)),
        1000 * stats.norm.logpdf(1, 0, 2**0.5),
    ),
    "prior draws underflow": (
        lambda: pm.Poisson("y", pm.Gamma("rate", 0.001, 0.001), observed=7),
        stats.nbinom.logpmf(7, 0.001, 0.001 / 1.001),
    ),
    "the tallest mode is lighter": (
        lambda: pm.Normal(
            "y", pm.NormalMixture("x", [0.3, 0.7], [-2, 2], [0.1, 1], initval=-2.0), 10, observed=0
        ),
        np.log(stats.norm.pdf(0, [-2, 2], np.hypot([0.1, 1], 10)) @ [0.3, 0.7]),
    ),
    "black box": (
        lambda: pm.Normal("y", Double()(pm.Normal("x", shape=3)), observed=[1.0, 2.0, 3.0]),
        stats.norm.logpdf([1, 2, 3], 0, 5**0.5).sum(),
    ),
    "black box on a cliff": (
        lambda: pm.Uniform("y", 0, Double()(pm.Uniform("x", 0, 5)), observed=[1.0, 2.0, 3.0]),
        np.log((1 / 9 - 1 / 100) / 20),
    ),
    "truncated likelihood": (
        lambda: pm.TruncatedNormal("y", pm.Normal("x"), 1, lower=0, observed=1.0),
        log_quad(lambda x: stats.norm.pdf([x, x - 1]).prod() / stats.norm.cdf(x), -12, 12),
    ),
    "an index": (
        lambda: pm.Normal(
            "y", pm.Normal("m", [0, 5, 10])[pm.Categorical("k", [0.2, 0.3, 0.5])], observed=4.0
        ),
        np.log(stats.norm.pdf(4, [0, 5, 10], 2**0.5) @ [0.2, 0.3, 0.5]),
    ),
    "an unbounded count": (
        lambda: pm.Binomial("y", pm.Poisson("n", 50), 0.4, observed=24),
        stats.poisson.logpmf(24, 20),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_auto_is_right(name):
    define, truth = CASES[name]
    assert_right(run(define), truth)


@pytest.mark.parametrize("name", ["cauchy_conflict", "eggbox", "shells", "neal_funnel"])
def test_auto_is_right_on_the_catalogue(name):
    problem = problems.load(name)
    assert_right(run(problem.model), problem.log_evidence)


def test_label_switching_counts_both_modes():
    model, truth = two_clusters()
    assert_right(run(model), truth)
    laplace = run(model, "laplace")
    assert laplace.value == pytest.approx(truth - np.log(2), abs=0.02)
    assert "gap to importance sampling" in failed(laplace)


def test_importance_alone_is_flagged_on_a_funnel():
    assert not run(problems.load("neal_funnel").model, "importance").reliable


def test_a_design_with_condition_number_1e15():
    x = np.linspace(-9, -3, 60)
    design = np.vander(x, 11, increasing=True)
    y = np.tanh(x + 6) + 0.01 * np.random.default_rng(0).normal(size=60)
    assert np.linalg.cond(design) > 1e15
    # Least squares on the design stacked over the prior gives the evidence without a covariance.
    orthogonal, triangle = np.linalg.qr(np.vstack([design * 1e4 / 0.01, np.eye(11)]))
    padded = np.append(y / 0.01, np.zeros(11))
    residual = padded - orthogonal @ (orthogonal.T @ padded)
    truth = -residual @ residual / 2 - np.log(np.abs(np.diag(triangle))).sum()
    truth -= 30 * np.log(2 * np.pi * 0.01**2)
    result = run(
        lambda: pm.Normal("y", design @ pm.Normal("b", 0, 1e4, shape=11), 0.01, observed=y)
    )
    assert_right(result, truth)


def test_a_change_point():
    counts = np.array([5, 4, 6, 3, 5, 1, 0, 2, 1, 0])

    def define():
        rate, switch = pm.Gamma("rate", 2, 1, shape=2), pm.DiscreteUniform("switch", 1, 9)
        pm.Poisson("y", pt.switch(np.arange(10) < switch, rate[0], rate[1]), observed=counts)

    def segment(x):
        shape = 2 + x.sum()
        return special.gammaln(shape) - shape * np.log(1 + len(x)) - special.gammaln(x + 1).sum()

    terms = [segment(counts[:k]) + segment(counts[k:]) for k in range(1, 10)]
    result = run(define)
    assert_right(result, special.logsumexp(terms) - np.log(9))
    share = (result.idata["posterior"]["switch"] == 5).mean()
    assert share == pytest.approx(special.softmax(terms)[4], abs=0.05)


def test_sixty_indicators_are_summed_out():
    mixture, truth = two_clusters()
    data = marglik.Target(mixture).observed["y"]
    result = run(
        lambda: pm.Normal(
            "y", pm.Normal("mu", 0, 5, shape=2)[pm.Bernoulli("z", 0.5, shape=60)], observed=data
        )
    )
    assert_right(result, truth)
    assert "'z' was summed out" in " ".join(result.notes)


def test_coupled_indicators_are_sampled():
    data = [0.0, 1, 1, 2, 3]
    states = itertools.product([0, 1], repeat=5)
    truth = special.logsumexp(
        [stats.norm.logpdf(data, np.cumsum(z)).sum() for z in states], b=2**-5
    )
    result = run(lambda: pm.Normal("y", pt.cumsum(pm.Bernoulli("z", 0.5, shape=5)), observed=data))
    assert_right(result, truth)
    assert "z" in result.idata["posterior"]


def test_no_parameters():
    result = run(lambda: pm.Normal("y", 0, 1, observed=MANY))
    assert (result.kind, result.se) == ("exact", None)
    assert result.value == pytest.approx(stats.norm.logpdf(MANY).sum())


@pytest.mark.parametrize("method", ["auto", "prior_mc"])
def test_nan_is_never_swallowed(method):
    model = build(lambda: pm.Normal("y", pt.sqrt(pm.Normal("mu")), observed=1.0))
    with pytest.warns(marglik.UnreliableWarning, match=r"'y' is NaN .* (4|5)\d% of the prior"):
        result = run(model, method)
    assert result.value == pytest.approx(-1.6847, abs=0.04)


def test_mass_beyond_floating_point_is_flagged_where_pymc_loses_it():
    # Half of this posterior lies below 1e-300.
    result = run(lambda: pm.Poisson("y", pm.Gamma("rate", 0.001, 0.001), observed=0))
    if compat.PYMC_5:  # whose Gamma density underflows there
        assert "mass beyond floating point" in failed(result)
    else:
        assert_right(result, stats.nbinom.logpmf(0, 0.001, 0.001 / 1.001))


def test_out_of_time_returns_what_it_has_flagged():
    result = run(problems.load("eggbox").model, max_seconds=1e-3)
    assert np.isfinite(result.value)
    assert not result.reliable


def pooled_groups(n_groups, centred):
    """Group means that the data barely tell apart, and their evidence by quadrature."""
    data = 2 + 1.1 * np.random.default_rng(0).normal(size=n_groups)

    def define():
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 3)
        z = pm.Normal("z", *((mu, tau) if centred else (0, 1)), shape=n_groups)
        pm.Normal("y", z if centred else mu + tau * z, observed=data)

    def joint(tau):
        covariance = 25 + (1 + tau**2) * np.eye(n_groups)
        return stats.halfnorm.pdf(tau, 0, 3) * stats.multivariate_normal(cov=covariance).pdf(data)

    return build(define), log_quad(joint, 0, 12)


def test_the_neck_of_a_wide_funnel_is_not_lost():
    model, truth = pooled_groups(30, centred=True)
    assert_right(run(model), truth)


def test_tempering_alone_travels_a_funnel():
    problem = problems.load("neal_funnel")
    assert_right(run(problem.model, "bridge"), problem.log_evidence)


@pytest.mark.slow
def test_importance_sampling_is_flagged_when_it_misses_an_arm():
    model, truth = pooled_groups(8, centred=False)
    results = [run(model, "importance", random_seed=seed) for seed in range(25)]
    assert any("mass outside the proposal" in failed(result) for result in results)
    assert all(abs(r.value - truth) < 4 * r.se for r in results if r.reliable)


def test_the_routes_that_were_left_are_printed_and_saved(tmp_path):
    run(problems.load("neal_funnel").model).to_netcdf(tmp_path / "funnel.nc")
    result = marglik.load(tmp_path / "funnel.nc")
    assert result.details["route"].values.tolist() == ["importance", "collapsed"]
    assert result.details["route_used"].values.tolist() == [False, True]
    why = result.details["route_failures"].values[0]
    assert "(threshold" in why
    assert f"The route 'importance' was tried and not used, because {why}." in repr(result)


def test_a_fallback_from_jax_is_noted_with_its_cause():
    (note,) = run(CASES["black box"][0]).notes
    assert "JAX cannot run" in note
    assert "Double" in note


def test_a_funnel_that_is_not_location_scale():
    data = np.random.default_rng(0).poisson(4, 20)

    def define():
        shape = pm.Pareto("shape", 1, 1)
        pm.Poisson("y", pm.Gamma("rates", shape, shape / 4, shape=20), observed=data)

    truth = log_quad(lambda u: stats.nbinom.pmf(data, 1 / u, 1 / (1 + 4 * u)).prod(), 1e-9, 1)
    assert_right(run(define), truth)


def test_extra_zeros_are_found_under_a_prior_that_cannot_be_drawn_from():
    def define():
        p = pm.CustomDist(
            "p",
            logp=lambda p: pm.logp(pm.Beta.dist(2, 2), p),
            transform=pm.distributions.transforms.logodds,
            initval=0.5,
        )
        pm.ZeroInflatedBinomial("k", psi=0.9, n=39, p=p, shape=3)
        pm.Binomial("y", 390, p, observed=308)

    assert_right(run(define), stats.betabinom.logpmf(308, 390, 2, 2))


@pytest.mark.slow
def test_a_missing_value_whose_scale_runs_over_many_orders_of_magnitude():
    """Its row has high leverage, so one mode of the slope confines it to a width of 1e-13."""
    x, y = np.array([6.0, 0.1, -0.2, 0.3, -0.1]), np.array([np.nan, 0.8, 0.4, 1.1, 0.8])

    def define():
        slope = pm.NormalMixture("slope", [0.5, 0.5], [0.0, 5.0], 0.5)
        rows = pm.Exponential.dist(pm.math.exp(slope * x))
        pm.Truncated("y", rows, upper=1.3, observed=y)

    def joint(slope):
        rate = np.exp(slope * x[1:])
        rows = stats.truncexpon(1.3 * rate, scale=1 / rate).pdf(y[1:])
        return stats.norm.pdf(slope, [0, 5], 0.5).mean() * rows.prod()

    assert_right(run(define), log_quad(joint, -4, 9))
