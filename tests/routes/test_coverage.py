"""Each route's error bar covers a known log evidence as often as it should, over many seeds."""

import numpy as np
import pymc as pm
import pytest
from densities import Toy, normal, on_grid, peaks, problem_of, regression
from numerics.test_latent import COUNTS, Hierarchy, N, poisson
from scipy import special, stats

import marglik
from marglik.numerics.density import log_joint
from marglik.numerics.diagnostics.mixing import Trace
from marglik.numerics.latent import inner
from marglik.numerics.latent.annealing import Annealing
from marglik.routes import ais, collapsed, folded, from_draws, importance, prior_draws, smc_bridge

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# The chance that an honest error bar breaks any one of the limits, whatever the seeds.
FALSE_ALARM = 1e-4
# The factor by which an honest error bar may be off, since it is itself estimated.
SLACK = 1.1
# The least fraction of the runs that must pass their checks, which have false alarms of their own.
LEAST_RELIABLE = 0.8


def assert_covers(results, truth):
    """Hold the errors, in units of each run's own se, to what normal errors would give.

    Flagged runs count too, so that a check cannot hide a poor error bar. With 40 runs, the root
    mean square must lie between 0.56 and 1.57, and so an se that is off by a factor of 2 is caught.
    """
    z = np.array([(result.value - truth) / result.se for result in results])
    n, rms = len(z), np.sqrt(np.mean(z**2))
    low, high = np.sqrt(stats.chi2.ppf([FALSE_ALARM, 1 - FALSE_ALARM], n) / n)
    fewest_within = stats.binom.ppf(FALSE_ALARM, n, 1 - 2 * stats.norm.sf(2 / SLACK))
    assert low / SLACK < rms < high * SLACK
    assert np.sum(np.abs(z) <= 2) >= fewest_within
    assert np.mean([result.reliable for result in results]) >= LEAST_RELIABLE


def runs(route, density, n_seeds, target_se=0.05):
    return [route.integrate(problem_of(density, seed, target_se)) for seed in range(n_seeds)]


def skewed():
    """The log rate of a Poisson count of 2, and its log evidence."""
    return (
        Toy(lambda x: 2 * x - np.exp(x), sd=2.0),
        on_grid(lambda x: normal(x, 0, 2) + 2 * x - np.exp(x)),
    )


def test_the_error_of_importance_sampling_covers_the_truth():
    density, truth = skewed()
    assert_covers(runs(importance, density, 60), truth)


def test_the_error_of_prior_draws_covers_the_truth():
    density, truth = peaks([2], [1], [1])
    assert_covers(runs(prior_draws, density, 100), truth)


def test_the_error_of_folding_covers_the_truth():
    density = Toy(lambda x: normal(x**2, 4, 0.5), dim=2, sd=2.0)
    truth = 2 * on_grid(lambda x: normal(x, 0, 2) + normal(x**2, 4, 0.5))
    assert_covers(runs(folded, density, 40), truth)


def test_the_error_of_tempering_and_the_bridge_covers_the_truth():
    density, truth = peaks([-3, 3], [0.3, 1], [0.3, 0.7])
    assert_covers(runs(smc_bridge, density, 40), truth)


def test_the_error_of_the_bridge_from_autocorrelated_draws_covers_the_truth():
    density, truth, posterior = regression()

    def bridged(seed):
        problem = problem_of(density, seed, 0.05)
        z = problem.rng.standard_normal((4, 1000, 3))
        for i in range(1, 1000):  # a stationary chain, whose draws have a correlation of 0.6
            z[:, i] = 0.6 * z[:, i - 1] + 0.8 * z[:, i]
        points = posterior.mean + z @ np.linalg.cholesky(posterior.cov).T
        logps = log_joint(density, points.reshape(-1, 3)).reshape(4, -1)
        return from_draws.route(Trace(points, logps, points, True, 0)).integrate(problem)

    assert_covers([bridged(seed) for seed in range(40)], truth)


@pytest.mark.slow
def test_the_error_of_annealing_covers_the_truth():
    y = np.array([7, 9, 8])
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=y)
    truth = special.gammaln(26) - 26 * np.log(4) - special.gammaln(y + 1).sum()
    assert_covers(runs(ais, marglik.Target(model).density, 40), truth)


class Gaussian(Hierarchy):
    """Quadratic terms. Differences over a unit step are exact for them, and round far less."""

    def derivatives(self, theta, u, a, b):
        v = self.values(theta, u + np.array([0 * a, a, -a, a + b, a - b, b - a, -a - b]))
        return v[0], (v[1] - v[2]) / 2, (v[3] - v[4] - v[5] + v[6]) / 4


def collapsed_runs(density, description):
    """Run the collapsed route, and make sure that it used the inner rule that is being tested."""
    results = runs(collapsed, density, 30)
    assert all(description in result.notes[0] for result in results)
    return results


def poisson_evidence():
    thetas, step = np.linspace(-1.5, 1.5, 31, retstep=True)
    return special.logsumexp([Hierarchy(poisson).exact(theta) for theta in thetas]) + np.log(step)


def test_the_error_of_the_collapsed_route_covers_the_truth_with_gaussian_latents():
    results = collapsed_runs(
        Gaussian(lambda theta, u: normal(u, theta) + normal(COUNTS, u)), "exactly"
    )
    assert_covers(results, stats.multivariate_normal(cov=2 * np.eye(N) + 1).logpdf(COUNTS))


def test_the_error_of_the_collapsed_route_covers_the_truth_with_quadrature():
    assert_covers(collapsed_runs(Hierarchy(poisson), "by quadrature"), poisson_evidence())


@pytest.mark.slow
def test_the_error_of_the_collapsed_route_covers_the_truth_with_annealing(monkeypatch):
    """Only independent latents have an evidence on a grid, and they would be given quadrature."""
    monkeypatch.setattr(inner, "choose", lambda layout, *_: Annealing(layout, 4))
    assert_covers(collapsed_runs(Hierarchy(poisson), "by annealing"), poisson_evidence())
