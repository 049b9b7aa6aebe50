"""Leaving out groups and the future, against the conditionals of joint Normals."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import marglik
from marglik import EvidenceError, routes
from marglik.estimators import _folds

QUIET = {"random_seed": 0, "progressbar": False}
RNG = np.random.default_rng(1)
INDEX = RNG.permutation(np.arange(24) % 6)
SERIES = np.cumsum(RNG.normal(0.3, 1, 20))


def log_normal(y, cov, kept=slice(None)):
    return stats.multivariate_normal(cov=cov[kept][:, kept]).logpdf(y[kept])


def grouped(noise):
    y = np.random.default_rng(2).normal(np.linspace(-2, 2, 6)[INDEX], noise)
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mu", 0, 2), 1.5, shape=6)
        pm.Normal("y", effect[INDEX], noise, observed=y)
    return model, y, 4 + 1.5**2 * np.equal.outer(INDEX, INDEX) + noise**2 * np.eye(24)


def assert_near(result, right):
    assert result.reliable
    assert result.kind == "predictive score"
    assert result.se < 0.25
    assert result.value == pytest.approx(right, abs=4 * result.se + 0.005)


@pytest.mark.parametrize(("k", "noise"), [(6, 0.5), (3, 0.5), (3, 0.01)])
def test_each_group_is_scored_jointly_given_the_other_folds(k, noise):
    model, y, cov = grouped(noise)
    result = marglik.estimate(model, "kfold", groups=np.array([*"uvwxyz"])[INDEX], k=k, **QUIET)
    fold = result.details["fold"].values
    fold = fold[np.argsort(result.details["group"].values)]
    training = (fold[INDEX] != each for each in fold)
    right = [
        log_normal(y, cov, x | (g == INDEX)) - log_normal(y, cov, x) for g, x in enumerate(training)
    ]
    assert_near(result, sum(right))


def test_folds_run_on_an_executor_and_resume_without_a_seed(tmp_path, monkeypatch):
    model, options = grouped(0.5)[0], {"k": 2, "checkpoint": tmp_path, "progressbar": False}
    with ThreadPoolExecutor(2) as pool:
        first = marglik.estimate(model, "kfold", executor=pool, **options)
    monkeypatch.setattr(_folds, "_posterior", None)
    assert marglik.estimate(model, "kfold", **options).value == first.value


def test_scores_of_other_groups_do_not_compare():
    model, each = grouped(0.5)[0], {"odd": INDEX % 2, "low": INDEX // 3}
    scores = {name: marglik.estimate(model, "kfold", groups=x, **QUIET) for name, x in each.items()}
    assert "The 2 groups were left out in 2 folds" in marglik.describe(scores["odd"])
    with pytest.raises(EvidenceError, match="different groups"):
        marglik.compare(scores)


def test_slips_in_groups_and_min_rows_are_refused():
    model = grouped(0.5)[0]
    for method, options, cause in [
        ("kfold", {"groups": [1, 2]}, "pass 24 labels"),
        ("kfold", {"groups": [None, *INDEX[1:]]}, "no label for row 0"),
        ("kfold", {"groups": INDEX, "k": 7}, r"number of groups \(6\)"),
        ("lfo", {}, "needs min_rows, the number of first rows"),
        ("lfo", {"min_rows": 24}, "have 24 rows"),
    ]:
        with pytest.raises(EvidenceError, match=cause):
            marglik.estimate(model, method, **options)


TIME = np.arange(20)
WALK = 1 + np.minimum.outer(TIME, TIME) + np.outer(TIME, TIME)  # with a standard Normal drift
FORMS = {
    "rows": lambda d: pm.Normal("y", np.r_[0, SERIES[:-1]] + d * (TIME > 0), 1, observed=SERIES),
    "walk": lambda d: pm.GaussianRandomWalk("y", d, 1, init_dist=pm.Normal.dist(), observed=SERIES),
    "ar": lambda d: pm.AR(
        "y", pm.math.stack([d, 1.0]), 1, constant=True, init_dist=pm.Normal.dist(), observed=SERIES
    ),
    "joint": lambda d: pm.MvNormal("y", d * TIME, WALK - np.outer(TIME, TIME), observed=SERIES),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_future_of_a_random_walk_however_it_is_written(form):
    with pm.Model() as model:
        FORMS[form](pm.Normal("drift"))
    result = marglik.estimate(model, "lfo", min_rows=7, **QUIET)
    assert_near(result, log_normal(SERIES, WALK) - log_normal(SERIES, WALK, slice(7)))


def test_two_series_are_cut_at_one_time_and_other_cuts_do_not_compare():
    with pm.Model() as model:
        mean = pm.Normal("mean")
        pm.Normal("a", mean, 1, observed=SERIES[:6])
        pm.Normal("b", mean, 1, observed=SERIES[6:12])
    result, cov = marglik.estimate(model, "lfo", min_rows=2, **QUIET), 1 + np.eye(12)
    assert_near(result, log_normal(SERIES[:12], cov) - log_normal(SERIES[:12], cov, [0, 1, 6, 7]))
    with pytest.raises(EvidenceError, match=r"after 2 rows.*after 3 rows"):
        marglik.compare({"a": result, "b": marglik.estimate(model, "lfo", min_rows=3, **QUIET)})


@pytest.mark.slow
def test_a_refit_of_a_series_outlives_a_garbage_collection(monkeypatch):
    calls, integrate = [], routes.integrate

    def collecting(*arguments):
        calls.append(gc.collect())
        return integrate(*arguments)

    monkeypatch.setattr(routes, "integrate", collecting)
    y = np.random.default_rng(0).normal(size=60) * np.repeat([1, 6], 30)
    with pm.Model() as model:
        start = pm.Normal.dist(0, 2)
        pm.AR("y", pm.Normal("rho", shape=1), pm.HalfNormal("sd", 3), init_dist=start, observed=y)
    result = marglik.estimate(model, "lfo", min_rows=10, target_se=0.1, random_seed=0)
    assert len(calls) > 2
    assert float(result.details["pointwise"].sum()) == pytest.approx(result.value, abs=0.5)
