"""What the four gradient methods have in common: constraints, minibatches and refusals."""

import gc
import weakref

import jax
import numpy as np
import pymc as pm
import pytest
from cases import assert_right, build, observe, run
from gradient_cases import PARABOLA, assert_near, parabola_model, shared_parabola
from scipy import special

import marglik
from marglik.frontend import Target
from marglik.frontend.minibatch import traced
from marglik.models import polynomial

METHODS = ["advi", "gd", "sgld", "annealed_langevin"]


@pytest.mark.slow
def test_conjugate_evidence_with_constrained_parameters():
    def define():
        pm.Poisson("count", pm.Exponential("rate", 1), observed=[3])
        pm.Bernoulli("coin", pm.Beta("p", 2, 2), observed=[1, 1, 0, 1])
        pm.Categorical("die", pm.Dirichlet("faces", np.ones(3)), observed=[0, 0, 2])

    model = build(define)
    truth = np.log(1 / 16) + special.betaln(5, 3) - special.betaln(2, 2) + np.log(1 / 30)
    assert_right(run(model, "annealed_langevin", max_particles=1024), truth)
    for method, gap in {"advi": 0.5, "sgld": 0.7, "gd": 4}.items():
        for seed in range(2):
            result = run(model, method, random_seed=seed)
            assert result.kind == "lower bound"
            assert truth - gap < result.value < truth + 4 * result.se


def test_a_zero_that_arrives_with_new_data_does_not_stop_the_descent():
    with pm.Model(coords={"row": range(3)}) as model:
        exposure = pm.Data("exposure", [1.0, 2.0, 2.0], dims="row")
        counts = pm.Data("counts", [1, 30, 40], dims="row")
        pm.Poisson("y", pm.Exponential("rate", 1) * exposure, observed=counts, dims="row")
    run(model, "advi")
    pm.set_data({"exposure": [0.0, 2.0, 2.0], "counts": [0, 30, 40]}, model=model)
    truth = np.log(special.binom(70, 30)) + 70 * np.log(2) - 71 * np.log(5)
    for options in ({}, {"batch_size": 2}, {"dtype": "float32"}):
        result = run(model, "advi", initvals={"rate": 5}, **options)
        assert result.value == pytest.approx(truth, abs=0.05)


@pytest.mark.parametrize(("batch_size", "dtype"), [(10, "float64"), (None, "float32")])
def test_minibatches_and_float32_reach_the_same_bound(batch_size, dtype):
    result = run(shared_parabola(), "advi", batch_size=batch_size, dtype=dtype)
    assert_near(PARABOLA - result.value, result.se, 0.385402, 0.03)
    assert jax.config.jax_enable_x64


def _terms_of_batches(terms, data, point, rows):
    return jax.vmap(terms, (None, None, 0))(point, data, rows)


def test_minibatches_average_to_the_likelihood_of_the_kept_rows_and_follow_set_data():
    x = np.linspace(-1, 1, 12)
    model = polynomial(x, x**2, 2)
    target, point = Target(model).with_rows(np.arange(12) < 9), np.array([0.1, -0.2, 0.3, 0.4])
    for y in (x**2, np.sin(5 * x)):
        pm.set_data({"y_obs": y}, model=model)
        density = traced(target, 3)
        prior, likelihood = density.run(_terms_of_batches, point, np.arange(9).reshape(3, 3))
        expected = np.ravel(target.log_densities(point[None]))
        np.testing.assert_allclose([prior[0], likelihood.mean()], expected)
    drawn = density.draw_rows(np.random.default_rng(0), (3000,))
    assert all(len(set(rows)) == 3 for rows in drawn)
    np.testing.assert_allclose(np.bincount(drawn.ravel()), np.full(9, 1000), rtol=0.12)


@pytest.mark.parametrize("fault", ["no dims", "constant input", "mixes rows", "latent per row"])
def test_rows_that_cannot_be_cut_are_refused(fault):
    x = np.arange(8.0)
    with pm.Model(coords={"row": range(8)}) as model:
        w = pm.Normal("w", dims="row" if fault == "latent per row" else None)
        column = x if fault == "constant input" else pm.Data("x", x, dims="row")
        mean = w * (column - column.max() / column.sum() if fault == "mixes rows" else column)
        pm.Normal("y", mean, observed=x, dims=None if fault == "no dims" else "row")
    with pytest.raises(marglik.EvidenceError, match="leave batch_size out"):
        run(model, "advi", batch_size=4)


def test_a_large_model_runs_without_a_mode_search(monkeypatch):
    monkeypatch.setattr("marglik.numerics.variational.starts.Problem", None)
    dim = 600
    model = build(lambda: pm.Normal("y", pm.Normal("w", shape=dim), observed=np.ones(dim)))
    truth = -dim * (np.log(4 * np.pi) / 2 + 0.25)
    advi = run(model, "advi", dtype="float32")
    assert advi.reliable
    assert_near(advi.value, advi.se, truth, 0.5)
    sgld = run(model, "sgld", dtype="float32", step_size=0.01, n_steps=600)
    assert sgld.kind == "lower bound"
    assert truth - 10 < sgld.value < truth + 4 * sgld.se
    with pytest.raises(marglik.EvidenceError, match="meanfield"):
        run(model, "advi", family="fullrank")


def test_loops_are_reused_and_die_with_their_model():
    model = parabola_model()
    target = Target(model)
    first = marglik.estimate(target, "advi", batch_size=10, random_seed=0)
    assert target.work["gradients"] > 1000
    (kernel,) = target.compiled.kernels.values()
    compiled = {name: len(loop.versions) for name, loop in kernel.loops.items()}
    assert run(model, "advi", batch_size=10).value == first.value
    assert list(target.compiled.kernels.values()) == [kernel]
    assert {name: len(loop.versions) for name, loop in kernel.loops.items()} == compiled
    alive = [weakref.ref(x) for x in (model, kernel, kernel.parts)]
    del model, target, kernel
    gc.collect()
    gc.collect()
    assert [reference() for reference in alive] == [None] * 3


@pytest.mark.parametrize("method", METHODS)
def test_running_out_of_time_gives_no_wrong_number(method):
    result = run(shared_parabola(), method, max_seconds=1e-9)
    assert result.value < PARABOLA + 4 * result.se or not result.reliable


@pytest.mark.parametrize("method", METHODS)
def test_results_survive_saving(method, tmp_path):
    options = {} if method == "advi" else {"n_steps": 20}
    result = run(shared_parabola(), method, **options)
    result.to_netcdf(tmp_path / "result.nc")
    assert marglik.load(tmp_path / "result.nc").details.equals(result.details)
    assert {"bound", "entropy", "log_joint"} <= set(result.details)


@pytest.mark.parametrize("method", METHODS)
def test_discrete_variables_are_refused(method):
    with pytest.raises(marglik.EvidenceError, match="discrete variable 'k'"):
        run(lambda: observe(pm.Poisson("k", 2)), method)


@pytest.mark.parametrize(
    ("method", "option", "value"),
    [
        ("advi", "family", "flow"),
        ("advi", "dtype", "float16"),
        ("advi", "batch_size", 0),
        ("advi", "initvals", {"nobody": 1}),
        ("gd", "n_chains", 1),
        ("gd", "entropy", "taylor"),
        ("sgld", "step_size", -1),
        ("sgld", "decay", 2),
        ("sgld", "start", "mode"),
        ("annealed_langevin", "n_steps", 2.5),
    ],
)
def test_bad_options_are_named(method, option, value):
    with pytest.raises(marglik.EvidenceError, match=option):
        run(shared_parabola(), method, **{option: value})


def test_a_budget_that_pays_for_two_chains_is_flagged():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=2), 1, observed=[0.5, 1.0])
    with pytest.warns(marglik.UnreliableWarning, match="chains within the budget is 2"):
        marglik.estimate(model, "sgld", max_evaluations=10_000, random_seed=0)
