"""The references of the applied models, held against independent computations."""

import numpy as np
import pytest
from scipy import special, stats

from benchmarks.applied import integrals, scoring
from benchmarks.applied.kinds import generate


def test_the_sobol_integral_finds_the_mass_of_a_skewed_density() -> None:
    shapes = np.arange(2.0, 7.0)
    answer = integrals.sobol_integral(lambda x: (shapes * x - np.exp(x)).sum(), np.zeros(5))
    assert answer.uncertainty < 0.005
    assert answer.value == pytest.approx(special.gammaln(shapes).sum(), abs=0.01)


def test_a_regression_has_the_density_of_its_multivariate_normal() -> None:
    rng = np.random.default_rng(0)
    x, y, sds = rng.normal(size=(8, 3)), rng.normal(size=8), np.array([2.0, 0.0, 0.5])
    dense = stats.multivariate_normal(cov=x * sds**2 @ x.T + 0.49 * np.eye(8)).logpdf(y)
    assert integrals.regressions(x.T @ x, x.T @ y, y, sds)(0.7) == pytest.approx(dense)


def test_laplace_effects_have_the_evidence_of_the_closed_form_convolution() -> None:
    """The model of this seed has Laplace effects, and a HalfNormal(2) prior on their scale."""
    case = generate(27)
    rows = case.model["y"]
    y, se = case.model.rvs_to_values[rows].eval(), rows.owner.inputs[-1].eval()
    spacing = 0.01
    mu, tau = np.meshgrid(np.arange(0, 2, spacing), np.arange(spacing / 2, 1, spacing))
    z, ratio = (y - mu[..., None]) / se, se / tau[..., None]
    sides = [-sign * ratio * z + special.log_ndtr(sign * z - ratio) for sign in (-1, 1)]
    each = np.log(ratio / se / 2) + ratio**2 / 2 + np.logaddexp(*sides)
    log_prior = stats.norm.logpdf(mu, 0, 5) + stats.halfnorm.logpdf(tau, scale=2)
    on_grid = special.logsumexp(each.sum(axis=-1) + log_prior) + 2 * np.log(spacing)
    assert case.answer().value == pytest.approx(on_grid, abs=0.003)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [14, 25, 36], ids=["mixture", "beta-binomial", "factors"])
def test_marglik_agrees_with_the_reference(seed: int) -> None:
    found = scoring.score_seed(seed, {})
    assert found.outcome == "ok", scoring.line(found)


@pytest.mark.slow
def test_an_arm_that_tempering_underfills_is_counted_or_allowed_for():
    """A third of this spline's posterior has one knot near the edge, where it is a thin ridge."""
    assert scoring.score_seed(357, {"target_se": 0.1}).outcome == "ok"
