"""Mixed, temporal and spatial models from end to end, against answers worked out apart."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import marglik
from benchmarks.latent import designs
from marglik import compat

N = 120
RNG = np.random.default_rng(1)
GROUP = np.repeat(np.arange(N), 2)
EFFECTS = RNG.normal(size=N)
Y = 1.5 * EFFECTS[GROUP] + 0.5 * RNG.normal(size=2 * N)
BINARY = RNG.random(2 * N) < special.expit(2 * EFFECTS[GROUP])
SDS = np.linspace(0.005, 8, 1600)


def estimate(model, method="auto", **options):
    return marglik.estimate(
        model, method, **{"random_seed": 0, "target_se": 0.03, "progressbar": False} | options
    )


def assert_right(result, truth, method="auto (collapsed)"):
    assert result.reliable, result.checks
    assert result.method == method
    assert result.value == pytest.approx(truth, abs=4 * result.se + 0.002)


def over_sd(log_likelihood, prior=stats.halfnorm(0, 2)):  # noqa: B008
    return special.logsumexp(log_likelihood + prior.logpdf(SDS), axis=-1) + np.log(SDS[1] - SDS[0])


def pairs(y=Y):
    """The log likelihood of each pair of rows at each sd."""
    first, second = y.reshape(-1, 2).T[:, :, None]
    total = stats.norm.logpdf((first + second) / 2**0.5, 0, np.sqrt(2 * SDS**2 + 0.25))
    return total + stats.norm.logpdf((first - second) / 2**0.5, 0, 0.5)


def normal(scale=lambda: pm.HalfNormal("sd", 2), y=Y):
    with pm.Model(coords={"group": [f"g{i}" for i in range(len(y) // 2)]}) as model:
        u = pm.Deterministic("u", scale() * pm.Normal("z", dims="group"), dims="group")
        pm.Normal("y", u[np.arange(len(y)) // 2], 0.5, observed=y)
    return model


@pytest.fixture(scope="module")
def gaussian():
    return normal()


@pytest.fixture(scope="module")
def binary():
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("sd", 2), shape=N)
        pm.Bernoulli("y", logit_p=u[GROUP], observed=BINARY)
    z, weights = np.polynomial.hermite_e.hermegauss(200)
    p = special.expit(np.outer(SDS, z))
    by_count = np.log([p**k * (1 - p) ** (2 - k) @ weights / weights.sum() for k in range(3)])
    return model, by_count[BINARY.reshape(-1, 2).sum(axis=1)].sum(axis=0)


@pytest.mark.slow
@pytest.mark.parametrize("structure", designs.DESIGNS)
def test_each_structure_meets_its_exact_evidence(structure):
    case = designs.generate(structure, 0)
    assert_right(estimate(case.model), case.log_evidence)


def test_two_sets_of_effects_are_collapsed_without_a_joint_search():
    rng = np.random.default_rng(2)
    y = rng.normal(size=(25, 1)) + rng.normal(0, 0.3, 20) + rng.normal(size=(25, 20))
    with pm.Model() as model:
        rows = pm.HalfNormal("row_sd", 2) * pm.Normal("row", shape=(25, 1))
        columns = pm.HalfNormal("column_sd", 2) * pm.Normal("column", shape=20)
        pm.Normal("y", rows + columns, 1, observed=y)

    # The grand mean, the rows' means, the columns' means and the rest are independent.
    mean, by_row, by_column = y.mean(), y.mean(1) - y.mean(), y.mean(0) - y.mean()
    of_rows, of_columns = 1 + 20 * SDS[:, None] ** 2, 1 + 25 * SDS**2
    parts = (
        (1, 500 * mean**2, of_rows + of_columns - 1),
        (24, 20 * by_row @ by_row, of_rows),
        (19, 25 * by_column @ by_column, of_columns),
        (24 * 19, np.sum((y - mean - by_row[:, None] - by_column) ** 2), 1),
    )
    log_likelihood = sum(-(n * np.log(2 * np.pi * v) + total / v) / 2 for n, total, v in parts)

    result = estimate(model)
    assert_right(result, over_sd(over_sd(log_likelihood)))
    assert result.details["route"].values.tolist() == ["collapsed"]


def test_the_draws_are_the_posterior_of_the_latents_too(gaussian):
    result, logs = estimate(gaussian, target_se=0.01), pairs().sum(axis=0)
    assert_right(result, over_sd(logs))
    weights = special.softmax(logs + stats.halfnorm(0, 2).logpdf(SDS))
    shrinkage = weights @ (SDS**2 / (SDS**2 + 0.125))
    u = compat.groups(result.idata)["posterior"]["u"]
    assert list(u["group"][:2]) == ["g0", "g1"]
    assert u.mean(("chain", "draw")).values == pytest.approx(
        shrinkage * Y.reshape(-1, 2).mean(axis=1), abs=0.07
    )
    assert float(u.std(("chain", "draw")).mean()) == pytest.approx(
        np.sqrt(0.125 * shrinkage), rel=0.03
    )


def test_laplace_is_nested_and_flagged_where_rows_are_few(gaussian, binary):
    close, poor = estimate(gaussian, "laplace"), estimate(binary[0], "laplace")
    assert close.method == poor.method == "laplace (nested)"
    assert close.reliable
    assert close.value == pytest.approx(over_sd(pairs().sum(axis=0)), abs=0.02)
    assert poor.value < over_sd(binary[1]) - 1
    assert not poor.reliable
    assert_right(estimate(binary[0]), over_sd(binary[1]))


def test_loo_integrates_out_the_effect_of_each_rows_group(gaussian):
    both = pairs()
    alone = stats.norm.logpdf(Y.reshape(-1, 2)[:, ::-1].reshape(-1, 1), 0, np.sqrt(SDS**2 + 0.25))
    truth = over_sd(both.sum(axis=0)) - over_sd(both.sum(axis=0) - both[GROUP] + alone)
    result = estimate(gaussian, "loo")
    assert result.reliable
    assert not result.details["refitted"].any()
    assert result.details["pointwise"].values == pytest.approx(truth, abs=0.02)


def test_both_signs_of_a_scale_are_counted():
    assert_right(estimate(normal(lambda: pm.Normal("sd", 0, 2))), over_sd(pairs().sum(axis=0)))


def test_the_joint_gradient_is_compiled_only_when_it_is_called():
    target = marglik.Target(normal())
    assert_right(estimate(target), over_sd(pairs().sum(axis=0)))
    assert not target.compiled.backend._gradients.versions
    slopes = target.gradients(np.zeros((1, N + 1)))[2]
    assert slopes[0, 1:] == pytest.approx(Y.reshape(-1, 2).sum(axis=1) / 0.5**2)


def test_rows_with_no_exposure_leave_the_slopes_of_the_latents_whole():
    exposure = np.tile([0.0, 2.0], N)
    counts = np.random.default_rng(0).poisson(exposure * np.exp(EFFECTS[GROUP]))
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("sd", 2), shape=N)
        pm.Poisson("y", exposure * pm.math.exp(u[GROUP]), observed=counts)
    u = np.linspace(-8, 6, 2801)
    each = stats.poisson.pmf(counts[1::2, None], 2 * np.exp(u)) @ stats.norm.pdf(u[:, None], 0, SDS)
    assert_right(estimate(model), over_sd(np.log(each * (u[1] - u[0])).sum(axis=0)))


def test_a_power_of_one_keeps_its_slope_at_zero():
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("sd", 2), shape=N)
        pm.Normal("y", u[GROUP] ** pm.Data("power", 1.0), 0.5, observed=Y)
    result = estimate(model, "laplace")
    assert result.value == pytest.approx(over_sd(pairs().sum(axis=0)), abs=0.05)


def test_a_spread_that_may_be_zero_keeps_its_long_tail():
    y = 0.5 * np.random.default_rng(2).normal(size=2 * N)
    logs = pairs(y).sum(axis=0)
    truth = np.logaddexp(over_sd(logs), logs[0] + stats.halfnorm(0, 2).logcdf(SDS[0] / 2))
    assert_right(estimate(normal(y=y)), truth)


def test_a_large_model_is_answered_with_fewer_draws():
    y = np.random.default_rng(3).normal(size=5000)
    result = estimate(normal(y=y))
    assert_right(result, over_sd(pairs(y).sum(axis=0)))
    assert compat.groups(result.idata)["posterior"].sizes["draw"] < 4000
    assert any("To save memory" in note for note in result.notes)


def test_a_large_model_without_structure_is_refused_with_what_was_sought():
    with pm.Model() as model:
        pm.Normal("y", np.ones((6, 3500)) @ pm.Normal("w", shape=3500), observed=np.zeros(6))
    with pytest.raises(marglik.EvidenceError, match=r"3,500 parameters.*independent groups.*advi"):
        marglik.estimate(model, "laplace")


def test_a_run_that_is_cut_short_is_flagged(binary):
    assert not estimate(binary[0], max_seconds=0.01).reliable


def test_a_bambi_model_with_slopes_is_found_to_have_groups():
    bambi = pytest.importorskip("bambi")
    x = np.tile([0.0, 1.0], N)
    priors = {
        "1|g": bambi.Prior("Normal", mu=0, sigma=bambi.Prior("HalfNormal", sigma=2)),
        "x|g": bambi.Prior("Normal", mu=0, sigma=bambi.Prior("HalfNormal", sigma=1e-4)),
        "sigma": 0.5,
    }
    built = bambi.Model("y ~ 0 + (x|g)", pd.DataFrame({"y": Y, "x": x, "g": GROUP}), priors=priors)
    built.build()
    assert_right(estimate(built.backend.model), over_sd(pairs().sum(axis=0)))


def test_a_shoulder_that_a_prior_in_conflict_leaves_is_counted():
    y = 0.35 + np.random.default_rng(1).normal(size=N)
    with pm.Model() as model:
        mean = pm.StudentT("mean", nu=2, sigma=0.003)
        pm.Normal("y", mean + pm.HalfNormal("sd", 2) * pm.Normal("z", shape=N), 0.5, observed=y)
    means, variances = np.arange(-0.5, 1.2, 0.0005)[:, None], SDS**2 + 0.25
    logs = (
        -N / 2 * (np.log(2 * np.pi * variances) + (y.var() + (y.mean() - means) ** 2) / variances)
    )
    truth = special.logsumexp(over_sd(logs + stats.t.logpdf(means, 2, 0, 0.003))) + np.log(0.0005)
    assert_right(estimate(model), truth)


def test_effects_with_a_kink_in_their_prior_are_integrated():
    y = np.random.default_rng(1).laplace(size=N) + np.random.default_rng(2).normal(size=N)
    with pm.Model() as model:
        pm.Normal("y", pm.Laplace("u", 0, pm.HalfNormal("sd", 2), shape=N), 1, observed=y)
    b = SDS[:, None]
    sides = [sign * y / b + stats.norm.logcdf(-sign * y - 1 / b) for sign in (1, -1)]
    assert_right(
        estimate(model), over_sd((np.logaddexp(*sides) + 0.5 / b**2 - np.log(2 * b)).sum(axis=1))
    )


def test_a_wide_regression_is_sampled_whole():
    """An orthogonal design leaves the logits independent and symmetric, so each row is a toss."""
    design = np.linalg.qr(np.random.default_rng(0).normal(size=(120, 120)))[0]
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=design @ pm.Normal("b", shape=120), observed=np.arange(120) % 2)
    result = marglik.estimate(model, random_seed=0)
    assert result.reliable
    assert result.value == pytest.approx(-120 * np.log(2), abs=4 * result.se)
    assert list(result.details["route"]) == ["importance"]
