"""Annealed importance sampling, against closed forms and long Monte Carlo."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import marglik
import marglik.problems
from marglik import compat
from marglik.models import mlp
from marglik.numerics.ais.bidirectional import Bracket, anneal
from marglik.numerics.ais.metric import Metric
from marglik.numerics.ais.moves import Path
from marglik.numerics.budget import Budget
from marglik.numerics.diagnostics.conflict import MISSED
from marglik.routes.ais import judged

pytestmark = pytest.mark.filterwarnings(
    "ignore::marglik.UnreliableWarning", "ignore::RuntimeWarning"
)


def ais(model, method="ais", target_se=0.05, **options):
    return marglik.estimate(model, method, random_seed=0, target_se=target_se, **options)


def assert_right(result, truth):
    assert result.reliable, result
    assert result.kind == "consistent"
    assert result.value == pytest.approx(truth, abs=4 * result.se + 0.005)


def linear(n_rows, dim, sd):
    """A model, its log evidence, and the weights that made its data: one exact posterior draw."""
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(n_rows, dim)) * sd / np.sqrt(dim), rng.normal(size=dim)
    y = rng.normal(x @ w)
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("w", shape=dim), 1, observed=y)
    return model, stats.multivariate_normal(cov=np.eye(n_rows) + x @ x.T).logpdf(y), w


@pytest.fixture(scope="module")
def wave():
    """A network, and its log evidence: given the first layer, the data are jointly Normal."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 8)
    y = rng.normal(np.sin(2 * x), 0.4)
    w, b = rng.normal(size=(2, 100_000, 1, 6))
    hidden = np.tanh(x[:, None] * w + b)
    cov = hidden @ hidden.transpose(0, 2, 1) + 1 + 0.16 * np.eye(8)
    logs = -np.linalg.slogdet(2 * np.pi * cov)[1] / 2 - np.linalg.solve(cov, y) @ y / 2
    return mlp(x, y, 6, noise=0.4), special.logsumexp(logs) - np.log(len(logs))


@pytest.mark.slow
def test_auto_anneals_a_network_and_a_seed_repeats_it(wave):
    result = ais(wave[0], "auto")
    assert result.method == "auto (ais)"
    assert_right(result, wave[1])
    assert result.details["forward"] == result.value
    assert float(result.details["reverse"]) == pytest.approx(wave[1], abs=0.3)
    assert ais(wave[0], "auto").value == result.value


def test_a_network_whose_noise_could_absorb_the_data_is_searched_for_the_mode_that_fits_them():
    x = np.linspace(-2, 2, 20)
    y = np.random.default_rng(0).normal(25 + 0.3 * np.tanh(x), 0.05)
    with pm.Model() as model:
        w, b, v = (pm.Normal(name, shape=4) for name in "wbv")
        mean = pm.math.tanh(x[:, None] * w + b) @ v + pm.Normal("c")
        pm.Normal("y", mean, pm.HalfNormal("sd", 10), observed=y)
    result = ais(model, target_se=0.1)
    assert [check.name for check in result.checks if not check.passed] == [MISSED]


def test_forty_correlated_predictors_are_turned_to_their_axes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 1)) + 0.1 * rng.normal(size=(30, 40))
    y = rng.normal(x @ rng.normal(size=40))
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Normal("w", shape=40), 1, observed=y)
    target = marglik.Target(model)
    truth = stats.multivariate_normal(cov=np.eye(30) + x @ x.T).logpdf(y)
    assert_right(ais(target, target_se=0.1), truth)
    assert target.work["gradients"] < 2.5e6  # about half that; unturned, it needs 4 million


def test_saturation_curves_are_no_network():
    rng = np.random.default_rng(0)
    spend = rng.gamma(2, 1, (200, 7))
    y = rng.normal(np.tanh(0.4 * spend).sum(axis=1), 0.1)

    def regression(total):
        with pm.Model() as model:
            curves = pm.math.tanh(spend * pm.LogNormal("rate", -1, 0.5, shape=7))
            pm.Normal("y", total(curves, pm.HalfNormal("beta", 3, shape=7)), 0.1, observed=y)
        return ais(model, "auto")

    dotted, summed = regression(pm.math.dot), regression(lambda h, beta: (h * beta).sum(axis=1))
    assert dotted.method == "auto (importance)"
    assert_right(dotted, summed.value)


def test_one_stuck_chain_does_not_widen_the_error_until_the_directions_agree():
    forward = np.r_[np.linspace(-13, -10, 9), -1e6]
    result = judged(Bracket(forward, np.zeros(10), np.zeros((10, 1))), np.random.default_rng(0))
    assert result.se < 1
    assert "gap between the directions" in {check.name for check in result.failures}


def test_a_run_that_is_cut_short_is_a_flagged_bound_and_claims_no_bracket(tmp_path):
    result = ais(mlp(np.linspace(-2, 2, 24), np.arange(24) % 5, 6, noise=0.1), max_seconds=0.01)
    assert not result.reliable
    assert result.kind == "lower bound"
    assert "no reverse estimate" in str(result)
    result.to_netcdf(tmp_path / "a.nc")
    assert np.isnan(marglik.load(tmp_path / "a.nc").details["reverse"])


def test_directions_that_stay_apart_give_a_bound_and_its_gap():
    apart = Bracket(np.array([-60.0, -60.0]), np.array([-10.0, -10.0]), np.zeros((2, 1)))
    result = judged(apart, np.random.default_rng(0))
    assert result.only_bound
    assert "a gap of 50.0" in result.notes[0]


@pytest.mark.slow
def test_auto_answers_a_large_model_with_no_structure():
    model, truth, _ = linear(5, 3100, 2)
    result = ais(model, "auto", target_se=0.15)
    assert result.method == "auto (ais)"
    assert_right(result, truth)


def test_from_the_weights_that_made_the_data_the_directions_bracket_the_truth(monkeypatch):
    monkeypatch.setattr("marglik.numerics.ais.bidirectional._longer", lambda *_: (1, True))
    monkeypatch.setattr("marglik.numerics.ais.bidirectional.MOST_CHAINS", 0)
    model, truth, w = linear(100, 5000, 5)
    density = marglik.Target(model).density
    found = anneal(density, density.traced("float64"), np.random.default_rng(0), Budget(), w[None])
    assert found.forward.value + 1 < truth < found.reverse.value - 1
    assert judged(found, np.random.default_rng(0)).only_bound


def test_the_final_states_are_the_posterior():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[7, 9, 8])
    result = ais(model, target_se=0.02)
    truth = special.gammaln(26) - 26 * np.log(4) - special.gammaln([8, 10, 9]).sum()
    assert_right(result, truth)
    rate = compat.groups(result.idata)["posterior"]["rate"]
    assert float(rate.mean()) == pytest.approx(6.5, abs=0.2)


def test_a_prior_that_cannot_be_drawn_from_is_reached_from_a_normal():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 0.5, observed=[1.0, 2.0])
    assert_right(ais(model, allow_improper=["mu"]), stats.norm.logpdf(1, 0, 0.5 * np.sqrt(2)))


def test_chains_that_start_where_the_data_are_impossible_count_as_zero():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Uniform("top", 0, 4), observed=[3.0])
    assert_right(ais(model), np.log(np.log(4 / 3) / 4))


def test_a_likelihood_that_is_nan_on_the_prior_is_flagged():
    with pm.Model() as model:
        pm.Normal("y", pm.math.sqrt(pm.Normal("x", 1)), 1, observed=[1.0])
    assert "share of NaN density" in {c.name for c in ais(model).checks if not c.passed}


def test_the_reverse_estimate_allows_for_forward_chains_that_got_stuck():
    rng = np.random.default_rng(0)
    forward = np.r_[rng.normal(-0.125, 0.5, 8000), np.full(2000, -50.0)]
    found = Bracket(forward, rng.normal(0.125, 0.5, 3000), np.zeros((10, 1)))
    assert found.reverse.value == pytest.approx(np.log(0.8), abs=4 * found.reverse.se)
    assert judged(found, rng).reliable
    higher = Bracket(forward, found.reverse_weights + 0.5, found.states)
    assert [check.name for check in judged(higher, rng).failures] == ["gap between the directions"]


def test_the_forward_error_covers_the_share_that_only_reverse_chains_have_seen():
    rng = np.random.default_rng(0)
    reverse = np.r_[rng.normal(0.125, 0.5, 2700), np.full(300, 15.0)]
    found = Bracket(rng.normal(-0.125, 0.5, 8000), reverse, np.zeros((10, 1)))
    assert found.forward.value + found.forward.se == pytest.approx(-np.log(0.9), abs=0.02)


def test_a_chain_can_move_where_its_step_is_three_times_too_long():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("w"), 0.01, observed=0.0)
    density, rng = marglik.Target(model).density, np.random.default_rng(0)
    metric = Metric(np.zeros(1), np.ones(1), ((None,),), ((1,),))
    path = Path(density, density.traced("float64"), metric, from_prior=True)
    chains = path.at(rng.normal(0, 0.01, (1000, 1)))
    moved, chance, _ = path.move(chains, 1.0, np.array([0.06]), 5, rng)  # stable below 0.02
    assert chance > 0.05
    assert moved.z.std() == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize("lag", [0.8, 1.25], ids=["reverse", "forward"])
def test_a_step_that_would_halt_a_reverse_run_counts_as_too_long_in_either_direction(lag):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("w", shape=1000), 0.1, observed=np.zeros(1000))
    density, rng = marglik.Target(model).density, np.random.default_rng(0)
    metric = Metric(np.zeros(1000), np.ones(1000), ((None,),), ((1000,),))
    path = Path(density, density.traced("float64"), metric, from_prior=True)
    chains = path.at(rng.normal(0, lag * 0.1, (200, 1000)))
    moved, chance, _ = path.move(chains, 1.0, np.full(1000, 0.04), 4, rng)
    taken = (moved.z != chains.z).any(axis=1).mean()
    assert chance < 0.5
    assert taken > 0.95 if lag > 1 else taken < 0.5


def test_the_metric_standardises_the_prior_and_turns_to_the_inputs_that_vary():
    rng = np.random.default_rng(0)
    x = np.outer(rng.normal(size=40), [1, 1, 0]) + rng.normal(0, 0.01, (40, 3))
    x = np.insert(x, 1, 0, axis=1)  # a pixel that is always blank
    model = mlp(x, rng.normal(size=40), 4, noise=1.0, prior_sd=0.3)
    density = marglik.Target(model).density
    points = density.draw_prior(64, rng).points
    metric = Metric.of(density, points, from_prior=True)
    np.testing.assert_allclose([metric.center, metric.scale - 0.3], 0, atol=1e-9)
    np.testing.assert_allclose(metric.to_x(metric.to_z(points)), points, atol=1e-12)
    inputs, hidden = metric.turns[0]
    assert inputs.basis.shape == (3, 3)
    stiffest, blank = abs(inputs.apply(np.eye(4), 1, False, np)[2:])
    np.testing.assert_allclose([stiffest, blank], [[0.707, 0, 0.707, 0], [0, 1, 0, 0]], atol=0.02)
    assert hidden is None  # as they are exchangeable


@pytest.mark.parametrize(
    ("options", "message"), [({}, "discrete variable 'k'"), ({"dtype": "half"}, "'float32'")]
)
def test_what_it_cannot_take_is_refused(options, message):
    with pm.Model() as model:
        pm.Normal("y", pm.Poisson("k", 3), observed=[1.0, 2.0])
    with pytest.raises(marglik.EvidenceError, match=message):
        ais(model, **options)


def test_max_evaluations_ends_the_annealing_when_time_is_unlimited():
    problem = marglik.problems.load("network_2")
    result = ais(problem.model, "auto", None, max_evaluations=30_000, max_seconds=np.inf)
    assert result.details.attrs["evaluations"] <= 33_000
    assert not result.reliable or abs(result.value - problem.log_evidence) < 4 * result.se
