"""The evidence of the first rows, and each row's score given the earlier ones."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from g_priors import log_evidence
from matplotlib.figure import Figure
from scipy import stats

import marglik
from marglik.models import beta_bernoulli, formula

QUIET = {"random_seed": 0, "progressbar": False}
Y = np.cumsum(np.random.default_rng(0).normal(0.3, 1, 24))
TIMES = np.arange(len(Y))
WALK = 1.0 + np.minimum.outer(TIMES, TIMES)
START = pm.Normal.dist(0, 1)
# Each model with the covariance of its data, which is Gaussian.
SERIES = {
    "rows": (lambda mu: pm.Normal("y", mu, 1, observed=Y), np.eye(len(Y)) + 1),
    "walk": (
        lambda mu: pm.GaussianRandomWalk("y", mu, 1, init_dist=START, observed=Y),
        WALK + np.outer(TIMES, TIMES),
    ),
    "ar": (
        lambda mu: pm.AR("y", [mu, 1.0], 1, constant=True, init_dist=START, observed=Y),
        WALK + np.outer(TIMES, TIMES),
    ),
    "joint": (lambda mu: pm.MvNormal("y", mu * np.ones(len(Y)), WALK, observed=Y), WALK + 1),
}


def build(name):
    with pm.Model() as model:
        SERIES[name][0](pm.Normal("mu"))
    return model


def exact(name, counts):
    return np.array(
        [stats.multivariate_normal.logpdf(Y[:n], cov=SERIES[name][1][:n, :n]) for n in counts]
    )


def test_the_first_rows_of_separate_and_of_joint_data():
    found = marglik.sequential({name: build(name) for name in ("rows", "walk")}, [24, 2], **QUIET)
    right = [exact(name, [2, 24]) for name in ("rows", "walk")]
    np.testing.assert_allclose(found["log_evidence"], np.transpose(right), atol=0.04)
    ax = marglik.plot_sequential(found, Figure().subplots(), against="rows")
    assert ax.containers[0].lines[0].get_ydata() == pytest.approx(right[1] - right[0], abs=0.06)


def test_improper_priors_give_the_first_row_no_reliable_evidence():
    models = {"mean": formula("y ~ 1", pd.DataFrame({"y": Y}))}
    with pytest.warns(marglik.UnreliableWarning, match="1 were refused or failed"):
        found = marglik.sequential(models, [1, 5], max_seconds=5, **QUIET).sel(model="mean")
    assert found["reliable"].values.tolist() == [False, True]
    assert found["log_evidence"][1] == pytest.approx(log_evidence(Y[:5]), abs=0.04)


def test_a_closed_form_of_all_rows_is_not_taken_for_that_of_the_first():
    with pytest.raises(marglik.EvidenceError, match="no closed form"):
        marglik.sequential({"coin": beta_bernoulli([0, 1, 1])}, [2], method="exact")


@pytest.mark.parametrize(
    ("rows", "cause"), [([25], "the data have only 24"), ([0], "1 or more"), (5, "must list")]
)
def test_bad_rows_are_refused(rows, cause):
    with pytest.raises(marglik.EvidenceError, match=cause):
        marglik.sequential({"rows": build("rows")}, rows)


def test_rows_in_another_order_are_refused():
    with pytest.raises(marglik.EvidenceError, match="different orders"):
        marglik.sequential({"a": beta_bernoulli([0, 1, 1]), "b": beta_bernoulli([1, 1, 0])})


def test_lfo_scores_each_row_and_a_comparison_pairs_them():
    table = marglik.compare({name: build(name) for name in SERIES}, "lfo", min_rows=3, **QUIET)
    right = pd.DataFrame({x: np.diff(exact(x, range(3, 25))) for x in table.index}, range(3, 24))
    np.testing.assert_allclose(table.pointwise, right, atol=0.12)
    assert table.pointwise.index.tolist() == list(range(3, 24))
    assert table.pointwise.sum().tolist() == pytest.approx(table["value"].tolist())
    gaps = right.sub(right.iloc[:, 0], axis=0)
    assert table["elpd_diff_se"].tolist() == pytest.approx(np.sqrt(21) * gaps.std(ddof=0), abs=0.2)
    assert table["elpd_loo"].isna().all()
    assert "LFO below the best" in marglik.describe(table)


def test_compare_keeps_each_rows_loo_score():
    table, n = marglik.compare({"rows": build("rows")}, **QUIET), len(Y)
    right = stats.norm.logpdf(Y, (Y.sum() - Y) / n, np.sqrt(1 + 1 / n))
    np.testing.assert_allclose(table.pointwise["rows"], right, atol=0.1)
