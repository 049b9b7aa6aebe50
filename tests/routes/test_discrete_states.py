"""Variable selection under vague priors, against a sum over every set of predictors.

The particles of tempering lose a predictor whose prior is far wider than its posterior, and no step
along one coordinate brings it back.
"""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import marglik
from marglik.frontend.target import Target
from marglik.numerics.budget import Budget
from marglik.numerics.optimize.hyperparameters import hyperparameters
from marglik.numerics.optimize.stepwise import heavy_states

pytestmark = pytest.mark.filterwarnings("ignore::marglik.UnreliableWarning")

SETS = np.array(list(product([0, 1], repeat=4)))
SHARE = 0.1
SLAB = 300.0


def data(kind):
    """Return four predictors and a response, whose noise leaves the estimates as they are set."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 4))
    if kind == "pair":
        x[:, 1] = x[:, 0] + 0.1 * x[:, 1]
    noise = rng.normal(size=len(x))
    noise -= x @ np.linalg.lstsq(x, noise)[0]
    return x, noise + x @ {"alone": [1.0, 0, 0, 0], "pair": [10.5, -10.5, 0, 0]}[kind]


def log_joints(x, y, slab=SLAB, variance=1.0):
    """Return the log joint probability of the response and each set of predictors."""
    covariances = (x * slab**2 * chosen @ x.T + variance * np.eye(len(y)) for chosen in SETS)
    logs = [stats.multivariate_normal.logpdf(y, cov=c) for c in covariances]
    return logs + stats.bernoulli.logpmf(SETS, SHARE).sum(axis=1)


def selected(sd=SLAB):
    return pm.Bernoulli("z", SHARE, shape=4) * pm.Normal("b", 0, sd, shape=4)


def regression(x, y):
    with pm.Model() as model:
        pm.Normal("y", x @ selected(), 1, observed=y)
    return model


def bridged(model, truth):
    """Run the route of last resort, which other families than the Normal would take by default."""
    result = marglik.estimate(model, "bridge", random_seed=1, progressbar=False, target_se=0.05)
    assert result.reliable, result.checks
    assert result.value == pytest.approx(truth, abs=4 * result.se)
    assert result.se < 0.12
    return result


@pytest.mark.parametrize("kind", ["alone", pytest.param("pair", marks=pytest.mark.slow)])
def test_the_evidence_and_the_inclusion_probabilities_are_those_of_the_sum(kind):
    logs = log_joints(*data(kind))
    assert softmax(logs)[0] < 0.7  # The empty set, in which tempering ends, is not the whole.
    drawn = bridged(regression(*data(kind)), logsumexp(logs)).idata.posterior["z"].values[0]
    assert drawn.mean(axis=0) == pytest.approx(softmax(logs) @ SETS, abs=0.06)


def searched_from_the_empty_set(model):
    density = Target(model).density
    draws = density.draw_prior(100, np.random.default_rng(0)).points * ~density.structure.discrete
    return heavy_states(density, draws, draws, Budget())


@pytest.mark.parametrize("kind", ["alone", "pair"])
def test_the_search_gives_the_masses_of_the_heaviest_sets(kind):
    states, logs = searched_from_the_empty_set(regression(*data(kind))), log_joints(*data(kind))
    heaviest = np.argsort(-logs)[:2]
    assert [state.point[:4].tolist() for state in states[:2]] == SETS[heaviest].tolist()
    assert [state.log_mass for state in states[:2]] == pytest.approx(logs[heaviest], abs=0.01)


def test_the_search_fits_a_poisson_regression_that_overflows_within_its_prior():
    x = data("alone")[0]
    y = np.round(np.exp(x[:, 0]))
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(x @ selected()), observed=y)
    grid, step = np.linspace(0, 2, 1001, retstep=True)
    logs = stats.poisson.logpmf(y, np.exp(np.outer(grid, x[:, 0]))).sum(axis=1)
    truth = logsumexp(logs + stats.norm.logpdf(grid, 0, SLAB), b=step * SHARE * (1 - SHARE) ** 3)
    assert searched_from_the_empty_set(model)[0].log_mass == pytest.approx(truth, abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "law"),
    [
        (lambda: pm.Poisson("order", 1), stats.poisson(1)),
        (lambda: pm.DiscreteUniform("order", 0, 99), stats.randint(0, 100)),
    ],
    ids=["beyond the prior's draws", "among many values"],
)
def test_the_order_of_a_polynomial_is_found(prior, law):
    x = np.polynomial.legendre.legvander(np.linspace(-1, 1, 60), 11)
    y = np.random.default_rng(0).normal(9 * x[:, 9])
    with pm.Model() as model:
        pm.Normal(
            "y", x @ (pm.Normal("b", 0, SLAB, shape=12) * (pt.arange(12) < prior())), observed=y
        )
    covariances = (SLAB**2 * x[:, :order] @ x[:, :order].T + np.eye(60) for order in range(100))
    logs = [stats.multivariate_normal.logpdf(y, cov=c) for c in covariances]
    bridged(model, logsumexp(logs + law.logpmf(np.arange(100))))


@pytest.mark.slow
def test_a_peak_that_may_be_absent_is_found_wherever_it_lies():
    x, places = np.linspace(0, 10, 60), np.linspace(0, 10, 501)

    def peak(place):
        return np.exp(-(((x - place) / 0.4) ** 2))

    y = np.random.default_rng(0).normal(3 * peak(8))
    with pm.Model() as model:
        height = pm.Bernoulli("z", 0.5) * pm.Normal("b", 0, SLAB)
        pm.Normal("y", height * peak(pm.Uniform("place", 0, 10)), 1, observed=y)
    covariances = (SLAB**2 * np.outer(peak(place), peak(place)) + np.eye(60) for place in places)
    present = logsumexp(
        [stats.multivariate_normal.logpdf(y, cov=c) for c in covariances], b=1 / 501
    )
    absent = stats.norm.logpdf(y).sum()
    assert present > absent
    bridged(model, np.logaddexp(present, absent) - np.log(2))


def test_the_search_reaches_rates_whose_vague_prior_leaves_them_near_zero():
    with pm.Model() as model:
        differ = pm.Bernoulli("differ", 0.5)
        common, first, second = (pm.Gamma(name, 0.001, 0.001) for name in "abc")
        rates = pt.switch(differ, pt.stack([first, second]), common)
        pm.Poisson("y", rates, observed=[200, 400])
    assert searched_from_the_empty_set(model)[0].point[:3] == pytest.approx(
        [1, 0, np.log(200)], abs=0.5
    )


def centred():
    return selected(pm.LogNormal("tau", np.log(SLAB), 1))


def non_centred():
    return pm.LogNormal("tau", np.log(SLAB), 1) * selected(1)


def by_its_log():
    return selected(pt.exp(pm.Normal("tau", np.log(SLAB), 1)))


@pytest.mark.slow
@pytest.mark.parametrize("coefficients", [centred, non_centred, by_its_log])
def test_a_slab_whose_sd_differs_between_the_sets_has_its_evidence(coefficients):
    x, y = data("pair")
    with pm.Model() as model:
        pm.Normal("y", x @ coefficients(), 1, observed=y)
    grid, step = np.linspace(-7, 2, 37, retstep=True)
    logs = [log_joints(x, y, SLAB * np.exp(u)) + stats.norm.logpdf(u) for u in grid]
    bridged(model, logsumexp(logs) + np.log(step))


@pytest.mark.parametrize("coefficients", [centred, non_centred, by_its_log])
def test_the_search_moves_the_slabs_sd_to_where_each_set_has_most_mass(coefficients):
    """Two coefficients that are far inside the slab lower the log of its sd by 2."""
    x, y = data("pair")
    with pm.Model() as model:
        pm.Normal("y", x @ coefficients(), 1, observed=y)
    log_sds = {x.point[1:5].sum(): x.point[0] for x in searched_from_the_empty_set(model)[:2]}
    assert log_sds == pytest.approx({0: np.log(SLAB), 2: np.log(SLAB) - 2}, abs=0.4)


@pytest.mark.slow
def test_coefficients_that_only_a_prior_reads_are_selected_too():
    x, y = data("alone")
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("effects", x @ selected(), 0.6), 0.8, observed=y)
    bridged(model, logsumexp(log_joints(x, y)))


@pytest.mark.parametrize("coefficients", [centred, non_centred, by_its_log])
def test_the_slabs_sd_is_a_hyperparameter_and_a_mean_or_the_noise_is_not(coefficients):
    x, y = data("alone")
    with pm.Model() as model:
        intercept = pm.Normal("intercept", pm.Normal("mean"))
        pm.Normal("y", intercept + x @ coefficients(), pm.HalfNormal("noise"), observed=y)
    density = Target(model).density
    draws = density.draw_prior(100, np.random.default_rng(0)).points
    point = np.where(density.structure.discrete, 1, draws[0])
    with np.errstate(all="ignore"):
        found = hyperparameters(density, point, draws)
    assert [block.name for block in density.structure.blocks if found[block.span].any()] == ["tau"]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["prior_mc", "stepping_stone"])
def test_a_method_without_switches_is_flagged_when_it_misses_a_set(method):
    model = regression(*data("pair"))
    result = marglik.estimate(model, method, random_seed=1, progressbar=False, target_se=0.05)
    assert result.value < logsumexp(log_joints(*data("pair"))) - 0.3
    assert "mass in unvisited states" in {check.name for check in result.checks if not check.passed}
