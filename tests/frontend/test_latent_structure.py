"""The ways that people write latent variables: each is recognised, and integrated exactly."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.graph.traversal import ancestors
from scipy import linalg, stats

import marglik
from marglik.numerics.budget import Budget
from marglik.numerics.latent import inner
from marglik.numerics.latent.collapsed import Collapsed
from marglik.numerics.latent.curvature import Dense
from marglik.numerics.latent.layout import find_layout
from marglik.numerics.latent.quadrature import Quadrature

N, SD, NOISE, RHO = 30, 0.6, 0.8, 0.7
RNG = np.random.default_rng(0)
GROUP, ITEM = RNG.permutation(np.r_[:N, RNG.integers(N, size=60)]), RNG.integers(5, size=90)
X, Y = RNG.normal(size=(2, 90))
ONE_HOT, TIME = np.eye(N)[GROUP], np.arange(N)
PATH = (np.abs(TIME[:, None] - TIME) == 1).astype(int)
WALK = SD**2 * (np.minimum.outer(TIME, TIME) + 1)
FILTER = np.tril(RHO ** np.abs(TIME[:, None] - TIME))
SHARED = SD**2 * ONE_HOT @ ONE_HOT.T
CHOL = np.array([[1, 0], [0.5, 0.8]])
SLOPES = np.c_[np.ones(90), X] @ CHOL


def at_rows(covariance):
    return covariance[np.ix_(GROUP, GROUP)]


def autoregression(sd):
    z = sd * pm.Normal("z", shape=N)
    return pytensor.scan(lambda e, x: RHO * x + e, z, pt.zeros(()), return_updates=False)[GROUP]


def slopes(effects):
    return effects[GROUP, 0] + effects[GROUP, 1] * X


def walk(sd):
    return pm.GaussianRandomWalk("u", sigma=sd, init_dist=pm.Normal.dist(0, sd), shape=N)[GROUP]


# The mean of the rows, its covariance, and the most coordinates that hang together.
FORMS = {
    "centred": (lambda sd: pm.Normal("u", 0, sd, shape=N)[GROUP], SHARED, 1),
    "non-centred": (lambda sd: sd * pm.Normal("u", shape=N)[GROUP], SHARED, 1),
    "one-hot": (lambda sd: ONE_HOT @ pm.Normal("u", 0, sd, shape=N), SHARED, 1),
    "correlated": (
        lambda sd: slopes(pm.MvNormal("u", np.zeros(2), chol=sd * CHOL, shape=(N, 2))),
        SHARED * (SLOPES @ SLOPES.T),
        2,
    ),
    "transposed": (
        lambda sd: slopes((sd * CHOL @ pm.Normal("u", shape=(2, N))).T),
        SHARED * (SLOPES @ SLOPES.T),
        2,
    ),
    "crossed": (
        lambda sd: pm.Normal("u", 0, sd, shape=N)[GROUP] + pm.Normal("v", shape=5)[ITEM],
        SHARED + (ITEM[:, None] == ITEM),
        N + 5,
    ),
    "random walk": (walk, at_rows(WALK), N),
    "cumsum": (lambda sd: pt.cumsum(sd * pm.Normal("u", shape=N))[GROUP], at_rows(WALK), N),
    "cumsum from 0": (
        lambda sd: pt.concatenate([[0], sd * pm.Normal("u", shape=N - 1)]).cumsum()[GROUP],
        at_rows(WALK - SD**2),
        N - 1,
    ),
    "AR": (
        lambda sd: pm.AR("u", [RHO], sd, init_dist=pm.Normal.dist(0, sd), shape=N)[GROUP],
        at_rows(SD**2 * FILTER @ FILTER.T),
        N,
    ),
    "scan": (autoregression, at_rows(SD**2 * FILTER @ FILTER.T), N),
}


def gaussian(mean):
    with pm.Model() as model:
        pm.Normal("y", mean(pm.HalfNormal("sd")), NOISE, observed=Y)
    return model


def collapsed(target):
    """The layout, the rule, and the log likelihood of sd = `SD` with the rest integrated out."""
    rng, theta = np.random.default_rng(0), np.log([SD])
    with np.errstate(all="ignore"):
        layout = find_layout(target.density, rng)
        density = Collapsed(layout, rng)
        rule = inner.choose(layout, at := density.conditional(theta), rng, Budget())
        rule = rule.finest if isinstance(rule, Quadrature) else rule
        return layout, rule, density.with_rule(rule, at, None).log_densities(theta[None])[1][0]


def exact(covariance):
    return stats.multivariate_normal(cov=covariance + NOISE**2 * np.eye(90)).logpdf(Y)


@pytest.mark.parametrize("form", FORMS)
def test_a_gaussian_block_is_found_sparse_and_integrated_exactly(form):
    mean, covariance, largest = FORMS[form]
    layout, _, value = collapsed(target := marglik.Target(gaussian(mean)))
    assert layout.quadratic
    assert not isinstance(layout.expand, Dense)
    assert layout.components.largest == largest
    assert value == pytest.approx(exact(covariance), abs=1e-7)
    # The points that are handed on are the model's own, whatever was integrated.
    theta, u = np.log([SD]), np.linspace(-1, 1, layout.is_latent.sum())
    terms = layout.terms.values(theta, u[None])[0]
    likelihood = target.log_densities(layout.terms.to_point(theta, u)[None])[1][0]
    assert terms[:90].sum() == pytest.approx(likelihood)


def test_an_icar_field_is_a_band_with_its_sum_to_zero_as_an_update():
    layout, _, value = collapsed(
        marglik.Target(gaussian(lambda sd: sd * pm.ICAR("u", W=PATH)[GROUP]))
    )
    precision = np.diag(PATH.sum(axis=0)) - PATH + 1 / (0.001 * N) ** 2
    log_mass = (
        (N - 1) / 2 * np.log(2 * np.pi) - np.linalg.slogdet(precision)[1] / 2 - np.log(0.001 * N)
    )
    assert not isinstance(layout.expand, Dense)
    assert value - log_mass == pytest.approx(
        exact(at_rows(SD**2 * linalg.inv(precision))), abs=1e-6
    )


def test_a_dense_field_is_integrated_exactly():
    kernel = np.exp(-((TIME[:, None] - TIME) ** 2) / 20) + 0.1 * np.eye(N)
    model = gaussian(lambda sd: pm.MvNormal("u", np.zeros(N), sd**2 * kernel)[GROUP])
    layout, _, value = collapsed(marglik.Target(model))
    assert isinstance(layout.expand, Dense)
    assert value == pytest.approx(exact(at_rows(SD**2 * kernel)), abs=1e-7)


def test_masked_rows_and_the_priors_mass_reach_the_terms():
    kept = np.arange(90) % 3 > 0
    target = marglik.Target(gaussian(FORMS["centred"][0])).with_rows(kept)
    covariance = (SHARED + NOISE**2 * np.eye(90))[np.ix_(kept, kept)]
    assert collapsed(target)[2] == pytest.approx(
        stats.multivariate_normal(cov=covariance).logpdf(Y[kept])
    )
    theta, rng = np.log([[SD]]), np.random.default_rng(0)
    plain, divided = (
        Collapsed(find_layout(t.density, rng), rng).log_densities(theta)[0]
        for t in (target, target.normalised(2.0))
    )
    assert plain - divided == pytest.approx(2.0)


COUNTS = RNG.poisson(np.exp(RNG.normal(0, SD, N)[GROUP]))


def counts(centred, coupling=None):
    with pm.Model() as model:
        sd, group = pm.HalfNormal("sd"), pm.Data("group", GROUP)
        u = pm.Normal("u", 0, sd, shape=N) if centred else sd * pm.Normal("u", shape=N)
        pm.Poisson("y", pt.exp(u[group]), observed=pm.Data("counts", COUNTS))
        if coupling:
            pm.Potential("coupling", coupling(u))
    return model


def by_grid():
    grid = np.linspace(-6, 6, 2001)
    logs = ONE_HOT.T @ stats.poisson.logpmf(COUNTS[:, None], np.exp(grid))
    return np.log(np.exp(logs) @ stats.norm.pdf(grid, 0, SD) * (grid[1] - grid[0])).sum()


MODELS = {centred: counts(centred) for centred in (True, False)}


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.booleans(), st.permutations(range(90)), st.permutations(range(N)))
def test_centring_row_order_and_labels_leave_the_integral_unchanged(centred, order, labels):
    pm.set_data({"group": np.array(labels)[GROUP][order], "counts": COUNTS[order]}, MODELS[centred])
    _, rule, value = collapsed(marglik.Target(MODELS[centred]))
    assert isinstance(rule, Quadrature)
    assert value == pytest.approx(by_grid(), abs=1e-6)


def test_a_term_that_joins_two_groups_makes_them_one():
    layout, _, _ = collapsed(marglik.Target(counts(True, lambda u: -((u[3] - u[17]) ** 2))))
    parts = layout.groups.of_coordinate
    assert parts[3] == parts[17]
    assert layout.groups.n_parts == N - 1


def test_a_coupling_with_no_slope_near_the_start_is_seen_at_the_nodes():
    model = counts(True, lambda u: -(pt.maximum(pt.abs(u[3] - u[17]) - 1, 0) ** 2))
    layout, rule, _ = collapsed(marglik.Target(model))
    assert layout.groups.n_parts == N
    assert not isinstance(rule, Quadrature)


@pytest.mark.parametrize(
    "field",
    [
        lambda: pm.ICAR("u", W=PATH),
        lambda: pm.CAR("u", np.zeros(N), PATH, 0.5, 1.0),
        lambda: pm.MvNormal("u", np.zeros(N), np.eye(N) + PATH / 3),
    ],
)
def test_what_follows_from_a_large_matrix_is_computed_once(field, monkeypatch):
    def built():
        with pm.Model() as model:
            pm.Normal("y", field(), observed=np.ones(N))
        target = marglik.Target(model)
        steps = len(list(ancestors(target.compiled.graph.terms.values())))
        return steps, target.log_densities(np.linspace(-1, 1, N)[None])

    n_plain, plain = built()
    monkeypatch.setattr("marglik.frontend.graph.folding.LARGE_SIDE", N)
    n_folded, found = built()
    assert n_folded < n_plain
    np.testing.assert_allclose(found, plain)
