"""Choosing a model's latent variables, and finding which of them share terms.

Any large variable may be latent. The choice is made from the slopes and curvatures of the terms
around one generic point. It prefers latents that are Gaussian given the other parameters, since
their integral is exact, and latents whose Hessian is sparse, since it is cheap to factorise.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import accumulate, islice

import numpy as np
from scipy import sparse

from marglik.compat import Array
from marglik.numerics.density import Density
from marglik.numerics.latent.candidates import (
    MANY_LEVELS,
    candidates,
    large,
    n_coordinates,
    will_do,
    will_leave_few,
)
from marglik.numerics.latent.curvature import Dense, Sparse, have_rank_one
from marglik.numerics.latent.partition import Partition
from marglik.numerics.latent.probes import Probes, spans
from marglik.numerics.latent.sparsity import Incidence, incidence
from marglik.numerics.structure import Block, Structure
from marglik.numerics.terms import Terms

# With fewer latents, sampling all parameters together does as well as a noisy inner integral. An
# exact one, or a quadrature over groups, is still worth having, since it leaves no funnel.
FEWEST_LATENT = 20
# The most coordinates in a group, since the nodes of a product rule grow as this power.
MAX_GROUP = 3
# The most latent coordinates with a dense Hessian, which then takes seconds.
MAX_DENSE = 3000
# The most operations in one sparse factorisation, which then takes about a second.
MAX_FLOPS = 2e10
# The most passes of derivatives that one sparse Hessian may take.
MAX_PASSES = 300


@dataclass(frozen=True, eq=False)
class Layout:
    """A density, split into global parameters and the `latent` variables.

    Attributes
    ----------
    expand
        Computes the log joint's gradient and Hessian in the latents.
    components
        The parts of the latents that are independent given the global parameters.
    patterns
        For each latent variable of a sparse layout, which terms read which of its coordinates.
    groups
        Small parts that are independent given the border, which is any smaller crossed factors.
    quadratic
        Whether the latents look Gaussian given the global parameters.
    point
        The point of no special form at which the structure was read.
    kinked
        Whether the groups' terms have kinks, as a Laplace prior has. A mode at a kink has no
        curvature to speak of, and serves only to place the nodes of a quadrature.
    """

    density: Density
    latent: tuple[Block, ...]
    terms: Terms
    expand: Sparse | Dense
    components: Partition
    groups: Partition | None
    quadratic: bool
    point: Array
    patterns: Mapping[Block, Incidence] = field(default_factory=dict)
    kinked: bool = False

    @cached_property
    def is_latent(self) -> Array:
        """A mask of the density's coordinates."""
        return self.density.structure.mask(lambda block: block in self.latent)

    @cached_property
    def in_prior(self) -> Array:
        """The indices of the terms that make up the prior of the global parameters."""
        alone = self.components.of_term == self.components.n_parts
        return np.flatnonzero(alone & self.terms.in_prior)

    @property
    def n_terms(self) -> int:
        """The number of terms."""
        return len(self.components.of_term)

    @cached_property
    def restricts_parameters(self) -> bool:
        """Whether the prior has restrictions, and they read the global parameters alone."""
        read = restricted(self.density.structure, self.terms)
        return bool(read) and read.isdisjoint(block.name for block in self.latent)

    @property
    def restricts_latents(self) -> bool:
        """Whether some restriction on the prior reads a latent variable."""
        return bool(self.terms.restrictions) and not self.restricts_parameters

    @property
    def has_groups(self) -> bool:
        """Whether the largest variables form small groups, given the others."""
        return bool(_grouped(self.patterns))

    def of_groups(self) -> Layout | None:
        """Return the layout in which the groups alone are latent, or None if there are none."""
        grouped = _grouped(self.patterns)
        layout = _sparse(self.density, grouped, self.point, False) if grouped else None
        return layout and replace(layout, kinked=self.kinked)


@np.errstate(all="ignore")
def find_layout(density: Density, rng: np.random.Generator) -> Layout | None:
    """Choose the latent variables, and return their layout, or None if no choice will do.

    The first choice is as many sparse variables as are jointly Gaussian, and the second is as many
    as have concave terms. Where variables multiply, as an item's discrimination does a person's
    ability, their joint mode says little. Then only the variables that form groups are latent. If
    no sparse layout works, a dense one is tried.
    """
    structure, blocks = density.structure, candidates(density.structure)
    if not blocks or (terms := density.split(blocks)) is None:
        return None
    probes = Probes(density, blocks, terms, rng)
    is_quadratic, is_concave, extended = probes.is_quadratic, probes.is_concave, probes.extended
    patterns = {b: x for b in blocks if (x := incidence(partial(probes.slopes, b), b.size, rng))}
    # A variable whose entries all meet in some term, as a regression's slopes do, is latent only
    # where that is exact. A restriction on it is followed more easily if it stays global.
    sparse_patterns = {b: x for b, x in patterns.items() if x.colours.max() + 1 < b.size}
    unrestricted = [b for b in blocks if b.name not in restricted(structure, terms)]
    optional = [block for block in patterns if block in unrestricted]
    # The sparse choices, in order of preference: Gaussian, concave, grouped, and the largest.
    choices = [choice for choice in _prefixes(sparse_patterns) if will_do(structure, choice)]
    # The local scales of a centred shrinkage prior are sparse, but read no data. Integrating them
    # out would leave coefficients whose density has a pole at zero.
    choices = [x for x in choices if any(b.in_likelihood or not b.transformed for b in x)]
    quadratic = [
        {block: patterns[block] for block in extended(choice, optional, is_quadratic)}
        for choice in islice(filter(is_quadratic, choices), 1)
    ]
    grouped = [choice for choice in [_grouped(sparse_patterns)] if choice in choices]
    choices = [choice for choice in choices if n_coordinates(choice) >= FEWEST_LATENT]
    concave = list(filter(is_concave, choices))
    for choice in (*quadratic[:1], *concave[:1], *grouped, *choices[:1]):
        is_exact = any(choice is other for other in quadratic)
        if layout := _sparse(density, choice, probes.point, is_exact):
            return replace(layout, kinked=bool(layout.groups) and probes.has_kinks(choice))

    if not will_do(structure, large(blocks)):  # Small variables are latent only as group effects.
        return None
    # No sparse choice worked, so the layout is dense. It need not take every large variable: under
    # a shrinkage prior, the coefficients are Gaussian or concave only given their scales.
    gaussian, largest = extended((), unrestricted, is_quadratic), max(b.size for b in blocks)
    latent = next(
        choice
        for choice in (gaussian, extended((), large(blocks), is_concave), large(blocks))
        if will_do(structure, choice) and any(block.size == largest for block in choice)
    )
    fewest = MANY_LEVELS if latent == gaussian else FEWEST_LATENT
    return _dense(density, latent, probes) if fewest <= n_coordinates(latent) <= MAX_DENSE else None


@np.errstate(all="ignore")
def layout_of_effects(density: Density, rng: np.random.Generator) -> Layout | None:
    """Return a dense layout in which even the smallest variables are latent, if they can be.

    They can be if they are Gaussian together with the largest, or if that is not Gaussian and they
    are concave.
    """
    blocks = tuple(block for block in density.structure.blocks if not block.transformed)
    if (terms := density.split(blocks)) is None:
        return None
    probes, largest = Probes(density, blocks, terms, rng), max(blocks, key=lambda block: block.size)
    holds = probes.is_quadratic if probes.is_quadratic([largest]) else probes.is_concave
    latent = probes.extended([largest], blocks, holds)
    return _dense(density, latent, probes) if will_leave_few(density.structure, latent) else None


def _dense(density: Density, latent: tuple[Block, ...], probes: Probes) -> Layout | None:
    """Return the layout in which these variables are latent, with a dense Hessian."""
    # Among kinks the Gaussian at the mode says nothing, and only groups have a rule without it.
    if probes.has_kinks(latent) or (terms := density.split(latent)) is None:
        return None
    return dense_layout(density, latent, terms, probes)


def dense_layout(
    density: Density, latent: tuple[Block, ...], terms: Terms, probes: Probes
) -> Layout:
    """Return the layout in which any of the `terms` may read any of the `latent` coordinates."""
    size, reads_no_latent = n_coordinates(latent), ~probes.are_read(latent)
    whole = Partition(np.zeros(size, dtype=int), reads_no_latent.astype(int), 1)
    expand, quadratic = Dense(terms, size, len(reads_no_latent)), probes.is_quadratic(latent)
    return Layout(density, latent, terms, expand, whole, None, quadratic, probes.point)


def restricted(structure: Structure, terms: Terms) -> set[str]:
    """The variables on which the restrictions depend."""
    return {name for restriction in terms.restrictions for name in structure.lineage[restriction]}


def _prefixes(found: Mapping[Block, Incidence]) -> list[dict[Block, Incidence]]:
    """Return the choices to try: all the variables, then all but the smallest, and so on."""
    by_size = sorted(found, key=lambda block: -block.size)
    return [{b: found[b] for b in found if b in by_size[:n]} for n in range(len(found), 0, -1)]


def _grouped(found: Mapping[Block, Incidence]) -> dict[Block, Incidence]:
    """Return as many of the largest variables as form groups of `MAX_GROUP` coordinates at most."""
    small = (c for c in _prefixes(found) if _partition(c, c).largest <= MAX_GROUP)
    return next(small, {})


def _stacked(found: Mapping[Block, Incidence]) -> tuple[sparse.csr_array, Array]:
    """Return the joint incidence matrix of several variables, and the indices of the wide terms.

    The rows of the wide terms are zero in the matrix.
    """
    matrix = sparse.hstack([pattern.matrix for pattern in found.values()], format="csr")
    wide = np.unique(np.concatenate([pattern.wide for pattern in found.values()]))
    return matrix.multiply(~np.isin(np.arange(matrix.shape[0]), wide)[:, None]).tocsr(), wide


def _partition(found: Mapping[Block, Incidence], inner: Collection[Block]) -> Partition:
    """Return the independent parts of the `inner` variables, with all others as the border."""
    matrix, wide = _stacked(found)
    border = np.repeat([block not in inner for block in found], [block.size for block in found])
    return Partition.connected(matrix, border, wide)


def _sparse(
    density: Density, found: Mapping[Block, Incidence], point: Array, quadratic: bool
) -> Layout | None:
    """Return the sparse layout in which the variables of `found` are latent.

    Returns None if it would cost too much, or if a wide term varies along more than one direction.
    """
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
    borders = [groups.border] if groups else _borders(matrix, list(spans(latent).values()))
    rank_one = bool(colours.any()) and have_rank_one(terms, theta, u, np.random.default_rng(0))
    expand = Sparse(terms, matrix, colours, borders, wide, directions, rank_one)
    if expand.flops > MAX_FLOPS or expand.n_passes > MAX_PASSES:
        return None
    return Layout(
        density, latent, terms, expand, _partition(found, found), groups, quadratic, point, found
    )


def _borders(matrix: sparse.csr_array, variables: list[slice]) -> list[Array]:
    """Return masks of the borders to try in the factorisation.

    The first is empty. Each of the next adds the remaining variable whose entries are read by the
    most terms.
    """
    counts, borders = matrix.sum(axis=0), [np.zeros(matrix.shape[1], dtype=bool)]
    for span in sorted(variables, key=lambda span: -counts[span].mean())[:-1]:
        borders.append(borders[-1].copy())
        borders[-1][span] = True
    return borders
