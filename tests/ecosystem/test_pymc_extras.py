"""Models that pymc-extras builds, against exact answers."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import assert_right, build, failed, log_quad, run
from scipy import stats

import marglik

pmx = pytest.importorskip("pymc_extras")
pytestmark = pytest.mark.filterwarnings("ignore:There are multiple dependent variables")

VALUES = np.array([-1.2, 0.3, 2.5, 1.9, -0.4])
SERIES = np.cumsum(np.random.default_rng(0).normal(size=20))


def mixture(*data):
    """Each row is centred on 0 or on mu, with the same label in all the data sets."""

    def define():
        centres = pm.Normal("mu", 0, 2) * pm.Bernoulli("label", 0.4, shape=5)
        for i, values in enumerate(data):
            pm.Normal(f"y{i}", centres, 1, observed=values)

    def joint(mu):
        shifted, plain = (stats.norm.pdf(data, centre).prod(axis=0) for centre in (mu, 0))
        return stats.norm.pdf(mu, 0, 2) * (0.4 * shifted + 0.6 * plain).prod()

    return pmx.marginalize(build(define), ["label"]), log_quad(joint, -15, 15)


def test_a_marginalised_mixture():
    model, truth = mixture(VALUES)
    assert_right(run(model), truth)
    assert run(model, "loo").reliable


def test_two_variables_with_one_label_have_an_evidence_but_no_rows():
    model, truth = mixture(VALUES, VALUES + 0.3)
    assert_right(result := run(model), truth)
    assert marglik.compare({"both": result})["elpd_loo"].isna().all()
    for method in ("loo", "kfold"):
        with pytest.raises(marglik.EvidenceError, match="share one density"):
            run(model, method)


def test_a_parameter_that_shares_its_density_with_the_data_is_refused():
    def define():
        label = pm.Bernoulli("label", 0.4)
        pm.Normal("y", label + pm.Normal("x", 2 * label), 1, observed=VALUES)

    with pytest.raises(marglik.EvidenceError, match="'x' shares one density with the data 'y'"):
        run(pmx.marginalize(build(define), ["label"]))


def test_a_prior_with_a_marginalised_label():
    def define():
        pm.Normal("y", pm.Normal("x", 2 * pm.Bernoulli("label", 0.4)), 1, observed=VALUES)

    each = [stats.multivariate_normal.pdf(VALUES - mean, cov=np.eye(5) + 1) for mean in (2, 0)]
    assert_right(run(pmx.marginalize(build(define), ["label"])), np.log(np.dot([0.4, 0.6], each)))


def test_a_laplace_approximation_inside_the_model_is_flagged():
    def define():
        field = pm.MvNormal("field", pm.Normal("mu") * np.ones(3), tau=np.eye(3))
        pm.Poisson("y", pm.math.exp(field), observed=[1, 0, 3])

    model = pmx.marginalize(build(define), laplace_approx={"field": np.eye(3)})
    assert "approximate densities" in failed(run(model, max_evaluations=300))


def test_a_state_space_model():
    from pymc_extras.statespace import structural

    parts = structural.LevelTrend(order=1, innovations_order=1) + structural.MeasurementError("obs")
    level = parts.build(verbose=False)
    with pm.Model(coords=level.coords) as model:
        pm.Deterministic("P0", 4.0 * pm.math.eye(1), dims=level.param_dims["P0"])
        pm.Normal("initial_level_trend", dims=level.param_dims["initial_level_trend"])
        pm.HalfNormal("sigma_level_trend", dims=level.param_dims["sigma_level_trend"])
        pm.Deterministic("sigma_obs", pm.math.constant(0.5, dtype="float64"))
        level.build_statespace_graph(pd.DataFrame(SERIES, pd.date_range("2020", periods=20)))

    def log_evidence(n):
        steps = np.minimum.outer(np.arange(n), np.arange(n))

        def joint(sd):
            covariance = 1 + 4 + sd**2 * steps + 0.25 * np.eye(n)
            return stats.halfnorm.pdf(sd) * stats.multivariate_normal.pdf(
                SERIES[:n], cov=covariance
            )

        return log_quad(joint, 0, 6)

    assert_right(run(model), log_evidence(20))
    assert_right(run(model, "lfo", min_rows=5), log_evidence(20) - log_evidence(5))
    for method in ("loo", "kfold"):
        with pytest.raises(marglik.EvidenceError, match="computed from other rows"):
            run(model, method)


def test_a_markov_chain_is_summed_out():
    def define():
        stay = pm.Beta("stay", 2, 2)
        matrix = stay * np.eye(2) + (1 - stay) * (1 - np.eye(2))
        first = pm.Categorical.dist([0.3, 0.7])
        states = pmx.DiscreteMarkovChain("states", P=matrix, init_dist=first, shape=5)
        pm.Normal("y", 2 * states, 1, observed=VALUES)

    def joint(stay):
        filtered, matrix = np.array([0.3, 0.7]), np.array([[stay, 1 - stay], [1 - stay, stay]])
        for value in VALUES:
            filtered = (filtered * stats.norm.pdf(value, [0, 2])) @ matrix
        return filtered.sum() * stats.beta.pdf(stay, 2, 2)

    result = run(define)
    assert_right(result, log_quad(joint, 0, 1))
    assert result.notes == ("'states' was summed out.",)
