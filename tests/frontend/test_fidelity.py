"""Where PyMC's density is not the distribution's, the result is corrected or says so."""

import jax
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import Y, assert_right, build, failed, location_evidence, log_quad, observe, run
from pymc.logprob.abstract import _logcdf
from pytensor import scalar as ps
from pytensor.tensor.random.basic import LogisticRV
from scipy import special, stats

import marglik
from marglik.frontend.backends import jax_ops

K = np.arange(200)


@pytest.fixture
def wrong_cdf():
    """PyMC's logistic distribution, with a cdf that is too wide."""
    right = _logcdf.dispatch(LogisticRV)
    _logcdf.register(
        LogisticRV, lambda op, x, rng, size, mu, s, **_: -pt.softplus((mu - x) / s / 1.3)
    )
    yield
    _logcdf.register(LogisticRV, right)


def truncated_logistic(mu=0.0, **options):
    return pm.Truncated(options.pop("name", "x"), pm.Logistic.dist(mu, 1), lower=0.2, **options)


def test_a_prior_with_a_wrong_cdf_is_corrected(wrong_cdf):
    result = run(lambda: observe(truncated_logistic()))
    assert_right(result, location_evidence(stats.logistic.pdf, 0.2, 40))


@pytest.mark.slow
@pytest.mark.parametrize(
    "define",
    [
        lambda: truncated_logistic(pm.Normal("mu"), name="y", observed=Y),
        lambda: pm.Censored("y", pm.Logistic.dist(pm.Normal("mu")), 0.3, None, observed=Y),
        lambda: observe(truncated_logistic(pm.Normal("mu", 0, 0.3))),
    ],
)
def test_a_wrong_cdf_that_no_constant_mends_is_flagged(wrong_cdf, define):
    assert failed(run(define)) == {"wrong cdfs"}


def test_a_right_cdf_passes():
    def joint(mu):
        return stats.norm.pdf(mu) * (stats.logistic.pdf(Y, mu) / stats.logistic.sf(0.2, mu)).prod()

    result = run(lambda: truncated_logistic(pm.Normal("mu"), name="y", observed=Y))
    assert_right(result, log_quad(joint, -9, 9))


def test_a_right_cdf_passes_far_below_its_body():
    def define():
        mu = pm.Uniform("mu", -5, 60)
        pm.Censored("y", pm.Gumbel.dist(mu, 1), None, -1.3, observed=[-1.3, -1.3])

    assert_right(run(define), log_quad(lambda mu: stats.gumbel_r.sf(-1.3, mu) ** 2 / 65, -5, 60))


def test_a_truncated_count_is_summed_although_pymc_types_it_as_a_float():
    result = run(lambda: observe(pm.Truncated("k", pm.Geometric.dist(0.3), lower=2)))
    terms = stats.geom.logpmf(K - 1, 0.3) + stats.norm.logpdf(Y, K[:, None]).sum(axis=1)
    assert_right(result, special.logsumexp(terms))


def test_a_count_whose_parent_can_be_negative():
    likelihood = stats.norm.pdf(Y, K[:, None]).prod(axis=1)
    joint = log_quad(lambda r: stats.norm.pdf(r, 1) * stats.poisson.pmf(K, r) @ likelihood, 0, 10)
    result = run(lambda: observe(pm.Poisson("k", pm.Normal("rate", 1, 1))))
    assert_right(result, joint - stats.norm.logcdf(1))


def test_a_parent_out_of_range_whose_child_draws_all_the_same():
    def define():
        pm.HalfStudentT("idle", nu=4, sigma=pm.Normal("s", 1, 1))
        observe(0.0)

    assert_right(run(define), stats.norm.logpdf(Y).sum())


@pytest.mark.parametrize("with_softmax", [False, True])  # which has a graph of its own
def test_a_probability_that_rounds_to_zero_in_the_posterior_is_flagged(with_softmax):
    def define():
        b = pm.Normal("b", 9, 0.1)
        pm.Bernoulli("y", pm.math.invprobit(b), observed=[0])
        if with_softmax:
            pm.Categorical("z", pm.math.softmax(b * np.arange(3) / 9, axis=0), observed=[1])

    result = run(define)
    assert "floating-point cliffs" in failed(result)
    assert "'y' under- or overflows" in str(result)


def test_a_models_own_edge_is_no_cliff():
    def define():
        pm.Bernoulli("y", pt.switch(pm.Normal("b") > 0, 0.5, 0.0), observed=[1])

    assert_right(run(define), np.log(0.25))


def test_a_back_end_that_computes_something_else_is_flagged(monkeypatch):
    monkeypatch.setitem(jax_ops.USUAL, ps.Sin, jax.numpy.cos)
    result = run(lambda: observe(3 * pt.sin(pm.Normal("x", 0, 0.1))))
    assert failed(result) == {"gap between JAX and PyTensor"}


@pytest.mark.parametrize("hurdle", [False, True])
def test_a_missing_value_with_point_masses_sums_to_one(hurdle):
    def define(y):
        if hurdle:
            pm.HurdleGamma("y", pm.Beta("psi", 2, 2), 2, 1, observed=y)
        else:
            pm.Censored("y", pm.Normal.dist(pm.Normal("mu")), None, 1.1, observed=y)

    if hurdle:
        truth = special.betaln(5, 2) - special.betaln(2, 2) + stats.gamma.logpdf(Y, 2).sum()
    else:
        normal = stats.norm
        truth = log_quad(lambda m: normal.pdf([0, 0.3, 0.7], m).prod() * normal.sf(1.1, m), -9, 9)
    assert_right(run(lambda: define(np.append(Y, np.nan))), truth)


def test_missing_counts_with_extra_zeros_sum_to_one():
    def define():
        y = [29, 0, np.nan, 33, np.nan]
        pm.ZeroInflatedBinomial("y", psi=0.8, n=39, p=pm.Beta("p", 4, 2), observed=y)

    def joint(p):
        counts = 0.8 * stats.binom.pmf([29, 0, 33], 39, p) + [0, 0.2, 0]
        return stats.beta.pdf(p, 4, 2) * counts.prod()

    assert_right(run(define), log_quad(joint, 0, 1))


@pytest.mark.parametrize("method", ["auto", "smc", "prior_mc"])
def test_a_missing_row_changes_nothing_where_its_parameter_can_be_invalid(method):
    def define():
        pm.Poisson("y", pm.Normal("mu", 1, 2), observed=[1, 2, 0, np.nan])

    def joint(mu):
        return stats.norm.pdf(mu, 1, 2) * stats.poisson.pmf([1, 2, 0], mu).prod()

    assert_right(run(define, method=method), log_quad(joint, 0, 20))


def test_a_mixture_that_adds_a_density_to_a_mass_is_flagged():
    def inflated(other):
        y = np.append(Y, 0)
        return run(
            lambda: pm.Mixture(
                "y", pm.Dirichlet("w", np.ones(2)), [pm.DiracDelta.dist(0.0), other], observed=y
            )
        )

    assert failed(inflated(pm.Exponential.dist(1))) == {"masses added to densities"}
    truth = special.betaln(2, 4) + stats.gamma.logpdf(Y, 2).sum()
    assert_right(inflated(pm.Gamma.dist(2, 1)), truth)


def test_imputed_shares_are_refused():
    shares = np.array([[0.2, 0.3, 0.5], [np.nan, np.nan, 0.4]])
    with pytest.raises(marglik.EvidenceError, match="'y_unobserved' are tied"):
        run(lambda: pm.Dirichlet("y", pm.Uniform("a", 1, 5) * np.ones(3), observed=shares))


def test_an_observed_series_with_a_flat_start_is_flagged():
    def define():
        pm.AR("y", pm.Normal("rho", shape=1), sigma=1, init_dist=pm.Flat.dist(), observed=Y)

    assert failed(run(define)) == {"unnormalised likelihoods"}


def test_many_float32_observations_are_flagged():
    y = np.zeros(10_001, dtype="float32")
    model = build(lambda: pm.Normal("y", pm.Normal("x", dtype="float32"), 1, observed=y))
    assert "float32 observations" in failed(run(model))


@jax.enable_x64(True)
def test_our_special_functions_and_their_slopes_are_scipys():
    x = np.array([-20, -1, 0, 3, 24.9, 25.1, 1e4])
    assert np.allclose(jax_ops.erfcx(x), special.erfcx(x), rtol=1e-11, atol=0)
    at, step = np.array([1.5, 4.0, 0.3]), 1e-6 * np.eye(3)
    slopes = (special.betainc(*(at + step).T) - special.betainc(*(at - step).T)) / 2e-6
    assert np.allclose(jax.grad(lambda v: jax_ops.betainc(*v))(at), slopes, rtol=1e-6)


def test_a_row_with_no_exposure_leaves_the_gradient_whole():
    exposure, y = np.array([0.0, 1.0, 2.0]), np.array([0, 2, 3])
    model = build(lambda: pm.Poisson("y", exposure * pt.exp(pm.Normal("b")), observed=y))
    assert marglik.Target(model).gradients(np.zeros((1, 1)))[2].item() == pytest.approx(2)
    truth = log_quad(
        lambda b: stats.norm.pdf(b) * stats.poisson.pmf(y, exposure * np.exp(b)).prod(), -8, 8
    )
    bound = run(model, "advi")
    assert bound.reliable
    assert bound.value == pytest.approx(truth, abs=0.03)


def test_a_count_truncated_at_the_edge_of_its_support_is_not_flagged():
    y = np.array([1, 4, 2, 2])

    def likelihood(p):
        return (stats.geom.pmf(y, p) / stats.geom.cdf(5, p)).prod()

    model = build(
        lambda: pm.Truncated("y", pm.Geometric.dist(pm.Uniform("p")), lower=1, upper=5, observed=y)
    )
    assert_right(run(model), log_quad(likelihood, 0, 1))
