"""Choosing a model's latent variables, and reading how they meet one another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from marglik.compat import Array
from marglik.numerics.density import Density
from marglik.numerics.latent.curvature import Dense, Sparse
from marglik.numerics.latent.sparsity import Incidence, incidence
from marglik.numerics.structure import Block, Structure
from marglik.numerics.terms import Terms

SMALLEST_VARIABLE = 8  # entries; a smaller one costs less as a global parameter
FEWEST_LATENT = 20  # with fewer, sampling all parameters together does as well
MAX_GLOBAL = 80  # their Hessian takes the square of this many inner integrals
MAX_GROUP = 3  # coordinates; a product rule's nodes grow as this power
MAX_DENSE = 3000  # coordinates, whose Hessian then takes seconds
MAX_FLOPS, MAX_PASSES = 2e10, 300  # of one sparse factorisation, which then takes about a second
FAR = 30.0  # a move of the latents over which only a quadratic keeps its second derivatives


@dataclass(frozen=True, eq=False)
class Layout:
    """A density, split into global parameters and the `latent` variables.

    Attributes
    ----------
    component, term_component
        The connected component of each latent coordinate, and of each term. Terms with no latent
        variable have the last number, to themselves.
    quadratic
        Whether the latents look Gaussian given the global parameters.
    """

    density: Density
    latent: tuple[Block, ...]
    terms: Terms
    expand: Sparse | Dense
    component: Array
    term_component: Array
    quadratic: bool

    @cached_property
    def is_latent(self) -> Array:
        """A mask of the density's coordinates."""
        return self.density.structure.mask(lambda block: block in self.latent)

    @cached_property
    def group_size(self) -> int:
        """The most coordinates in one component."""
        return int(np.bincount(self.component).max())

    @property
    def has_groups(self) -> bool:
        """Whether every component is small enough for quadrature."""
        return self.group_size <= MAX_GROUP

    @cached_property
    def in_prior(self) -> Array:
        """The terms that make up the prior of the global parameters."""
        alone = np.flatnonzero(self.term_component > self.component.max())
        return alone[alone >= self.terms.n_likelihood]

    def totals(self, values: Array) -> Array:
        """Sums of terms shaped (..., term), by component."""
        return (self._members @ values.T).T

    @cached_property
    def _members(self) -> sparse.csr_array:
        n = len(self.term_component)
        where = self.term_component, np.arange(n)
        return sparse.csr_array((np.ones(n), where), (self.component.max() + 2, n))


def candidates(structure: Structure) -> tuple[Block, ...]:
    """The variables that may be latent; none if the others would be too many, or discrete."""
    large = tuple(block for block in structure.blocks if block.size >= SMALLEST_VARIABLE)
    return large if _will_do(structure, large) and not structure.discrete.any() else ()


@np.errstate(all="ignore")
def find_layout(density: Density, rng: np.random.Generator) -> Layout | None:
    """Sparse if it can be, with variables that all terms share, such as slopes, as global.

    Unless the latents are Gaussian, smaller variables are made global too where that leaves
    independent groups, as the items of a test do with the persons.
    """
    structure, large = density.structure, candidates(density.structure)
    if not large or (terms := density.split(large)) is None:
        return None
    is_latent = structure.mask(lambda block: block in large)
    point = _generic_point(density, terms, is_latent, rng)
    theta, u, spans = point[~is_latent], point[is_latent], _spans(large)

    def along(span: slice, direction: Array) -> Array:
        seed = np.zeros(len(u))
        seed[span] = direction
        return seed

    def slopes(span: slice, direction: Array) -> Array:
        return terms.derivatives(theta, u, *[along(span, direction)] * 2)[1]

    found = {
        block: pattern
        for block, span in zip(large, spans, strict=True)
        if (pattern := incidence(partial(slopes, span), block.size, rng))
    }
    seed = along(slice(None), 0.0)
    for block, span in zip(large, spans, strict=True):
        seed[span] = rng.standard_normal(block.size) * (block in found or not found)
    near, far = (terms.derivatives(theta, x, seed, seed)[2] for x in (u, u + FAR * seed))
    quadratic = bool(np.allclose(near, far, rtol=1e-6, atol=1e-9 * np.abs(near).mean()))

    by_size = sorted(found, key=lambda block: -block.size)
    choices = [{b: found[b] for b in found if b in by_size[:n]} for n in range(len(found), 0, -1)]
    choices = [choice for choice in choices if _will_do(structure, choice)]
    grouped = [c for c in choices if np.bincount(_components(c)[0]).max() <= MAX_GROUP]
    for choice in ([] if quadratic else grouped[:1]) + choices[:1]:
        if layout := _sparse(density, choice, point, quadratic, rng):
            return layout
    if len(u) > MAX_DENSE:
        return None
    # Every term is taken to have a latent variable in it, unless it has no slope at all.
    alone = slopes(slice(None), rng.standard_normal(len(u))) == 0
    quadratic &= len(found) in (0, len(large))
    expand, component = Dense(terms, len(u), len(alone)), np.zeros(len(u), dtype=int)
    return Layout(density, large, terms, expand, component, alone.astype(int), quadratic)


def _will_do(structure: Structure, latent: Sequence[Block] | Mapping[Block, Incidence]) -> bool:
    size = sum(block.size for block in latent)
    return size >= FEWEST_LATENT and structure.dim - size <= MAX_GLOBAL


def _spans(blocks: Sequence[Block]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate((b.size for b in blocks), initial=0))]


def _generic_point(
    density: Density, terms: Terms, is_latent: Array, rng: np.random.Generator
) -> Array:
    """Off the initial point, where products vanish, but not so far that terms saturate."""
    start, offsets = density.initial_point, rng.standard_normal(density.dim)
    first = terms.values(start[~is_latent], start[None, is_latent])
    for width in 10.0 ** -np.arange(1, 9):
        point = start + width * offsets
        values = terms.values(point[~is_latent], point[None, is_latent])
        if np.mean(np.abs(values - first) < 1 + np.abs(first)) > 0.99:
            break
    return point


def _components(found: Mapping[Block, Incidence]) -> tuple[Array, Array]:
    """Of the coordinates and of the terms. Wide terms join everything."""
    matrix = sparse.hstack([pattern.matrix for pattern in found.values()], format="csr")
    wide = np.concatenate([pattern.wide for pattern in found.values()])
    component = connected_components(matrix.T @ matrix, directed=False)[1] * (not len(wide))
    term_component, (term, coordinate) = (
        np.full(matrix.shape[0], component.max() + 1),
        matrix.nonzero(),
    )
    term_component[term], term_component[wide] = component[coordinate], 0
    return component, term_component


def _sparse(
    density: Density,
    found: Mapping[Block, Incidence],
    point: Array,
    quadratic: bool,
    rng: np.random.Generator,
) -> Layout | None:
    """None if it would cost too much, or a wide term varies along more than one direction."""
    latent, patterns = tuple(found), list(found.values())
    if (terms := density.split(latent)) is None:
        return None
    is_latent = density.structure.mask(lambda block: block in latent)
    theta, u = point[~is_latent], point[is_latent]
    matrix = sparse.hstack([pattern.matrix for pattern in patterns], format="csr")
    wide = np.unique(np.concatenate([pattern.wide for pattern in patterns]))
    directions = np.empty((len(wide), len(u)))
    for i, term in enumerate(wide):
        only = (np.arange(matrix.shape[0]) == term).astype(float)
        both = terms.gradients(theta, np.array([u, u * rng.uniform(0, 1, len(u))]), only)
        directions[i], other = both / np.linalg.norm(both, axis=1, keepdims=True)
        if not np.isclose(abs(directions[i] @ other), 1, rtol=1e-9):
            return None
    matrix = matrix.multiply(~np.isin(np.arange(matrix.shape[0]), wide)[:, None]).tocsr()
    offsets = accumulate((pattern.colours.max() + 1 for pattern in patterns), initial=0)
    colours = np.concatenate([p.colours + n for p, n in zip(patterns, offsets, strict=False)])
    expand = Sparse(terms, matrix, colours, _spans(latent), wide, directions)
    if expand.flops > MAX_FLOPS or expand.n_passes > MAX_PASSES:
        return None
    return Layout(density, latent, terms, expand, *_components(found), quadratic)
