"""Importance sampling, Markov moves, tempering and the bridge."""

from dataclasses import replace

import numpy as np
import pytest
from densities import Toy, assert_near, failed, funnel, normal, peaks, problem_of, regression

from marglik.numerics.budget import Budget, now
from marglik.numerics.density import Tempered, log_joint
from marglik.numerics.proposals import fitting
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.sampling import bridge, chains, joint, smc
from marglik.numerics.sampling.mcmc import Moves, Particles
from marglik.numerics.sampling.noncentring import find_flows
from marglik.numerics.structure import Block

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def gaussian(center, sd):
    center = np.atleast_1d(center).astype(float)
    return Mixture((Affine.diagonal(center, np.full(len(center), float(sd))),), np.ones(1))


def independent(terms):
    return terms.var() / terms.size


def test_importance_sampling_is_right_on_two_modes():
    density, truth = peaks([-3, 3], [0.1, 1], [0.3, 0.7])
    problem = problem_of(density)
    assert_near(joint.sample(problem, joint.adapt(problem)[0]), truth)


@pytest.mark.parametrize("target_se", [0.01, 0.001])  # the second outgrows the pool of draws
def test_importance_sampling_hands_on_the_density_at_its_draws(target_se):
    problem = problem_of(peaks([0], [1], [1])[0]).with_target(target_se)
    result = joint.sample(problem, gaussian(0.5, 1.5))
    assert np.allclose(result.logps, log_joint(problem.density, result.draws))


def test_a_poor_proposal_fails_on_its_effective_share():
    problem = problem_of(peaks([0], [0.1], [1])[0])
    assert "effective share of draws" in failed(joint.sample(problem, gaussian(0, 2)))


def test_prior_draws_find_a_mode_that_the_proposal_lacks():
    problem = problem_of(peaks([-6, 6], [0.01, 1], [0.5, 0.5])[0])
    result = joint.sample(problem, gaussian(-6, 0.01))
    assert "mass outside the proposal" in failed(result)


def test_a_climb_finds_a_mode_that_no_prior_draw_comes_near():
    problem = problem_of(peaks([0, 40], [1, 1], [1e-14, 1])[0])
    result = joint.sample(problem, gaussian(0, 1), retries=1)
    assert failed(result) == {"mass outside the proposal"}


@pytest.mark.parametrize(
    ("seconds", "check"), [(1e3, "mass outside the proposal"), (0, "searches cut short")]
)
def test_sampling_until_the_deadline_does_not_silence_that_climb(seconds, check):
    problem = problem_of(peaks([0, 40], [1, 1], [1e-14, 1])[0])
    assert problem.search.check.passed
    late = problem.with_budget(Budget(deadline=now(), seconds=seconds))
    assert failed(joint.sample(late, gaussian(0, 1))) == {check}


def test_a_search_for_modes_that_was_cut_short_says_so():
    problem = problem_of(peaks([0], [1], [1])[0]).with_budget(Budget(deadline=0))
    assert failed(joint.sample(problem, gaussian(0, 1))) == {"searches cut short"}


def test_markov_moves_forget_their_start(rng):
    density, _, posterior = regression()
    points = posterior.mean + rng.normal(0, 0.1, (2000, 3))
    moves = Moves(density, points[:300], rng)
    for _ in range(15):
        moves.tune(density, points)
        moves.sweep(density, points)
    np.testing.assert_allclose(np.cov(points.T), posterior.cov, rtol=0.12)


def test_independence_moves_correct_the_shares_of_modes(rng):
    density, _ = peaks([-8, 8], [0.1, 1], [0.2, 0.8], sd=1e3)
    points = rng.normal(-8, 0.1, (4000, 1))
    moves, particles = Moves(density, points, rng), Particles(points, log_joint(density, points))
    proposal = gaussian(-8, 0.1).joined(list(gaussian(8, 1).components), 0.5)
    for _ in range(10):
        moves.jump(density, particles, proposal)
    assert np.mean(points > 0) == pytest.approx(0.8, abs=0.03)


def test_a_count_moves_to_an_extra_zero_that_no_particle_holds(rng):
    def log_mass(k):
        return np.logaddexp(np.where(k == 0, np.log(0.25), -np.inf), normal(k, 300, 2))[:, 0]

    count = Block("k", slice(0, 1), (), discrete=True)
    density = Toy(lambda k: 0 * k, blocks=(count,), log_prior=log_mass)
    points = rng.normal(300, 2, (8000, 1))
    moves = Moves(density, points[:30], rng)  # so few that some particles hold other values
    for _ in range(30):
        moves.sweep(density, points)
    assert np.mean(points < 0.5) == pytest.approx(0.2, abs=0.015)
    assert points[points > 0.5].round().std() == pytest.approx(2, abs=0.05)


def test_non_centred_moves_leave_a_funnel_invariant_and_travel_it(rng):
    density = funnel()[0]
    prior = Toy(lambda x: 0 * x, density.dim, 1.0, density.structure.blocks, density.log_prior)
    points = density.draw_prior(8000, rng).points
    start, particles = points[:, 0].copy(), Particles(points, log_joint(prior, points))
    flows = find_flows(prior, np.zeros(density.dim), np.ones(density.dim))
    for flow in flows * 6:
        trial, log_jacobian = flow.propose(points, rng)
        particles.offer(trial, log_joint(prior, trial), log_jacobian, rng)
    assert (points[:, 0].mean(), points[:, 0].std()) == pytest.approx((0, 1.5), abs=0.06)
    assert np.corrcoef(start, points[:, 0])[0, 1] < 0.2


def test_one_step_reaches_far_down_a_neck(rng):
    """The body of this scale is 0.2 wide, and its tail is the prior's."""
    prior = Tempered(funnel()[0], beta=0.0)
    points = np.hstack([np.zeros((2000, 1)), rng.normal(size=(2000, 6))])
    particles = Particles(points, log_joint(prior, points))
    for flow in find_flows(prior, np.zeros(7), np.array([0.2, *np.ones(6)]))[:1]:
        trial, log_jacobian = flow.propose(points, rng)
        particles.offer(trial, log_joint(prior, trial), log_jacobian, rng)
    assert points[:, 0].min() < -1.5


def test_a_gaussian_has_no_funnel():
    assert not find_flows(regression()[0], np.zeros(3), np.ones(3))


@pytest.fixture(scope="module")
def tempered():
    return smc.temper(regression()[0], np.random.default_rng(0), Budget())


def test_tempering_is_right(tempered, rng):
    assert_near(smc.pooled([tempered], rng), regression()[1], largest_se=0.15)


def test_the_error_of_ten_islands_is_honest(tempered, rng):
    runs = (
        replace(
            tempered,
            log_evidences=rng.normal(0, 0.02, 10),
            variance=0.0,
            points=tempered.points[:800],
        )
        for _ in range(3000)
    )
    errors = [result.value / result.se for result in (smc.pooled([run], rng) for run in runs)]
    assert np.std(errors) == pytest.approx(1, abs=0.05)


def test_islands_that_disagree_or_stop_short_are_flagged(tempered, rng):
    spread = replace(tempered, log_evidences=np.arange(10.0))
    assert failed(smc.pooled([spread], rng)) == {"spread of tempering runs"}
    hurried = smc.temper(regression()[0], rng, Budget(deadline=0))
    assert "temperature reached" in failed(smc.pooled([hurried], rng))


def test_the_bridge_from_particles_is_right(tempered, rng):
    density, truth, _ = regression()
    _, proposal = chains.fit_to_pilots(density, tempered, (), rng, Budget())
    assert_near(chains.bridge_particles(density, tempered, proposal, rng, Budget()), truth)


@pytest.mark.parametrize(("target_se", "se", "goes_on"), [(0.01, 0.02, False), (0.05, 0.1, True)])
def test_the_bridge_settles_for_twice_its_target_only_if_that_is_small(
    tempered, rng, monkeypatch, target_se, se, goes_on
):
    density = regression()[0]
    _, proposal = chains.fit_to_pilots(density, tempered, (), rng, Budget())
    jumps, jump, solve = [], Moves.jump, chains.bridge.solve
    monkeypatch.setattr(Moves, "jump", lambda *x: jumps.append(jump(*x)))
    monkeypatch.setattr(chains.bridge, "solve", lambda *x: replace(solve(*x), se=se))
    monkeypatch.setattr(chains, "USUAL_SWEEPS", chains.MIN_SWEEPS)
    monkeypatch.setattr(chains, "MAX_SWEEPS", 2 * chains.MIN_SWEEPS)
    chains.bridge_particles(density, tempered, proposal, rng, Budget(target_se))
    assert (len(jumps) > chains.MIN_SWEEPS) == goes_on


def test_chains_that_had_no_time_to_move_are_flagged(tempered, rng):
    density = regression()[0]
    _, proposal = chains.fit_to_pilots(density, tempered, (), rng, Budget())
    result = chains.bridge_particles(density, tempered, proposal, rng, Budget(deadline=0))
    assert "sweeps of the chains" in failed(result)


def test_pilots_jump_to_a_mode_that_tempering_left_empty(tempered, rng):
    density, truth = peaks([-4, 4], [0.05, 0.5], [0.7, 0.3])
    points = rng.normal(-4, 0.05, (2048, 1))
    run = replace(tempered, points=points, moves=Moves(density, points[:768], rng))
    modes = problem_of(density).search.modes
    _, proposal = chains.fit_to_pilots(density, run, modes, rng, Budget())
    assert_near(chains.bridge_particles(density, run, proposal, rng, Budget()), truth)


def test_islands_stuck_in_different_modes_are_flagged(tempered, rng):
    density = Toy(lambda x: np.where(x[:, :1] > 0, normal(x, 50, 0.1), normal(x, -50, 1)), 3, 1e3)
    points = np.repeat([50.0, -50.0], [1408, 640])[:, None] + rng.normal(0, 0.1, (2048, 3))
    run = replace(tempered, points=points, moves=Moves(density, points[:768], rng))
    result = chains.bridge_particles(density, run, gaussian([50] * 3, 0.1), rng, Budget(deadline=0))
    assert "R-hat between runs" in failed(result)


@pytest.mark.parametrize(("early_mean", "passes"), [(0, True), (1, False)])
def test_chains_that_are_still_on_their_way_drift(early_mean, passes, rng):
    density, proposal = peaks([0], [1], [1], sd=1e3)[0], gaussian(1, 1.5)
    draws = rng.normal(np.repeat([early_mean, 0], 4000))[:, None]
    at_posterior = (log_joint(density, draws) - proposal.log_density(draws)).reshape(8, -1)
    at_proposal = bridge.proposal_ratios(density, proposal, 8000, rng)
    assert chains._drift(at_posterior, at_proposal).passed == passes


def bridged(draws, proposal, rng):
    density, truth = peaks([0], [1], [1], sd=1e3)
    at_posterior = log_joint(density, draws) - proposal.log_density(draws)
    at_proposal = bridge.proposal_ratios(density, proposal, 4000, rng)
    return bridge.solve(at_posterior, at_proposal, independent), truth


def test_the_bridge_has_an_honest_error(rng):
    runs = [bridged(rng.normal(size=(2000, 1)), gaussian(1, 1.5), rng) for _ in range(100)]
    errors = [(result.value - truth) / result.se for result, truth in runs]
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(1, abs=0.2)


def test_the_bridge_notices_no_overlap_and_the_wrong_draws(rng):
    apart, _ = bridged(rng.normal(size=(2000, 1)), gaussian(12, 1), rng)
    assert "draws in the overlap" in failed(apart)
    wrong, _ = bridged(rng.normal(-1.5, 1, (2000, 1)), gaussian(0.5, 1), rng)
    assert failed(wrong) == {"gap to importance sampling"}


def test_the_mass_that_only_the_chains_reach_widens_the_bridge_s_error():
    at_proposal, at_posterior = np.linspace(-1, 1, 100), np.array([0.0] * 90 + [5.0] * 10)
    assert bridge.unconfirmed_error(at_posterior, at_proposal) == pytest.approx(0.05)
    assert bridge.unconfirmed_error(at_posterior[:90], at_proposal) == 0


def test_chains_that_never_leave_a_poorly_covered_part_count_as_error(rng):
    ratios = rng.normal(size=(24, 1280))
    assert chains.stranded_share(ratios) < 0.002
    ratios[:, :128] += 6
    assert chains.stranded_share(ratios) == pytest.approx(0.1, abs=0.003)


def test_so_do_chains_that_enter_a_part_which_tempering_left_empty(rng):
    ratios = rng.normal(size=(16, 1280))
    for sweep in range(1, 16):
        ratios[sweep:, 16 * (sweep - 1) : 16 * sweep] += 6
    assert chains.stranded_share(ratios) == pytest.approx(8 * 16 / 1280, abs=0.02)


def test_chains_that_are_merely_slow_are_not_stranded(rng):
    ratios = rng.normal(size=1280) + rng.normal(0, 0.5, (12, 1280))
    assert (ratios > 0).all(axis=0).mean() > 0.15
    assert chains.stranded_share(ratios) < 0.03


def test_a_neck_that_few_draws_reach_gets_components_of_its_own(rng):
    """The fitted mixture then comes nearer to the density of the draws that it covered worst."""
    density = Tempered(funnel()[0], beta=0.0)
    points = density.draw_prior(4000, rng).points
    bulk = Mixture((fitting.whitening(points),), np.ones(1))
    neck = density.draw_prior(4000, rng).points
    neck = neck[neck[:, 0].argsort()[:200]]
    extended = fitting._with_outskirts(density, bulk, points)
    before, after = (log_joint(density, neck) - q.log_density(neck) for q in (bulk, extended))
    assert after.mean() < 2 < 5 < before.mean()
