"""Finding sign and label symmetries, and folding a density by them."""

from itertools import permutations, product

import numpy as np
import pytest
from densities import Toy, assert_near, failed, normal, on_grid, problem_of
from hypothesis import given, settings
from hypothesis import strategies as st

from marglik import routes
from marglik.numerics.density import log_joint
from marglik.numerics.integral import Integral
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.structure import Block
from marglik.numerics.symmetry.folding import Folded
from marglik.numerics.symmetry.images import Images
from marglik.numerics.symmetry.labels import LabelFold, relabelled
from marglik.numerics.symmetry.search import find_flips, find_fold
from marglik.numerics.symmetry.signs import SignFold, flipped
from marglik.routes import folded

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def group_of(flips):
    """Every element that some flips generate."""
    return {tuple(np.dot(bits, flips) % 2) for bits in product([0, 1], repeat=len(flips))}


@settings(max_examples=15, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 5), st.booleans())
def test_the_flips_of_a_factor_model_are_found_in_any_order(seed, n_factors, correlated):
    """Each factor has three loadings, each pair has a correlation, and two means cannot flip."""
    rng, pairs = np.random.default_rng(seed), np.triu_indices(n_factors, 1)
    n_loadings, dim = 3 * n_factors, 3 * n_factors + len(pairs[0]) + 2
    order, weights = rng.permutation(dim), rng.uniform(1, 2, 3)

    def rows(x):
        x = x[:, order]
        sums = x[:, :n_loadings].reshape(len(x), -1, 3) @ weights
        links = x[:, n_loadings:-2] * (sums[:, pairs[0]] * sums[:, pairs[1]] if correlated else 1)
        return np.hstack([sums**2, links, x[:, -2:]])

    truth = np.zeros((n_factors, dim), dtype=int)
    for k in range(n_factors):
        its_correlations = correlated & ((pairs[0] == k) | (pairs[1] == k))
        truth[k, order[:-2]] = np.r_[np.arange(n_loadings) // 3 == k, its_correlations]
    probes = rng.uniform(0.5, 2, (3, dim))
    assert group_of(find_flips(Toy(rows, dim), probes).astype(int)) == group_of(truth)


CENTRES = np.array([-4.0, 0.5, 3.0])
SHARES = Block("shares", slice(0, 2), (2,), transformed=True, positive=True)
MEANS = Block("means", slice(2, 5), (3,))


def mixture():
    """Three components with shares in PyMC's simplex coordinates, and a point at a mode."""

    def logs(x):
        return np.c_[x[:, :2], -x[:, :2].sum(axis=1)]

    def rows(x):
        each = logs(x)[:, None] + normal(CENTRES[:, None], x[:, None, 2:], 0.1)
        return np.logaddexp.reduce(each, axis=2) * [1, 2, 3]

    def log_prior(x):
        return normal(logs(x)).sum(axis=1) + normal(x[:, 2:], 0, 5).sum(axis=1)

    density = Toy(rows, 5, blocks=(SHARES, MEANS), log_prior=log_prior)
    return density, Affine.diagonal(np.r_[0.1, 0.2, CENTRES], np.full(5, 0.1))


def label_case():
    density, mode = mixture()
    fold = find_fold(density, mode, np.random.default_rng(0))
    assert isinstance(fold, LabelFold)
    orders = np.array(list(permutations(range(3))))
    return density, fold, lambda x: relabelled(np.tile(x, (6, 1)), fold.axes, orders)


def sign_case():
    density = Toy(lambda x: np.c_[normal(x[:, 0] * x[:, 1], 4), normal(x[:, 2] ** 2, 4)], 3)
    mode = Affine.diagonal(np.full(3, 2.0), np.full(3, 0.3))
    fold = find_fold(density, mode, np.random.default_rng(0))
    assert isinstance(fold, SignFold)
    return density, fold, lambda x: flipped(x, np.array(list(group_of(fold.flips))) == 1)


@pytest.mark.parametrize("case", [label_case, sign_case])
def test_the_weights_of_a_points_images_add_up_to_one(case):
    density, fold, images_of = case()
    rng = np.random.default_rng(1)
    point = 0.05 * rng.standard_normal(density.dim)
    images = images_of(point)
    chances = np.exp(fold.log_weight(images))
    assert len(images) == fold.size
    assert chances.sum() == pytest.approx(1)
    assert log_joint(density, images) == pytest.approx(log_joint(density, point[None])[0])

    def shares(points):
        return [np.isclose(points, image).all(axis=1).mean() for image in images]

    copies = np.tile(point, (20_000, 1))
    assert shares(fold.folded(copies, rng)) == pytest.approx(chances, abs=0.015)
    assert shares(fold.unfolded(copies, rng)) == pytest.approx(
        [1 / fold.size] * fold.size, abs=0.015
    )


@pytest.mark.parametrize("case", [label_case, sign_case])
def test_a_folded_density_has_its_gradient(case):
    density, fold, _ = case()
    density, point = Folded(density, fold), np.linspace(-0.2, 0.3, density.dim)[None]
    steps = 1e-5 * np.eye(density.dim)
    slopes = (log_joint(density, point + steps) - log_joint(density, point - steps)) / 2e-5
    assert density.gradients(point)[2][0] == pytest.approx(slopes, rel=1e-4)


def test_components_that_overlap_are_not_folded():
    density, mode = mixture()
    assert find_fold(density, mode.stretched(20.0), np.random.default_rng(0)) is None


def test_thirty_two_mirror_images_are_all_counted_and_drawn():
    density = Toy(lambda x: normal(x**2, 4, 0.5), dim=5, sd=2.0)
    result = routes.solve(problem_of(density))
    assert result.route == "folded"
    assert_near(result, 5 * on_grid(lambda x: normal(x, 0, 2) + normal(x**2, 4, 0.5)))
    assert len({tuple(signs) for signs in result.draws > 0}) == 32


def test_a_symmetry_that_fails_within_the_posterior_is_flagged(monkeypatch):
    density = Toy(lambda x: normal(x**2, 4, 0.5) + 0.1 * x, sd=2.0)
    wrong = SignFold(np.array([[True]]), np.array([[20.0]]))
    monkeypatch.setattr(
        folded, "find_fold", lambda density, *_: wrong if isinstance(density, Toy) else None
    )
    assert failed(folded.integrate(problem_of(density))) == {"draws that break the symmetry"}


def test_images_that_the_prior_makes_very_unlike_are_flagged():
    """Within the mode at 2, the prior's ratio between the two images changes by many nats."""
    density = Toy(lambda x: normal(x**2, 4, 0.5) + (x < 0) * 40 * (x + 2), sd=2.0)
    fold, rng = SignFold(np.array([[True]]), np.array([[20.0]])), np.random.default_rng(0)
    one = Integral(0.0, 0.01, rng.normal(2, 0.125, (2000, 1)), 2000)
    found = Images.of(density, fold, np.array([2.0])).counted(density, one, rng)
    assert failed(found) == {"effective share of the images"}
