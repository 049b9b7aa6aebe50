"""The checks on integrating out latent variables fail, by name, where their faults are present."""

from dataclasses import replace

import numpy as np
import pytest
from densities import Toy, failed, normal, peaks, problem_of
from numerics.test_latent import Hierarchy, N, at_zero, poisson

from marglik.numerics.budget import Budget
from marglik.numerics.latent import inner, integrated_loo
from marglik.numerics.latent.annealing import Annealing
from marglik.numerics.latent.layout import find_layout
from marglik.numerics.latent.nesting import Nesting
from marglik.numerics.latent.outline import outline
from marglik.numerics.latent.quadrature import Quadrature
from marglik.routes import collapsed

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def failures(checks):
    return {check.name for check in checks if not check.passed}


def test_a_model_without_latent_variables_is_given_up():
    check = collapsed.integrate(problem_of(Toy(normal)))
    assert (check.name, check.passed) == ("latent structures", False)


def test_global_parameters_with_too_many_modes_are_flagged():
    density, _ = peaks(np.arange(-9.2, 10), [0.1] * 20, [0.05] * 20)
    found = outline(density, np.random.default_rng(0), Budget(n_starts=64))
    assert "modes of the global parameters" in failed(found)


def test_a_global_parameter_with_its_maximum_at_a_cliff_is_given_up():
    """The density of θ still rises towards 0.1 where it drops, at -0.5."""
    density = Hierarchy(lambda theta, u: poisson(theta, u) - 5 * (theta > -0.5))
    check = collapsed.integrate(problem_of(density))
    assert (check.name, check.passed) == ("modes of the global parameters", False)


def test_a_costly_sample_for_which_there_was_no_time_has_too_few_draws(monkeypatch):
    monkeypatch.setattr(Quadrature, "cost", 2**21)  # as for a hundred thousand groups
    rng = np.random.default_rng(0)
    nesting = Nesting.of(find_layout(Hierarchy(poisson), rng), rng, Budget())
    assert "draws" in failed(collapsed.sample(nesting, rng, Budget(deadline=0)))


def test_poisson_latents_that_are_taken_for_gaussian_are_found_out():
    layout, at, rng = at_zero(poisson)
    found = inner.checks_at_draws(Annealing(replace(layout, quadratic=True)), [at], 0.01, rng)
    assert failures(found) == {"latents that only looked Gaussian"}


def test_latents_that_are_far_narrower_than_their_gaussian_need_longer_annealing():
    """The quartic has no curvature at the mode, so Laplace's approximation does not see it."""
    layout, at, rng = at_zero(lambda theta, u: normal(u, theta) - 3 * u**4)
    found = inner.checks_at_mode(Annealing(replace(layout, quadratic=False)), at, rng)
    assert {"sd of the inner log integral", "gap to longer annealing"} <= failures(found)


def test_groups_that_are_tied_only_at_other_values_of_theta_are_found_out():
    def own(theta, u):
        return poisson(theta, u) - max(theta - 20, 0) * (u - np.roll(u, 1, axis=-1)) ** 2

    layout, at, rng = at_zero(own)
    rule = Quadrature(layout, layout.groups, 16)
    assert not failures(inner.checks_at_draws(rule, [at], 0.01, rng))
    tied = at._replace(theta=np.array([21.0]))
    assert "terms that couple groups" in failures(inner.checks_at_draws(rule, [tied], 0.01, rng))


class Readings(Hierarchy):
    """Each latent has a normal prior around θ, and one reading of zero with this `noise`."""

    def __init__(self, noise):
        super().__init__(lambda theta, u: normal(u, theta) + normal(u, 0, noise))
        self.noise, self.n_observations, self.in_prior = noise, N, np.arange(2 * N + 1) == 2 * N

    def values(self, theta, latents):
        own_prior = np.full(len(latents), normal(theta[0]))
        return np.c_[normal(latents, 0, self.noise), normal(latents, theta[0]), own_prior]


@pytest.mark.parametrize(("noise", "passes"), [(1.0, True), (1e-3, False)])
def test_scores_do_not_settle_where_a_group_is_far_wider_without_its_row(noise, passes):
    rng = np.random.default_rng(0)
    layout = find_layout(Readings(noise), rng)
    *_, check = integrated_loo.integrated(layout, np.zeros((1, N + 1)), rng)
    assert (check.name, check.passed) == ("change of the scores with the nodes", passes)
