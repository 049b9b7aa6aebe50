"""The checks of the sampling routes fail, by name, where their faults are present.

These are the checks that no other test names. Those of latent variables, of code lengths and of
PyMC models have files of their own.
"""

from dataclasses import replace

import numpy as np
import pytest
from densities import Toy, failed, normal, peaks, problem_of

from marglik.numerics.ais.bidirectional import Bracket
from marglik.numerics.budget import Budget
from marglik.numerics.density import log_joint
from marglik.numerics.diagnostics import conflict
from marglik.numerics.integral import Integral
from marglik.numerics.monte_carlo import tail_checks
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.sampling import bridge, chains, smc
from marglik.routes import ais, importance, prior_draws, smc_bridge
from marglik.routes.loop import first_to_pass
from marglik.routes.route import Route

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_proposal_that_is_too_narrow_fails_pareto_k(rng):
    """A normal proposal with a fifth of the sd has k = 0.96, which a sample understates."""
    x = rng.normal(0, 0.2, 400_000)
    (check,) = tail_checks(normal(x) - normal(x, 0, 0.2), "", 0.6)
    assert (check.name, check.passed) == ("Pareto k", False)


def test_twenty_modes_leave_the_starts_unexplained():
    density, _ = peaks(np.arange(-9.5, 10), [0.1] * 20, [0.05] * 20)
    check = importance.integrate(problem_of(density))
    assert (check.name, check.passed) == ("unexplained starts", False)


def test_prior_draws_give_up_on_a_narrow_likelihood():
    check = prior_draws.integrate(problem_of(peaks([0], [0.01], [1])[0]))
    assert (check.name, check.passed) == ("effective share of draws", False)


def test_a_mean_that_one_prior_draw_carries_fails_on_its_standard_error():
    route = Route("few", lambda problem: prior_draws.mean_likelihood(problem, (1000, 1000)))
    assert "standard error" in failed(
        first_to_pass(problem_of(peaks([0], [1e-3], [1])[0]), [route])
    )


def test_chains_that_spent_their_first_half_elsewhere_fail_on_drift(rng):
    density = peaks([0], [1], [1], sd=1e3)[0]
    proposal = Mixture((Affine.diagonal(np.ones(1), np.full(1, 1.5)),), np.ones(1))
    draws = rng.normal(np.repeat([1.5, 0], 4000))[:, None]
    at_posterior = (log_joint(density, draws) - proposal.log_density(draws)).reshape(8, -1)
    check = chains._drift(at_posterior, bridge.proposal_ratios(density, proposal, 8000, rng))
    assert (check.name, check.passed) == ("drift", False)


def test_a_bridge_that_lacks_one_of_two_modes_disagrees_with_tempering(rng):
    density, truth = peaks([-4, 4], [0.5, 0.5], [0.8, 0.2])
    tempered = smc.pooled([smc.temper(density, rng, Budget())], rng)
    proposal = Mixture((Affine.diagonal(np.full(1, 4.0), np.full(1, 0.6)),), np.ones(1))
    draws = rng.normal(4 / 1.01, 0.5 / np.sqrt(1.01), (2000, 1))
    one_mode = bridge.solve(
        log_joint(density, draws) - proposal.log_density(draws),
        bridge.proposal_ratios(density, proposal, 2000, rng),
        lambda terms: terms.var() / terms.size,
    )
    assert one_mode.value == pytest.approx(truth + np.log(0.2), abs=0.05)
    check = smc_bridge.cross_check(tempered, one_mode)
    assert (check.name, check.passed) == ("gap between tempering and bridge", False)


def test_a_bridge_that_loses_mass_twice_fails_on_the_surplus_of_the_first_tempering(monkeypatch):
    def losing_a_nat(*arguments):
        result = chains.bridge_particles(*arguments)
        return replace(result, value=result.value - 1, checks=())

    monkeypatch.setattr(smc_bridge, "bridge_particles", losing_a_nat)
    result = smc_bridge.integrate(problem_of(peaks([0], [1], [1])[0], target_se=0.05))
    assert "surplus of tempering from the prior" in failed(result)


@pytest.mark.parametrize(("share", "passes"), [(0.008, True), (0.05, False)])
def test_a_small_missed_mass_widens_the_bridges_error_and_a_large_one_fails(share, passes):
    missed = conflict.Missed(log_mass=np.log(share))
    result = smc_bridge.allowing_for(Integral(0.0, 0.003), missed)
    assert (not missed.failures(result.se)) == passes == (result.se > share)


@pytest.mark.parametrize(("se", "is_reached"), [(0.2, False), (0.6, True)])
def test_draws_need_not_match_a_missed_mass_more_closely_than_it_was_measured(se, is_reached):
    density, draws = peaks([0], [1], [1])[0], np.arange(100.0)[:, None] / 100
    missed = conflict.Missed((), np.log(0.08), 0.0, lambda x, _: x[:, 0] > 0.965, se=se)
    assert missed.reached_by(density, draws, 0.0) == is_reached
    assert not missed.reached_by(density, draws[:90], 0.0)


def test_a_first_bridge_stops_as_soon_as_its_proposal_finds_mass_that_the_chains_lack(monkeypatch):
    sweeps = []

    def lagging(*arguments):
        sweeps.append(len(arguments[0]))
        solved = solve(*arguments)
        lower = replace(solved, value=solved.value - 5, checks=())
        is_first = len(temperings) == 1
        return lower.checked(bridge.against_importance(lower, arguments[1])) if is_first else solved

    solve, temper, temperings = bridge.solve, smc_bridge.temper, []
    monkeypatch.setattr(bridge, "solve", lagging)
    monkeypatch.setattr(smc_bridge, "temper", lambda *x: temperings.append(x) or temper(*x))
    density, truth = peaks([0], [1], [1])
    result = smc_bridge.integrate(problem_of(density, target_se=0.05))
    assert result.reliable
    assert result.value == pytest.approx(truth, abs=4 * result.se)
    assert len(temperings) == 2
    assert max(sweeps) <= chains.MIN_SWEEPS


def test_a_route_that_sees_one_of_two_modes_fails_on_the_surplus_of_an_earlier_one():
    """The first route is unbiased but flagged, as it has too few draws."""
    density, truth = peaks([-4, 4], [1, 1], [0.9, 0.1])
    first = Route("collapsed", lambda problem: prior_draws.mean_likelihood(problem, (500, 500)))
    second = Route("one mode", lambda _: Integral(truth + np.log(0.1), 0.01, np.full((4, 1), 4.0)))
    result = first_to_pass(problem_of(density), [first._replace(is_unbiased=True), second])
    assert [check.name for check in result.tried["one mode"]] == ["surplus of the collapsed route"]
    assert not result.reliable


def test_annealing_whose_weights_vary_widely_has_too_few_effective_chains(rng):
    """Near equilibrium, log weights of variance v have means of -v/2 forward and v/2 in reverse."""
    found = Bracket(rng.normal(-12.5, 5, 100), rng.normal(12.5, 5, 100), np.zeros((100, 1)))
    result = ais.judged(found, rng)
    assert "effective chains" in failed(result)
    assert result.only_bound


def test_annealing_gives_up_on_a_density_that_jax_cannot_trace():
    class Untraceable(Toy):
        def traced(self, dtype):
            return None

    check = ais.integrate(problem_of(Untraceable(normal)))
    assert (check.name, check.passed) == ("gradients under JAX", False)
