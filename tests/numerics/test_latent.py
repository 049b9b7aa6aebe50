"""Integrating out latent variables, on terms written in NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from densities import Toy, assert_near, failed, normal
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special

from marglik.numerics.budget import Budget
from marglik.numerics.density import PriorDraws
from marglik.numerics.latent import cholesky, collapsed, inner
from marglik.numerics.latent.annealing import Annealing
from marglik.numerics.latent.collapsed import Collapsed, Differentiable
from marglik.numerics.latent.layout import find_layout
from marglik.numerics.latent.outline import outline
from marglik.numerics.latent.quadrature import Quadrature
from marglik.numerics.latent.sparsity import incidence
from marglik.numerics.monte_carlo import log_mean
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.problem import Problem
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.sampling import reduced
from marglik.numerics.structure import Block
from marglik.routes import collapsed as collapsed_route

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

N, H = 24, 1e-3
COUNTS, GRID = np.arange(N) % 4, np.linspace(-30, 30, 6001)


class Hierarchy(Toy):
    """A standard normal θ, and latents u whose own terms are ``own(θ, u)``, entry by entry."""

    batch, restrictions = 8, ()

    def __init__(self, own):
        blocks = Block("theta", slice(0, 1), ()), Block("u", slice(1, N + 1), (N,))
        super().__init__(lambda x: x[:, :0], N + 1, blocks=blocks)
        self.own, self.in_prior = own, np.arange(N + 1) == N

    def split(self, latent):
        return self

    def draw_prior(self, n, rng, held=()):
        return PriorDraws(rng.standard_normal((n, N + 1)), np.zeros(n, dtype=bool))

    def values(self, theta, latents):
        return np.c_[self.own(theta[0], latents), np.full(len(latents), normal(theta[0]))]

    def derivatives(self, theta, u, a, b):
        v = self.values(theta, u + H * np.array([0 * a, a, -a, a + b, a - b, b - a, -a - b]))
        return v[0], (v[1] - v[2]) / (2 * H), (v[3] - v[4] - v[5] + v[6]) / (4 * H**2)

    def compile_ahead(self, theta, u, with_gradients):
        """NumPy has nothing to compile."""

    def passes(self, a, b):
        def each(theta, u):
            found = (self.derivatives(theta, u, *pair) for pair in zip(a, b, strict=True))
            values, slopes, curvatures = map(np.array, zip(*found, strict=True))
            return values[0], slopes, curvatures

        return each

    def gradients(self, theta, latents, weights=None):
        return (self.own(theta[0], latents + H) - self.own(theta[0], latents - H)) / (2 * H)

    def global_gradient(self, theta, latents, weights):
        change = self.values(theta + H, latents) - self.values(theta - H, latents)
        return np.sum(weights * change) / (2 * H)

    def to_point(self, theta, u):
        return np.r_[theta, u]

    def exact(self, theta):
        """The log joint with the latents summed over a grid."""
        logs = self.own(theta, GRID[:, None] + np.zeros(N))
        return np.sum(special.logsumexp(logs, axis=0) + np.log(GRID[1] - GRID[0])) + normal(theta)


def poisson(theta, u):
    return normal(u, theta) + COUNTS * u - np.exp(u)


def with_far_mode(theta, u):
    return np.logaddexp(
        normal(u, theta, 0.5), np.where(np.arange(N) == 0, normal(u, 12, 0.5), -np.inf)
    )


def at_zero(own):
    rng = np.random.default_rng(0)
    layout = find_layout(Hierarchy(own), rng)
    return layout, Collapsed(layout, rng).conditional(np.zeros(1)), rng


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.integers(5, 300))
def test_the_incidence_of_any_sparse_matrix_is_found(seed, size):
    rng = np.random.default_rng(seed)
    matrix = sparse.random_array((60, size), density=2 / size, rng=rng).toarray()
    found = incidence(lambda direction: matrix @ direction, size, rng)
    assert (found.matrix.toarray() == (matrix != 0)).all()
    assert all(len(set(found.colours[row != 0])) == (row != 0).sum() for row in matrix)


def test_a_few_wide_terms_are_set_aside_and_many_are_dense():
    rng, matrix = np.random.default_rng(0), np.vstack([np.eye(40), np.ones(40)])
    assert list(incidence(lambda x: matrix @ x, 40, rng).wide) == [40]
    assert incidence(np.cumsum, 40, rng) is None


@pytest.mark.parametrize("width", [0, 2])
@pytest.mark.parametrize("n_border", [0, 3])
@pytest.mark.parametrize("update", [False, True])
def test_a_factor_is_a_root_of_its_matrix(width, n_border, update):
    rng, index = np.random.default_rng(0), np.arange(40)
    pattern = (np.abs(index[:, None] - index) <= width) | (
        index[:, None] % 37 + index % 5 < n_border
    )
    matrix = np.tril(pattern | pattern.T, -1) * rng.normal(size=(40, 40))
    order = rng.permutation(40)
    matrix = (matrix + matrix.T + 12 * np.eye(40))[np.ix_(order, order)]
    rows, columns = np.nonzero(np.tril(matrix))
    factor = cholesky.Ordering.of(rows, columns, [order % 37 < n_border]).factor(
        matrix[rows, columns]
    )
    if update:
        directions, weights = rng.normal(size=(2, 40)), np.array([3.0, -0.05])
        factor, matrix = (
            cholesky.updated(factor, directions, weights),
            matrix + directions.T * weights @ directions,
        )
    assert 2 * factor.log_det == pytest.approx(np.linalg.slogdet(matrix)[1])
    assert factor.spread(factor.whiten(matrix)) == pytest.approx(np.eye(40))
    assert factor.spread(np.eye(40)) == pytest.approx(factor.whiten(np.eye(40)).T)


@pytest.mark.parametrize("sizes", [(3, 3, 3, 3), (3, 2, 3, 1, 3)])
def test_groups_with_a_border_have_a_root_whether_or_not_they_are_of_one_size(sizes):
    labels = np.append(np.repeat(np.arange(len(sizes)), sizes), [-1, -1])
    pattern = (labels[:, None] == labels) | (labels[:, None] < 0)
    lower = np.tril(pattern, -1) * np.random.default_rng(0).normal(size=pattern.shape)
    matrix = lower + lower.T + 9 * np.eye(len(labels))
    rows, columns = np.nonzero(np.tril(matrix))
    factor = cholesky.Ordering.of(rows, columns, [labels < 0]).factor(matrix[rows, columns])
    assert 2 * factor.log_det == pytest.approx(np.linalg.slogdet(matrix)[1])
    assert factor.spread(factor.whiten(matrix)) == pytest.approx(np.eye(len(labels)))


@pytest.mark.parametrize("rule", ["three nodes", "importance", "annealing"])
def test_even_a_rough_inner_rule_has_no_bias_where_laplace_has(rule):
    layout, at, rng = at_zero(poisson)
    rule = {
        "three nodes": Quadrature(layout, layout.groups, 3),
        "importance": Annealing(layout).centred(at, rng),
        "annealing": Annealing(layout, 4),
    }[rule]
    value, se = log_mean(np.array([rule(at, rng)[0] for _ in range(1000)]))
    truth = layout.density.exact(0.0)
    assert value == pytest.approx(truth, abs=4 * se)
    assert abs(at.log_mass - truth) > 4 * se


def test_fishers_identity_gives_the_gradient_of_the_integral():
    layout, _, rng = at_zero(poisson)
    density, exact = (
        Differentiable(Quadrature(layout, layout.groups, 16), rng, Budget()),
        layout.density.exact,
    )
    slope = (exact(0.501) - exact(0.499)) / 0.002
    assert density.gradients(np.array([[0.5]]))[2][0, 0] == pytest.approx(slope, abs=0.01)
    assert density.gradients(np.array([[0.5]]), 0.0)[2][0, 0] == pytest.approx(
        slope + 0.5, abs=0.01
    )


def test_a_groups_far_mode_gets_nodes_and_fails_a_rule_that_misses_it():
    layout, at, rng = at_zero(with_far_mode)
    rule = inner.choose(layout, at, rng, Budget())
    value, se = log_mean(np.array([rule(at, rng)[0] for _ in range(100)]))
    assert value == pytest.approx(layout.density.exact(0.0), abs=4 * se + 1e-3)
    short = inner.checks_at_draws(replace(rule, n_nodes=6), [at], 0.01, rng)
    assert "mass beyond the nodes" in {check.name for check in short if not check.passed}


def test_annealing_is_flagged_where_the_latents_have_other_modes():
    layout, at, rng = at_zero(
        lambda theta, u: np.logaddexp(normal(u, -2, 0.3), normal(u, 1 + theta, 0.3))
    )
    found = inner.checks_at_mode(Annealing(replace(layout, quadratic=False)), at, rng)
    assert "other modes of the latents" in {check.name for check in found if not check.passed}


def test_latents_that_are_taken_for_gaussian_and_are_not_are_flagged():
    layout, at, rng = at_zero(poisson)
    (check,) = inner.checks_at_draws(Annealing(replace(layout, quadratic=True)), [at], 0.01, rng)
    assert not check.passed


def test_the_search_finds_a_mirror_image_that_no_start_reaches():
    density = Toy(lambda x: normal(x**2, 9, 0.1), draw=lambda n, rng: rng.uniform(1, 5, (n, 1)))
    found = outline(density, np.random.default_rng(0), Budget())
    assert [round(mode.center[0]) for mode in found.modes] == [3]
    assert found.fold.size == 2


def test_images_that_the_prior_tells_apart_are_each_a_mode():
    def draw(n, rng):
        return rng.uniform(1, 5, (n, 3))

    def log_prior(x):
        return normal(x, 0.2, 3).sum(axis=1)

    density = Toy(lambda x: normal(x**2, 9, 0.1), 3, log_prior=log_prior, draw=draw)
    found = outline(density, np.random.default_rng(0), Budget())
    assert len({tuple(mode.center.round()) for mode in found.modes}) == len(found.modes) == 8
    assert not failed(found)


def test_mass_on_the_plateau_of_a_vague_scale_is_flagged():
    blocks = (Block("scale", slice(0, 1), (), transformed=True, positive=True),)
    density = Toy(lambda x: 5 * np.exp(-(x**2) / 0.1), sd=300.0, blocks=blocks)
    assert failed(outline(density, np.random.default_rng(0), Budget())) == {
        "mass on a scale's plateau"
    }


def test_the_route_meets_a_grid_and_flags_nan_beside_the_posterior():
    def solved(own):
        return collapsed_route.integrate(
            Problem(Hierarchy(own), np.random.default_rng(0), Budget(0.05))
        )

    thetas = np.linspace(-1.5, 1.5, 31)
    truth = special.logsumexp([Hierarchy(poisson).exact(theta) for theta in thetas]) + np.log(0.1)
    assert_near(solved(poisson), truth)
    broken = solved(lambda theta, u: poisson(theta, u) + 0 * np.log(theta + 0.3))
    assert "inner integrals that failed" in failed(broken)


@pytest.mark.parametrize("gap", [2.0, 8.0, 30.0])
def test_a_mode_between_precise_readings_that_disagree_is_flagged_however_far(gap):
    def own(theta, u):
        second = np.where(np.arange(N) == 5, gap, 0)
        return normal(u, theta, 50) - 2.5 * sum(
            np.log1p(((u - y) / 0.04) ** 2) for y in (0, second)
        )

    layout, at, rng = at_zero(own)
    found = inner.checks_at_mode(inner.choose(layout, at, rng, Budget()), at, rng)
    assert "other modes of the latents" in {check.name for check in found if not check.passed}


def with_quadrature(affine):
    layout, at, rng = at_zero(poisson)
    rule = Quadrature(layout, layout.groups, 16)
    return Collapsed(layout, rng).with_rule(rule, at, affine)


def test_a_proposal_that_is_several_sds_off_is_moved_to_the_mode():
    thetas = np.linspace(-1, 1, 41)
    top = thetas[np.argmax([Hierarchy(poisson).exact(theta) for theta in thetas])]
    off = Affine(np.array([top + 1.2]), np.array([[0.27]]))
    found = reduced._recentred(with_quadrature(off), Mode(off, 0.0, regular=True))
    assert found.affine.center[0] == pytest.approx(top, abs=0.27)


def test_threads_give_the_integral_and_their_number_changes_nothing(monkeypatch):
    monkeypatch.setattr(collapsed, "THREADED", 0)
    thetas, found = np.linspace(-0.5, 0.5, 11)[:, None], []
    for cores in (1, 4):
        monkeypatch.setattr("os.cpu_count", lambda cores=cores: cores)
        density = with_quadrature(Affine(np.zeros(1), np.array([[0.27]])))
        found.append(np.add(*density.log_densities(thetas)))
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(
        found[0], [Hierarchy(poisson).exact(x) for (x,) in thetas], atol=0.02
    )
