"""Choosing a model's latent variables, and reading how they meet one another."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate, pairwise

import numpy as np
from scipy import sparse

from marglik.compat import Array
from marglik.numerics.density import Density
from marglik.numerics.latent.curvature import Dense, Sparse
from marglik.numerics.latent.partition import Partition
from marglik.numerics.latent.sparsity import Incidence, incidence
from marglik.numerics.structure import Block, Structure
from marglik.numerics.terms import Terms

FEW_LEVELS, MANY_LEVELS = 3, 8  # entries from which a variable may be latent; and a positive one
# With fewer latents, sampling all parameters together does as well as a noisy inner integral. An
# exact one is still worth having, since it leaves no funnel.
FEWEST_LATENT = 20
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
    groups
        Small parts that are independent given the border, which is any smaller crossed factors.
    quadratic
        Whether the latents look Gaussian given the global parameters.
    """

    density: Density
    latent: tuple[Block, ...]
    terms: Terms
    expand: Sparse | Dense
    components: Partition
    groups: Partition | None
    quadratic: bool
    patterns: Mapping[Block, Incidence] = field(default_factory=dict)

    @cached_property
    def is_latent(self) -> Array:
        """A mask of the density's coordinates."""
        return self.density.structure.mask(lambda block: block in self.latent)

    @cached_property
    def in_prior(self) -> Array:
        """The terms that make up the prior of the global parameters."""
        alone = self.components.of_term == self.components.n_parts
        return np.flatnonzero(alone & self.terms.in_prior)

    @property
    def n_terms(self) -> int:
        """The number of terms."""
        return len(self.components.of_term)

    @property
    def has_groups(self) -> bool:
        """Whether the largest variables form small groups, given the others."""
        return bool(_grouped(self.patterns))

    def of_groups(self) -> Layout | None:
        """The layout in which the groups alone are latent, if there are any."""
        grouped = _grouped(self.patterns)
        return (
            _sparse(self.density, grouped, self.density.initial_point, False) if grouped else None
        )


def candidates(structure: Structure) -> tuple[Block, ...]:
    """The variables that may be latent; none if the others would be too many, or discrete."""
    found = tuple(
        b for b in structure.blocks if b.size >= (MANY_LEVELS if b.transformed else FEW_LEVELS)
    )
    return found if _will_do(structure, _large(found)) and not structure.discrete.any() else ()


@np.errstate(all="ignore")
def find_layout(density: Density, rng: np.random.Generator) -> Layout | None:
    """As many sparse variables as are jointly Gaussian, or else as have concave terms.

    Where variables multiply, as an item's discrimination does a person's ability, their joint mode
    says little. Then only those that form groups are latent. Failing all that, it is dense.
    """
    structure, blocks = density.structure, candidates(density.structure)
    if not blocks or (terms := density.split(blocks)) is None:
        return None
    is_latent = structure.mask(lambda block: block in blocks)
    point = _generic_point(density, terms, is_latent, rng)
    theta, u, spans = point[~is_latent], point[is_latent], _spans(blocks)

    def slopes(block: Block, direction: Array) -> Array:
        seed = np.zeros(len(u))
        seed[spans[block]] = direction
        return terms.derivatives(theta, u, seed, seed)[1]

    def bends(chosen: Collection[Block], distance: float = 0.0) -> Array:
        seed = direction * structure.mask(lambda block: block in chosen)[is_latent]
        return terms.derivatives(theta, u + distance * seed, seed, seed)[2]

    def is_quadratic(chosen: Collection[Block]) -> bool:
        near = bends(chosen)
        return np.allclose(near, bends(chosen, FAR), rtol=1e-6, atol=1e-9 * np.abs(near).mean())

    found, direction = {}, rng.standard_normal(len(u))
    for block in blocks:  # one whose entries all meet in some term, as slopes do, is global
        pattern = incidence(partial(slopes, block), block.size, rng)
        if pattern and pattern.colours.max() + 1 < block.size:
            found[block] = pattern
    choices = [choice for choice in _prefixes(found) if _will_do(structure, choice)]
    quadratic = [choice for choice in choices if is_quadratic(choice)]
    choices = [choice for choice in choices if _size(choice) >= FEWEST_LATENT]
    concave = [c for c in choices if (bend := bends(c)).max() <= 1e-9 * np.abs(bend).mean()]
    grouped = [choice for choice in [_grouped(found)] if choice in choices]
    for choice in (*quadratic[:1], *concave[:1], *grouped, *choices[:1]):
        if layout := _sparse(density, choice, point, any(choice is other for other in quadratic)):
            return layout

    latent = _large(blocks)
    if (
        not FEWEST_LATENT <= (size := _size(latent)) <= MAX_DENSE
        or (dense := density.split(latent)) is None
    ):
        return None
    alone = np.all([slopes(block, direction[spans[block]]) == 0 for block in latent], axis=0)
    whole = Partition(np.zeros(size, dtype=int), alone.astype(int), 1)
    expand = Dense(dense, size, len(alone))
    return Layout(density, latent, dense, expand, whole, None, is_quadratic(latent))


def _large(blocks: Collection[Block]) -> tuple[Block, ...]:
    return tuple(block for block in blocks if block.size >= MANY_LEVELS)


def _will_do(structure: Structure, latent: Collection[Block]) -> bool:
    return _size(latent) >= MANY_LEVELS and structure.dim - _size(latent) <= MAX_GLOBAL


def _size(blocks: Collection[Block]) -> int:
    return sum(block.size for block in blocks)


def _spans(blocks: Collection[Block]) -> dict[Block, slice]:
    ends = pairwise(accumulate((block.size for block in blocks), initial=0))
    return {block: slice(*pair) for block, pair in zip(blocks, ends, strict=True)}


def _prefixes(found: Mapping[Block, Incidence]) -> list[dict[Block, Incidence]]:
    """All the variables, then all but the smallest, and so on."""
    by_size = sorted(found, key=lambda block: -block.size)
    return [{b: found[b] for b in found if b in by_size[:n]} for n in range(len(found), 0, -1)]


def _grouped(found: Mapping[Block, Incidence]) -> dict[Block, Incidence]:
    """As many of the largest variables as form small groups."""
    small = (c for c in _prefixes(found) if _partition(c, c).largest <= MAX_GROUP)
    return next(small, {})


def _stacked(found: Mapping[Block, Incidence]) -> tuple[sparse.csr_array, Array]:
    """The incidence of several variables, and their wide terms."""
    matrix = sparse.hstack([pattern.matrix for pattern in found.values()], format="csr")
    wide = np.unique(np.concatenate([pattern.wide for pattern in found.values()]))
    return matrix.multiply(~np.isin(np.arange(matrix.shape[0]), wide)[:, None]).tocsr(), wide


def _partition(found: Mapping[Block, Incidence], inner: Collection[Block]) -> Partition:
    matrix, wide = _stacked(found)
    border = np.repeat([block not in inner for block in found], [block.size for block in found])
    return Partition.connected(matrix, border, wide)


def _generic_point(
    density: Density, terms: Terms, is_latent: Array, rng: np.random.Generator
) -> Array:
    """Off the initial point, where products vanish, but not so far that terms saturate."""
    start, offsets = density.initial_point, rng.standard_normal(density.dim)

    def values(point: Array) -> Array:
        return terms.derivatives(point[~is_latent], *[point[is_latent]] * 3)[0]

    first = values(start)
    for width in 10.0 ** -np.arange(1, 9):
        point = start + width * offsets
        if np.mean(np.abs(values(point) - first) < 1 + np.abs(first)) > 0.99:
            break
    return point


def _sparse(
    density: Density, found: Mapping[Block, Incidence], point: Array, quadratic: bool
) -> Layout | None:
    """None if it would cost too much, or a wide term varies along more than one direction."""
    latent, (matrix, wide) = tuple(found), _stacked(found)
    if (terms := density.split(latent)) is None:
        return None
    is_latent = density.structure.mask(lambda block: block in latent)
    theta, u = point[~is_latent], point[is_latent]
    directions = np.empty((len(wide), len(u)))
    for i, term in enumerate(wide):
        only = (np.arange(matrix.shape[0]) == term).astype(float)
        both = terms.gradients(theta, np.array([u, u * np.linspace(0, 1, len(u))]), only)
        directions[i], other = both / np.linalg.norm(both, axis=1, keepdims=True)
        if not np.isclose(abs(directions[i] @ other), 1, rtol=1e-9):
            return None
    grouped = {} if len(wide) or quadratic else _grouped(found)
    groups = _partition(found, grouped) if grouped else None
    offsets = accumulate((pattern.colours.max() + 1 for pattern in found.values()), initial=0)
    colours = np.concatenate([p.colours + n for p, n in zip(found.values(), offsets, strict=False)])
    # Quadrature needs the border to come last. Otherwise any that makes a cheap factor will do.
    borders = [groups.border] if groups else _borders(matrix, list(_spans(latent).values()))
    expand = Sparse(terms, matrix, colours, borders, wide, directions)
    if expand.flops > MAX_FLOPS or expand.n_passes > MAX_PASSES:
        return None
    return Layout(
        density, latent, terms, expand, _partition(found, found), groups, quadratic, found
    )


def _borders(matrix: sparse.csr_array, variables: list[slice]) -> list[Array]:
    """None, then the variable whose entries are in most terms, and so on."""
    counts, borders = matrix.sum(axis=0), [np.zeros(matrix.shape[1], dtype=bool)]
    for span in sorted(variables, key=lambda span: -counts[span].mean())[:-1]:
        borders.append(borders[-1].copy())
        borders[-1][span] = True
    return borders
