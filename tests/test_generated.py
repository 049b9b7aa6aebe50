"""A slice of the generated models, and the judge that scores them."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from benchmarks.generated import generate, quadrature, scoring, summary


@pytest.mark.parametrize("seed", range(6))
def test_evidence_and_loo_are_right(seed):
    problem = generate(seed)
    for method in ("auto", "loo"):
        score = scoring.score(problem, method)
        assert score.outcome == "ok", str(score)


def test_the_truth_is_that_of_scipys_own_quadrature():
    problems = (generate(seed) for seed in range(100))
    problem = next(p for p in problems if _is_one_real_parameter(p))
    centre, width = np.median(problem.truth.points), np.ptp(problem.truth.points)

    def joint(x):
        log_prior, rows = problem.recipe.log_densities(np.array([[x]]))
        return np.nan_to_num(np.exp(log_prior[0] + rows.sum() - problem.log_evidence))

    total = integrate.quad(
        joint, centre - 5 * width, centre + 5 * width, points=[centre], limit=200
    )
    assert total[0] == pytest.approx(1, abs=0.003)


@pytest.mark.parametrize("upper", [np.inf, 900.0])
def test_the_truth_finds_a_peak_on_a_plateau_far_from_the_bounds(upper):
    prior = stats.truncnorm(-350 / 250, upper / 250, 0, 250)
    plateau, width = 1e-20, 0.05

    def log_densities(points):
        peak = stats.norm.logpdf(points[:, :1], 0.3, width)
        others = stats.norm.logpdf(points[:, 1])
        return prior.logpdf(points[:, 0]) + others, np.logaddexp(peak, np.log(plateau))

    axes = [quadrature.Axis(-350.0, upper, 0.3), quadrature.Axis(-np.inf, np.inf, 0.0)]
    truth = quadrature.integrate(axes, log_densities, n_rows=1)
    assert truth.log_evidence == pytest.approx(prior.logpdf(0.3), abs=0.001)


def _is_one_real_parameter(problem):
    is_plain = not any(word in problem.description for word in ("discrete", "missing", "outlier"))
    return problem.truth.points.shape[1] == 1 and is_plain


@pytest.mark.parametrize(
    ("kind", "method", "error", "right"),
    [
        ("consistent", "auto", 0.04, True),
        ("consistent", "auto", -0.06, False),
        ("consistent", "auto", np.nan, False),
        ("predictive score", "loo", 0.13, True),
        ("lower bound", "advi", -5, True),
        ("lower bound", "advi", 0.06, False),
    ],
)
def test_the_judge(kind, method, error, right):
    assert scoring.is_right(kind, method, error, 0.01) == right


@pytest.mark.parametrize(("outcome", "met"), [("ok", True), ("WRONG", False), ("flagged", False)])
def test_the_summary_holds_results_to_the_criteria(outcome, met):
    scores = [scoring.Score(0, "auto", "ok"), scoring.Score(1, "auto", outcome)]
    assert summary.summarise(pd.DataFrame(scores))[1] == met
