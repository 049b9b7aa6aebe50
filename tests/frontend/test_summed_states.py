"""Discrete variables that are summed out by groups or along chains, against enumeration."""

import itertools
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import assert_right, build, log_quad, run
from pytensor.compile.ops import wrap_py
from scipy import special, stats

import marglik
from marglik import compat

RNG = np.random.default_rng(0)
Y = np.array([0.1, 1.9, 2.4, -0.3, 1.2, 0.4])
SUBJECT = np.array([2, 0, 0, 1, 2, 2])
SEEN = np.array([[0, 0, 0], [1, 0, 1], [0, 0, 0], [0, 1, 0]])
COUNTS = np.array([[2, 3, 1], [0, 0, 0], [5, 4, 4], [1, 0, 2]])


def occupancy():
    z = pm.Bernoulli("z", pm.Beta("psi", 1, 1), shape=4, initval=np.ones(4, int))
    pm.Deterministic("occupied", z.sum())
    pm.Bernoulli("y", z[:, None] * pm.Beta("p", 1, 1), observed=SEEN)


def two_levels():
    z = pm.Bernoulli("z", 0.6, shape=2, initval=np.ones(2, int))
    used = pm.Bernoulli("used", 0.7 * z[:, None], shape=(2, 2), initval=np.ones((2, 2), int))
    pm.Binomial("y", 3, used * pm.Beta("p", 1, 1), observed=[[0, 0], [2, 0]])


def by_subject():
    z = pm.Categorical("z", pm.Dirichlet("w", np.ones(3)), shape=4)  # the last has no rows
    mu = pm.Normal("mu", shape=3)
    pm.Normal("y", mu[z[SUBJECT]], observed=Y)
    pm.Poisson("k", pt.exp(mu[z[:2]]), observed=[1, 3])
    pm.Potential("extra", (mu[0] * z).sum())


def ragged_supports():
    z = pm.DiscreteUniform("z", [1, 0, 2], [2, 19, 3])
    pm.Normal("y", pm.Normal("b") * z[SUBJECT], observed=Y)


def out_of_range_in_one_group():
    z = pm.Binomial("z", 2, pm.Beta("q", 1, 1), shape=3)
    pm.Normal("y", 0, (z + np.array([0, 1, 1]))[SUBJECT] * 1.0, observed=Y)


def several_skills():
    z = pm.Bernoulli("z", 0.5, shape=(3, 3))
    pm.Normal("y", (pm.Normal("b") * z.prod(axis=1) + z[:, 0])[SUBJECT], observed=Y)


def switches():
    state = pm.Bernoulli("z", pm.Beta("p", 1, 3), shape=6).cumsum() % 2
    pm.Normal("y", pm.Normal("d") * state, observed=Y)


def three_phases():
    state = pm.Bernoulli("z", pm.Beta("p", 1, 3), shape=6).cumsum() % 3
    pm.Normal("y", pm.Normal("mu", shape=3)[state], observed=Y)


def running_total():
    pm.Normal("y", pm.Normal("d") * pm.Bernoulli("z", 0.3, shape=6).cumsum(), observed=Y)


def transitions():
    z = pm.Categorical("z", np.ones(3) / 3, shape=6)
    matrix = pm.Dirichlet("matrix", np.ones((3, 3)))
    pm.Potential("steps", pt.log(matrix[z[:-1], z[1:]]).sum())
    pm.Normal("y", pm.Normal("mu", shape=3)[z], observed=Y)


def survival():
    """Time runs down the first axis, and no animal returns from the dead."""
    z = pm.Bernoulli("z", 0.5, shape=(4, 2), initval=np.ones((4, 2), int))
    pm.Potential("steps", pm.logp(pm.Bernoulli.dist(z[:-1] * pm.Beta("phi", 1, 1)), z[1:]))
    pm.Bernoulli("y", z * pm.Beta("p", 1, 1), observed=SEEN[:, :2])


SUMMED = [
    occupancy,
    two_levels,
    by_subject,
    ragged_supports,
    out_of_range_in_one_group,
    several_skills,
    switches,
    three_phases,
    running_total,
    transitions,
    survival,
]
VALUES = {
    by_subject: 3,
    ragged_supports: 20,
    out_of_range_in_one_group: 3,
    transitions: 3,
}


def summed(model):
    return marglik.Target(model).with_states_summed()


def enumerated(model, target, point, n_values):
    """PyMC's own log density at a point, for every value of the discrete variables."""
    values = {v.name: x[0] for v, x in target.compiled.graph.values_at(point[None]).items()}
    shapes = {v.name: model.initial_point()[v.name].shape for v in model.discrete_value_vars}
    logp = model.compile_logp(mode="FAST_COMPILE")
    arrays = (
        [np.reshape(x, shape) for x in itertools.product(range(n_values), repeat=np.prod(shape))]
        for shape in shapes.values()
    )
    states = [dict(zip(shapes, x, strict=True)) for x in itertools.product(*arrays)]
    with np.errstate(all="ignore"):
        return states, np.array([logp(values | state) for state in states])


@pytest.mark.slow
@pytest.mark.parametrize("define", SUMMED)
def test_the_sum_its_gradient_and_its_draws_are_those_of_enumeration(define):
    model, rng = build(define), np.random.default_rng(1)
    target = summed(model)
    assert not target.discrete.any()
    point = rng.normal(0, 0.7, target.dim)
    states, logps = enumerated(model, target, point, VALUES.get(define, 2))
    prior, likelihood, gradient = target.gradients(point[None])
    assert prior + likelihood == pytest.approx(special.logsumexp(logps), abs=1e-8)
    assert target.fallback is None

    steps = 1e-6 * np.eye(target.dim)
    slopes = (sum(target.log_densities(point + steps)) - (prior + likelihood)) / 1e-6
    np.testing.assert_allclose(gradient[0], slopes, atol=1e-3)

    drawn = target.compiled.states.draw(np.tile(point, (4000, 1)), rng)
    for index in np.argsort(logps)[-3:]:
        same = [(drawn[name] == x).reshape(4000, -1) for name, x in states[index].items()]
        share = np.hstack(same).all(axis=1).mean()
        assert share == pytest.approx(special.softmax(logps)[index], abs=0.03)


TIED = {
    "a regression": lambda z: RNG.normal(size=(6, 8)) @ z,
    "a weighted total": lambda z: (z * np.arange(8)).sum() * np.ones(6),
    "all of them": lambda z: z[:6] + z.prod(),
    "any of them": lambda z: z[:6] + z.max(),
    "one far entry": lambda z: pt.inc_subtensor((1.0 * z[:6])[0], z[7] * (1 - z[3])),
    "a ring": lambda z: z[:6] * pt.roll(z[:6], 1),
}


@pytest.mark.parametrize("name", TIED)
def test_other_structures_are_sampled(name):
    model = build(lambda: pm.Normal("y", TIED[name](pm.Bernoulli("z", 0.5, shape=8)), observed=Y))
    assert summed(model).structure.summed_out == ()


def test_occupancy_has_its_evidence_its_states_and_its_rows():
    result, found = run(occupancy), SEEN.sum(axis=1)
    # The two sites without a sighting may each be occupied or not.
    terms = [
        np.log(special.comb(2, extra))
        + special.betaln(3 + extra, 3 - extra)
        + special.betaln(1 + found.sum(), 1 + 3 * (2 + extra) - found.sum())
        for extra in range(3)
    ]
    assert_right(result, special.logsumexp(terms))
    groups = compat.groups(result.idata)
    posterior = groups["posterior"]
    expected = 2 + special.softmax(terms) @ np.arange(3)
    assert posterior["occupied"].mean() == pytest.approx(expected, abs=0.06)
    chance = (posterior["z"] * posterior["p"]).to_numpy()[..., None]
    np.testing.assert_allclose(groups["log_likelihood"]["y"], stats.bernoulli.logpmf(SEEN, chance))


def test_cross_validation_scores_the_rows_of_a_group_one_by_one():
    def define():
        pm.Normal("y", 2 * pm.Bernoulli("z", 0.5, shape=3)[SUBJECT], 2, observed=Y)

    def evidence(rows):
        each = stats.norm.logpdf(Y, [[0], [2]], 2) * rows
        return sum(special.logsumexp(each[:, i == SUBJECT].sum(axis=1), b=0.5) for i in range(3))

    truth = sum(evidence(np.ones(6)) - evidence(1 - np.eye(6)[i]) for i in range(6))
    assert_right(run(define, "loo"), truth)


def test_a_transition_potential_in_the_prior_is_normalised():
    def define():
        z, stay = pm.Bernoulli("z", 0.5, shape=6), pm.Beta("stay", 2, 2)
        pm.Potential("steps", pt.log(pt.switch(pt.eq(z[1:], z[:-1]), stay, 1 - stay)))
        pm.Normal("y", 2 * z, observed=Y)

    paths = np.array(list(itertools.product([0, 1], repeat=6)))
    moves = abs(np.diff(paths)).sum(axis=1)
    prior = special.betaln(7 - moves, 2 + moves) - special.betaln(2, 2) - np.log(2)
    result = run(define, prior_potentials=["steps"])
    assert_right(result, special.logsumexp(prior + stats.norm.logpdf(Y, 2 * paths).sum(axis=1)))
    assert "'z' was summed out." in result.notes


def abundance(rate):
    n = pm.Poisson("n", rate, shape=4, initval=np.full(4, 10))
    pm.Binomial("y", n[:, None], pm.Beta("p", 1, 1), observed=COUNTS)


def abundance_evidence(rate):
    n = np.arange(600)[:, None]

    def log_likelihood(p):
        rows = stats.binom.logpmf(COUNTS, n[..., None], p).sum(axis=-1)
        return special.logsumexp(rows + stats.poisson.logpmf(n, rate), axis=0).sum()

    grid = np.linspace(0, min(1, 12 / rate), 401)[1:-1]
    return special.logsumexp(list(map(log_likelihood, grid))) + np.log(grid[0])


@pytest.mark.slow
@pytest.mark.parametrize("rate", [4, 100])
def test_a_count_is_summed_as_far_as_its_posterior_reaches(rate):
    result = run(lambda: abundance(rate))
    assert_right(result, abundance_evidence(rate))
    assert "'n' was summed out." in result.notes


def test_a_cutoff_inside_the_posterior_fails_a_check():
    target = summed(build(lambda: abundance(100)))  # it keeps the model alive
    (check,) = target.compiled.states.failures(np.full((100, 1), special.logit(0.03)))
    assert check.name == "draws near a count's cutoff"


def test_a_tie_that_shows_only_in_the_posterior_is_noticed():
    def define():
        z, level = pm.Bernoulli("z", 0.5, shape=3), pm.Normal("level", 0, 30)
        pm.Normal("reading", level, 0.1, observed=40.0)
        pm.Normal("y", pt.switch(level > 30, z.sum(), z[SUBJECT]), observed=Y)

    totals = stats.norm.logpdf(Y, np.arange(4)[:, None]).sum(axis=1)
    truth = special.logsumexp(totals, b=stats.binom.pmf(range(4), 3, 0.5))
    result = run(define)
    assert_right(result, truth + stats.norm.logpdf(40, 0, np.hypot(30, 0.1)))
    assert "'z' was summed out." not in result.notes


def test_a_prior_that_loses_mass_is_renormalised_as_when_it_is_sampled():
    def define():
        z = pm.Bernoulli("z", pm.Uniform("p", 0, 2, initval=0.5), shape=3)
        pm.Normal("y", z[SUBJECT], observed=Y)

    each = np.array([stats.norm.pdf(Y[i == SUBJECT], [[0], [1]]).prod(axis=1) for i in range(3)])
    assert_right(run(define), log_quad(lambda p: (each @ [1 - p, p]).prod(), 0, 1))


@pytest.mark.parametrize("index", [lambda x: x, lambda x: np.eye(3)[x]], ids=["index", "matrix"])
def test_new_data_give_new_groups(index):
    def define():
        z, data = pm.Bernoulli("z", 0.5, shape=3), pm.Data("subject", index(SUBJECT))
        pm.Normal("y", 2 * (z[data] if data.ndim == 1 else data @ z), observed=Y)

    model = build(define)
    for subject in (SUBJECT, np.arange(6) % 3):
        pm.set_data({"subject": index(subject)}, model=model)
        each = [stats.norm.logpdf(Y[subject == i], [[0], [2]]).sum(axis=1) for i in range(3)]
        result = run(model)
        assert result.value == pytest.approx(special.logsumexp(each, axis=1, b=0.5).sum())
        first = result.idata["posterior"]["z"][..., 0].mean()
        assert first == pytest.approx(special.softmax(each[0])[1], abs=0.04)


def test_missing_visits_do_not_keep_the_sites_from_being_summed_out():
    def define():
        z = pm.Bernoulli("z", 0.6, shape=4, initval=np.ones(4, int))
        pm.Bernoulli("y", z[:, None] * np.full(3, 0.3), observed=np.ma.array(SEEN, mask=gaps))

    gaps = np.eye(4, 3, dtype=bool)
    present = np.where(gaps, 1, stats.bernoulli.pmf(SEEN, 0.3)).prod(axis=1)
    truth = np.log(0.6 * present + 0.4 * ~SEEN.any(axis=1)).sum()
    assert run(define).value == pytest.approx(truth)


def test_a_chain_is_summed_where_jax_cannot_run_the_model():
    def model_with(shift):
        state = pm.Bernoulli("z", 0.3, shape=6).cumsum() % 2
        pm.Normal("y", shift(pm.Normal("d")) * state, observed=Y)

    black_box = wrap_py([pt.dscalar], [pt.dscalar])(lambda x: np.asarray(x + 1))
    slow, fast = (summed(build(partial(model_with, f))) for f in (black_box, lambda x: x + 1))
    points = np.array([[0.3], [-1.0]])
    np.testing.assert_allclose(slow.log_densities(points), fast.log_densities(points))
    assert slow.fallback


def test_rows_that_share_a_label_are_scored_together_with_a_note():
    def define():
        z = pm.Bernoulli("z", 0.5, shape=6)
        pm.Normal("a", z, observed=Y)
        pm.Normal("b", -z, observed=Y)

    assert "as one observation" in " ".join(run(define, "loo").notes)
