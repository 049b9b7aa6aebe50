"""Spike-and-slab regressions, against a sum over every set of predictors."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import sparse_regressions as known
from scipy import stats
from scipy.special import betaln, logsumexp, softmax

import marglik
from marglik.frontend.target import Target
from marglik.numerics.shrinkage.filters import Mixed
from marglik.numerics.shrinkage.orders import by_forward_selection, by_significance
from marglik.numerics.shrinkage.recognition import find_regression

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X, Y = known.in_pairs(3, 0.95, 6, seed=0)
SLAB = 5.0


def log_likelihoods(x, y, spike):
    """Return every set of predictors, and the log density of the response under each."""
    sets = np.array(list(product([0, 1], repeat=x.shape[1])))
    covariances = (x * sds**2 @ x.T + np.eye(len(y)) for sds in np.where(sets, SLAB, spike))
    return sets, np.array([stats.multivariate_normal.logpdf(y, cov=c) for c in covariances])


def switched_off(z):
    return z * pm.Normal("b", 0, SLAB, shape=z.type.shape)


def centred(z):
    return pm.Normal("b", 0, pt.switch(z, SLAB, 0.1))


def non_centred(z):
    return pt.switch(z, SLAB, 0.1) * pm.Normal("b", shape=z.type.shape)


def estimated(model, truth):
    result = marglik.estimate(model, random_seed=1, progressbar=False)
    assert (result.method, result.reliable) == ("auto (shrinkage)", True), result.checks
    assert result.value == pytest.approx(truth, abs=max(4 * result.se, 0.005))
    return result


@pytest.mark.parametrize(
    ("coefficients", "spike"),
    [
        (switched_off, 0.0),
        pytest.param(centred, 0.1, marks=pytest.mark.slow),
        pytest.param(non_centred, 0.1, marks=pytest.mark.slow),
    ],
)
def test_the_evidence_and_the_inclusion_probabilities_are_those_of_the_sum(coefficients, spike):
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Beta("share", 1, 2), shape=6)
        pm.Normal("y", X @ coefficients(z), 1, observed=Y)
    sets, logs = log_likelihoods(X, Y, spike)
    logs += betaln(1 + sets.sum(axis=1), 8 - sets.sum(axis=1)) - betaln(1, 2)
    drawn = estimated(model, logsumexp(logs)).idata.posterior["z"].values[0]
    assert drawn.mean(axis=0) == pytest.approx(softmax(logs) @ sets, abs=0.06)


@pytest.mark.slow
def test_sixty_predictors_with_their_own_prior_probabilities_have_their_evidence():
    """The pairs of predictors are orthogonal, so the sum is a product over them."""
    x, y = known.in_pairs(30, 0.7, 6, seed=1)
    shares = np.linspace(0.1, 0.5, 60)
    with pm.Model() as model:
        pm.Normal("y", x @ switched_off(pm.Bernoulli("z", shares)), 1, observed=y)
    truth = of_noise = stats.norm.logpdf(y).sum()
    for pair in np.arange(60).reshape(-1, 2):
        sets, logs = log_likelihoods(x[:, pair], y, 0.0)
        truth += logsumexp(logs + stats.bernoulli.logpmf(sets, shares[pair]).sum(1)) - of_noise
    estimated(model, truth)


def very_sparse(x, y):
    """Return a model that expects hardly any predictor to matter, and its log evidence."""
    with pm.Model() as model:
        pm.Normal("y", x @ switched_off(pm.Bernoulli("z", 0.02, shape=x.shape[1])), 1, observed=y)
    sets, logs = log_likelihoods(x, y, 0.0)
    return model, logsumexp(logs + stats.bernoulli.logpmf(sets, 0.02).sum(axis=1))


def twins(seed):
    """Return data in which every predictor has a weak effect, and a twin that could stand in."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(60, 10))
    x[:, 1::2] = 0.9 * x[:, ::2] + 0.44 * x[:, 1::2]
    return 6 * x, rng.normal(x @ rng.normal(0, 0.4, 10))


def total_beside_its_items():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 10))
    x[:, 0] = x[:, 1:].sum(axis=1) / 3 + 0.03 * x[:, 0]
    return 20 * x, orthogonal_noise(x, rng) + 0.6 * x[:, 0] + 0.05 * x[:, 1:].sum(axis=1)


def pair_that_matters_by_its_difference():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 10))
    x[:, 1] = x[:, 0] + 0.1 * (x[:, 2:].sum(axis=1) / 8**0.5 + 0.03 * x[:, 1])
    return 20 * x, orthogonal_noise(x, rng) + 7 * (x[:, 0] - x[:, 1]) - 0.03 * x[:, 2:].sum(axis=1)


def orthogonal_noise(x, rng):
    """Return noise that leaves the least-squares estimates as they are."""
    noise = rng.normal(size=len(x))
    return noise - x @ np.linalg.lstsq(x, noise)[0]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [11, 12, 18, 20, 118])
def test_weak_effects_that_a_later_twin_could_explain_are_not_missed(seed):
    """On these data, a filter of a few particles falls short by many of its standard errors."""
    estimated(*very_sparse(*twins(seed)))


@pytest.mark.slow
@pytest.mark.parametrize("data", [total_beside_its_items, pair_that_matters_by_its_difference])
def test_an_effect_that_shows_only_without_the_other_predictors_is_found(data, monkeypatch):
    """The filter is made to start in the order of the estimates, where it cannot see the effect."""
    monkeypatch.setattr("marglik.numerics.shrinkage.density.by_forward_selection", by_significance)
    estimated(*very_sparse(*data()))


def on_few_factors(seed):
    """Return data whose ten predictors are nearly combinations of a few, so that many sets fit."""
    rng, n_factors = np.random.default_rng(seed), 3 + seed % 6
    x = rng.normal(size=(100, n_factors)) @ rng.normal(size=(n_factors, 10))
    x += 0.1 * rng.normal(size=x.shape)
    x /= x.std(axis=0)
    return 20 * x, rng.normal(x[:, :3] @ rng.normal(0, 1, 3))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [8, 47, 50, 78, 85])
def test_the_sets_that_stand_in_for_the_best_are_found(seed):
    """The last of these data need the scouts, and the others need the rivals' forward selection."""
    model, truth = very_sparse(*on_few_factors(seed))
    result = marglik.estimate(model, random_seed=1, progressbar=False)
    assert result.reliable
    assert result.value == pytest.approx(truth, abs=max(4 * result.se, 0.005))


@pytest.mark.slow
def test_a_pair_that_may_or_may_not_matter_is_weighed_against_the_empty_set():
    """The empty set is seldom found unless the predictor that is held small comes first."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 10))
    x[:, 1] = x[:, 0] + 0.1 * x[:, 1]
    y = orthogonal_noise(x, rng) + 6.2 * (x[:, 0] - x[:, 1])
    assert estimated(*very_sparse(20 * x, y)).se < 0.015


@pytest.mark.slow
def test_a_smaller_set_that_needs_more_noise_is_not_missed():
    """The total alone holds much of the mass, but almost none at the noise of the full set."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 7))
    own, x[:, 6] = x[:, 6].copy(), x[:, :6].sum(axis=1) / 6**0.5 + 0.2 * x[:, 6]
    x, y = 20 * x, orthogonal_noise(x, rng) + 2 * x[:, 6] + 1.18 * own
    with pm.Model() as model:
        b = switched_off(pm.Bernoulli("z", 0.5, shape=7))
        pm.Normal("y", x @ b, pm.LogNormal("noise", 0, 1), observed=y)
    grid, step = np.linspace(-0.5, 1, 31, retstep=True)
    logs = [log_likelihoods(x / np.e**u, y / np.e**u, 0.0)[1] - 100 * u for u in grid]
    truth = logsumexp(logs + stats.norm.logpdf(grid)[:, None], b=step / 2**7)
    result = marglik.estimate(model, random_seed=1, progressbar=False, target_se=0.05)
    assert result.reliable
    assert result.value == pytest.approx(truth, abs=4 * result.se)


def test_forward_selection_keeps_a_pair_that_matters_by_its_difference_for_last():
    x, y = pair_that_matters_by_its_difference()
    mixed = Mixed(np.linalg.lstsq(x, y)[0], np.linalg.inv(x.T @ x), None, None)
    order = by_forward_selection(mixed)
    assert (sorted(order), set(order[-2:])) == (list(range(10)), {0, 1})


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_responses_and_odds_of_inclusion_do_not_hide_the_coefficients():
    """By symmetry, each predictor is included with a probability of one half."""
    with pm.Model() as model:
        z = pm.Bernoulli("z", logit_p=pm.Normal("log_odds", shape=6))
        x, y = np.vstack([X, X[:6]]), np.append(Y, np.full(6, np.nan))
        pm.Normal("y", x @ switched_off(z), 1, observed=y)
    estimated(model, logsumexp(log_likelihoods(X, Y, 0.0)[1]) - 6 * np.log(2))


def penalised_size(z):
    pm.Potential("penalty", pt.switch(pt.eq(z.sum(), 5), -3.0, 0.0))
    pm.Normal("y", X @ switched_off(z), 1, observed=Y)


def heredity(z):
    pm.Normal("y", X @ switched_off(pt.set_subtensor(z[5], z[5] * z[1])), 1, observed=Y)


def slab_that_reads_a_neighbour(z):
    pm.Normal("y", X @ pm.Normal("b", 0, 0.1 + z + z[[0, 1, 2, 3, 4, 0]]), 1, observed=Y)


def noise_that_reads_an_indicator(z):
    pm.Normal("y", X @ switched_off(z), 2 - z[3], observed=Y)


def shifted_slab(z):
    pm.Normal("y", X @ (z * pm.Normal("b", 1, SLAB, shape=6)), 1, observed=Y)


def laplace_slab(z):
    pm.Normal("y", X @ (z * pm.Laplace("b", 0, SLAB, shape=6)), 1, observed=Y)


@pytest.mark.slow
@pytest.mark.parametrize(
    "define",
    [
        penalised_size,
        heredity,
        slab_that_reads_a_neighbour,
        noise_that_reads_an_indicator,
        shifted_slab,
        laplace_slab,
    ],
)
def test_a_model_that_only_resembles_a_spike_and_slab_is_left_to_other_routes(define):
    with pm.Model() as model:
        define(pm.Bernoulli("z", 0.4, shape=6))
    density = Target(model).density
    assert not any(find_regression(density, np.random.default_rng(seed)) for seed in range(5))
