"""The copula on sinh-arcsinh marginals, as a proposal for skewed parameters."""

import numpy as np
import pytest
from densities import normal
from scipy import stats

from marglik.numerics.monte_carlo import effective_size, log_mean
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.proposals.adaptation import covering, defended
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.proposals.copula import Blend, SinhArcsinh, with_copula
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.proposals.profiles import along_profiles


def fitted(points, logps):
    """One ellipsoid fitted to exact draws, and its blend with a copula."""
    even, dim = np.zeros(len(points)), points.shape[1]
    start = Mixture((Affine.diagonal(np.zeros(dim), np.ones(dim)),), np.ones(1))
    mixture = start.adapted(points, logps, even)
    return mixture, with_copula(mixture, points, logps, even)


def test_the_marginals_recover_a_known_shape():
    rng = np.random.default_rng(0)
    truth = SinhArcsinh(*np.array([[1e6, 0], [0.01, 30], [-0.7, 0], [0.8, 1]]))
    scores = rng.standard_normal((100_000, 2))
    found = SinhArcsinh.matched(truth.to_x(scores), np.ones(len(scores)))
    assert found.to_scores(truth.to_x(scores[:200]))[0] == pytest.approx(
        scores[:200], abs=0.05, rel=0.05
    )


def test_a_blend_is_normalised_and_fits_the_logs_of_ten_small_spreads():
    def log_density(x):
        return np.sum(stats.halfnorm.logpdf(np.exp(x)) + x, axis=1)

    rng = np.random.default_rng(0)
    points = np.log(np.abs(rng.standard_normal((4000, 10))))
    ellipsoid, blend = fitted(points, log_density(points))
    shares = []
    for proposal in (ellipsoid, blend):
        with np.errstate(all="ignore"):
            fresh = proposal.draw(40_000, rng)
            log_weights = log_density(fresh) - proposal.log_density(fresh)
        shares.append(effective_size(log_weights) / len(fresh))
    value, se = log_mean(log_weights)
    assert value == pytest.approx(0, abs=4 * se)
    assert shares[1] > max(0.35, 3 * shares[0])


def test_a_gaussian_keeps_its_ellipsoid():
    points = np.random.default_rng(0).standard_normal((4000, 5))
    assert not isinstance(fitted(points, normal(points).sum(axis=1))[1], Blend)


def test_profiles_give_the_skewed_marginals_without_any_draws():
    """Each coordinate is the log of a Gamma(2), for which the Gaussian at the mode is poor."""

    class Logs:
        dim = 12

        def log_densities(self, points):
            return stats.loggamma.logpdf(points, 2).sum(axis=1), np.zeros(len(points))

    mode, rng = (
        Affine.diagonal(np.full(12, np.log(2)), np.full(12, 2**-0.5)),
        np.random.default_rng(0),
    )
    posterior = stats.loggamma.rvs(2, size=(20_000, 12), random_state=rng)

    def efficiency(proposal):
        return (
            1 / np.exp(Logs().log_densities(posterior)[0] - proposal.log_density(posterior)).mean()
        )

    assert efficiency(along_profiles(Logs(), mode)) > 0.55
    assert efficiency(Mixture((mode,), np.ones(1), 12.0)) < 0.25


def test_a_defensive_component_covers_the_mouth_of_a_funnel():
    """A mean whose sd is exp(v) strays far beyond any ellipsoid when v is large."""
    rng = np.random.default_rng(0)
    v = rng.normal(0, 0.6, 20_000)
    points = np.column_stack([v, rng.normal(0, np.exp(v))])
    logps = stats.norm.logpdf(v, 0, 0.6) + stats.norm.logpdf(points[:, 1], 0, np.exp(v))
    plain = Mixture((Affine.diagonal(np.zeros(2), points.std(axis=0)),), np.ones(1), 18.0)
    better = defended(plain, points[:2000], logps[:2000], np.zeros(2000))
    before, after = (np.sort(logps - q.log_density(points))[-10] for q in (plain, better))
    assert after < before - 1


def at(center):
    return Affine.diagonal(np.array([center]), np.ones(1))


def test_a_component_that_no_draw_came_near_stays_where_it_is():
    points = np.random.default_rng(0).normal(size=(100, 1))
    both = Mixture((at(0.0), at(30.0)), np.array([0.99, 0.01]))
    refit = both.adapted(points, -(points[:, 0] ** 2) / 2, np.zeros(100), 4)
    assert refit.components[1].center == 30


def test_a_mode_that_the_proposal_lost_gets_its_draws_back():
    modes = [Mode(at(0.0), np.log(0.8), True), Mode(at(30.0), np.log(0.2), True)]
    mended = covering(Mixture((at(0.0),), np.ones(1)), modes)
    assert np.mean(mended.draw(4000, np.random.default_rng(0)) > 15) == pytest.approx(
        1 / 6, abs=0.02
    )
    assert covering(mended, modes) is mended
