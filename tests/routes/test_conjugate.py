"""A Gaussian formula is integrated in closed form over all but its variances."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from cases import assert_right, failed, run
from scipy import integrate, special, stats

import marglik
from marglik.frontend import closed_form
from marglik.models import formula
from marglik.numerics.budget import Budget
from marglik.numerics.conjugate.variance_components import VarianceComponents
from marglik.routes import conjugate


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 90
    x, a, g = rng.normal(3, 2, n), rng.choice(list("pqr"), n), rng.integers(9, size=n)
    mean = 0.1 * x + 0.3 * (a == "p") + rng.normal(0, 0.4, 9)[g] + rng.normal(0, 0.1, 9)[g] * x
    columns = {"x": x, "w": rng.normal(size=n), "a": a, "b": rng.choice(list("uv"), n), "g": g}
    return pd.DataFrame(columns).assign(y=np.exp(rng.normal(mean, 0.5)))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def reduced(model):
    target = marglik.Target(model)
    return target.reducer(target.data)


def by_dense_algebra(y, covariance):
    """The density of y, with a flat mean and the prior 1/σ, if Cov y = σ² covariance."""
    contrasts = np.linalg.svd(np.ones((1, len(y))))[2][1:]
    z, spread, half = contrasts @ y, contrasts @ covariance @ contrasts.T, (len(y) - 1) / 2
    squares = z @ np.linalg.solve(spread, z)
    log_det = np.linalg.slogdet(spread)[1] + np.log(4 * len(y))
    return special.gammaln(half) - log_det / 2 - half * np.log(np.pi * squares)


@pytest.mark.parametrize("shapes", [[], [(3, 1)], [(2, 1), (5, 3), (4, 2)], [(30, 1), (2, 1)]])
def test_the_likelihood_is_that_of_dense_algebra(shapes, rng):
    y, blocks = rng.normal(5, 3, 25), [rng.normal(size=(25, *shape)) for shape in shapes]
    roots = [rng.normal(size=(1, width, width)) for _, width in shapes]
    columns = [(z @ root[0]).reshape(25, -1) for z, root in zip(blocks, roots, strict=True)]
    truth = by_dense_algebra(y, np.eye(25) + sum(x @ x.T for x in columns))
    assert VarianceComponents(y, blocks).log_likelihood(roots, 1) == pytest.approx([truth])


def test_a_regression_has_the_bayes_factor_of_liang_and_others(table):
    n, x = len(table), table[["x", "w"]].assign(one=1)
    unexplained = np.linalg.lstsq(x, table["y"])[1][0] / (n * table["y"].var(ddof=0))

    def given(g):
        prior = stats.invgamma.pdf(g, 0.5, scale=n / 16)
        return prior * (1 + g) ** ((n - 3) / 2) * (1 + g * unexplained) ** (-(n - 1) / 2)

    truth = np.log(integrate.quad(lambda u: given(np.exp(u)) * np.exp(u), -10, 14)[0])
    full, null = (run(formula(text, table)) for text in ("y ~ x + w", "y ~ 1"))
    assert full.method == null.method == "auto (conjugate)"
    assert full.value - null.value == pytest.approx(truth, abs=1e-6)


@pytest.mark.parametrize(
    ("text", "family"),
    [
        ("y ~ b", "gaussian"),
        ("y ~ a * b + x + offset(w)", "gaussian"),
        ("y ~ x + (x|g)", "lognormal"),
        pytest.param("y ~ a + (a|g) + (0 + x||g)", "lognormal", marks=pytest.mark.slow),
    ],
)
def test_the_evidence_and_the_draws_are_those_of_the_model_s_own_density(table, text, family):
    model = formula(text, table, family)
    ours, general = run(model), run(closed_form.without(model), target_se=0.02)
    assert ours.method == "auto (conjugate)" != general.method
    assert ours.reliable
    assert abs(ours.value - general.value) < 4 * np.hypot(ours.se, general.se)
    for name, draws in general.idata.posterior.data_vars.items():
        both = (
            x.quantile([0.2, 0.5, 0.8], ("chain", "draw"))
            for x in (draws, ours.idata.posterior[name])
        )
        expected, found = (x.to_numpy() for x in both)
        assert (np.abs(found - expected) <= 0.2 * (expected[2] - expected[0]) + 1e-12).all(), name


def test_the_error_bar_covers_the_truth(table):
    density = reduced(formula("y ~ b + (1|g)", table))
    axis, step = np.linspace(-10, 20, 301, retstep=True)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    truth = special.logsumexp(np.add(*density.log_densities(grid))) + 2 * np.log(step)
    results = [conjugate.integrate(density, np.random.default_rng(i), Budget()) for i in range(40)]
    assert all(result.reliable for result in results)
    assert 0.6 < np.std([(x.value - truth) / x.se for x in results], mean=0) < 1.4


def test_it_follows_new_data_and_compiles_nothing(table):
    model = formula("y ~ b", table)
    pm.set_data({"y_data": table["w"].to_numpy(), "fixed_scale": 2.0}, model)
    result = run(model)
    assert "backend" not in vars(marglik.Target(model).compiled)
    assert_right(run(model, "importance"), result.value)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: marglik.restrict(model, model["x"] > 0),
        lambda model: pm.do(model, {"x": 0.0}),
    ],
)
def test_a_changed_model_has_no_reduction(table, change):
    assert marglik.Target(change(formula("y ~ x", table))).reducer is None


def test_nor_has_one_with_a_potential_a_prior_of_its_own_or_another_family(table):
    with formula("y ~ x", table) as penalised:
        pm.Potential("penalty", -(penalised["x"] ** 2))
    own = formula("y ~ x", table, priors={"x": pm.Normal.dist()})
    for model in (penalised, own, formula("y ~ x", table, "t")):
        assert marglik.Target(model).reducer is None


def test_data_with_hardly_any_noise_are_left_to_the_other_routes(table):
    assert reduced(formula("z ~ x", table.assign(z=table["x"] + 1e-6 * table["w"]))) is None


@pytest.mark.slow
def test_a_scale_that_is_not_positive_is_refused(table):
    model = formula("y ~ b", table)
    pm.set_data({"fixed_scale": -1.0}, model)
    with pytest.raises(marglik.EvidenceError, match="b_size"):
        run(model)


def test_a_grid_that_is_too_coarse_or_too_short_is_flagged(table, monkeypatch, rng):
    density = reduced(formula("y ~ a", table))
    monkeypatch.setattr(conjugate, "STEP", 2.0)
    monkeypatch.setattr(conjugate, "ABOVE", 3.0)
    names = {"change with a coarser grid", "density at the ends of the grid"}
    assert failed(conjugate.integrate(density, rng, Budget())) == names


def test_variances_near_the_limit_of_floating_point_are_flagged(table, rng):
    model = formula("y ~ a + b", table)
    pm.set_data({"fixed_scale": 3e4}, model)
    result = conjugate.integrate(reduced(model), rng, Budget())
    assert "share of draws near overflow" in failed(result)
    assert not run(model).details["route_used"].sel(route="conjugate")


@pytest.mark.parametrize("shapes", [[], [(3, 1)], [(2, 1), (5, 3)]])
def test_a_row_s_score_is_a_ratio_of_likelihoods(shapes, rng):
    y, blocks = rng.normal(5, 3, 25), [rng.normal(size=(25, *shape)) for shape in shapes]
    roots = [rng.normal(size=(2, width, width)) for _, width in shapes]
    whole, rest = (VarianceComponents(y[i:], [x[i:] for x in blocks]) for i in (0, 1))
    truth = whole.log_likelihood(roots, 2) - rest.log_likelihood(roots, 2)
    assert whole.leave_one_out(roots, 2)[:, 0] == pytest.approx(truth)


@pytest.mark.parametrize("text", ["y ~ 1", "y ~ a", "y ~ a + (1|g)"])
def test_loo_is_a_sum_of_ratios_of_evidences(table, text):
    rows = table[:30]
    result = run(formula(text, rows, "lognormal"), "loo")
    assert result.reliable
    assert "variances of the effects" in result.notes[0]
    whole, rest = (run(formula(text, x, "lognormal"), target_se=0.003) for x in (rows, rows[1:]))
    assert result.details["pointwise"][0] == pytest.approx(whole.value - rest.value, abs=0.03)


def acting_within_groups(n_groups=20, size=5, within=0.05, effect=20):
    """A covariate that differs mostly between the groups, and whose effect lies within them."""
    rng, g = np.random.default_rng(0), np.repeat(np.arange(n_groups), size)
    own = rng.normal(size=len(g))
    x, y = rng.normal(size=n_groups)[g] + within * own, rng.normal(effect * own)
    return pd.DataFrame({"g": g, "x": x, "y": y})


def on_a_grid(model, step=0.2):
    axis = np.arange(-25, 28, step)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    logps = np.add(*reduced(model).log_densities(grid))
    return special.logsumexp(logps[np.isfinite(logps)]) + 2 * np.log(step)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_mode_at_which_two_large_effects_cancel_is_found(seed):
    model = formula("y ~ x + (1|g)", acting_within_groups())
    result = run(model, random_seed=seed)
    assert result.method == "auto (conjugate)"
    assert_right(result, on_a_grid(model))


def test_the_collapsed_route_finds_it_too():
    model = formula("y ~ x + (1|g)", acting_within_groups())
    truth = on_a_grid(model)
    result = run(closed_form.without(model), target_se=0.05)
    assert result.method == "auto (collapsed)"
    assert_right(result, truth, largest_se=0.1)


def test_under_tiny_scales_either_variance_may_explain_the_data(table):
    model = formula(
        "z ~ x + v", table.assign(z=table["w"] + 3 * (table["x"] > 3), v=table["x"] > 3)
    )
    pm.set_data({"fixed_scale": 1e-4, "covariate_scale": 1e-3}, model)
    assert_right(run(model), on_a_grid(model))


@pytest.mark.parametrize(("within", "effect", "outlier"), [(0.1, 5, 40), (0.05, 20, 200)])
def test_a_row_that_hides_that_mode_is_refitted(within, effect, outlier):
    rows = acting_within_groups(8, 4, within, effect)
    rows.loc[0, "y"] += outlier
    model = formula("y ~ x + (1|g)", rows)
    result = run(model, "loo")
    axis = np.arange(-12, 24, 0.2)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    logps = np.add(*reduced(model).log_densities(grid))
    grid, logps = grid[np.isfinite(logps)], logps[np.isfinite(logps)]
    without = logps[:, None] - reduced(model).leave_one_out(grid)
    truth = special.logsumexp(logps) - special.logsumexp(without, axis=0)
    assert result.reliable
    assert result.details["refitted"][0]
    assert result.value == pytest.approx(truth.sum(), abs=4 * result.se + 0.1)


def test_a_factor_may_be_called_covariate(table):
    renamed = formula("y ~ covariate + x", table.rename(columns={"b": "covariate"}))
    assert run(renamed).value == pytest.approx(run(formula("y ~ b + x", table)).value)


def test_a_flagged_result_is_not_replaced_by_one_that_lacks_its_mass():
    model = formula("y ~ x + (1|g)", acting_within_groups(6, 8, within=0.001, effect=100))
    result = run(model, target_se=0.05)
    assert "share of draws near overflow" in failed(result)
    assert result.value == pytest.approx(on_a_grid(model), abs=0.2)
