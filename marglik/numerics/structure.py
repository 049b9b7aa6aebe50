"""What is known of a model before any density is evaluated, as plain data."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from marglik.compat import Array

# The number of parameters above which integrating out latent ones is cheaper than sampling all.
MANY = 100


@dataclass(frozen=True)
class Block:
    """The coordinates of one free variable, which are the slice `span` of a point.

    A `discrete` variable is the nearest integer to its coordinate, which turns the sum over it into
    an integral of a step function. A `circular` variable is stretched from one period to the whole
    line. The coordinates of a `positive` variable are logs, log odds or log ratios. The coordinates
    of a `covariance` are log standard deviations and transformed partial correlations.

    A variable on which only priors depend is not `in_likelihood`. A `missing` variable stands for
    gaps in the data. A `laplace` variable has a Laplace prior, as a lasso's coefficients do. A
    `binary` variable has a Bernoulli prior, as the indicators of a spike and slab do.
    """

    name: str
    span: slice = field(hash=False)
    shape: tuple[int, ...]
    discrete: bool = False
    circular: bool = False
    transformed: bool = False
    positive: bool = False
    in_likelihood: bool = True
    missing: bool = False
    covariance: bool = False
    laplace: bool = False
    binary: bool = False

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return self.span.stop - self.span.start


@dataclass(frozen=True)
class Structure:
    """A model's variables, and what its graph says of them. Variables are given by name.

    Attributes
    ----------
    improper
        Variables whose prior has infinite mass.
    suspects
        Variables and prior Potentials whose mass need not be 1.
    imputed
        Missing values, whose density PyMC may count with the observed ones.
    predicted
        Those of them that have a normalised density of their own, and so can be drawn after all.
    constraints
        Prior Potentials that are 0 or -inf, which only reject some forward draws.
    lineage
        For each free variable and prior Potential, the free variables that it needs.
    in_potentials
        The free variables that any Potential needs, whether in the prior or in the likelihood.
    unnormalised_observed
        Observed variables whose density lacks a constant.
    summed_out
        Discrete variables, and missing values with point masses, that have no coordinates.
    singular
        What kind of model leaves the parameters unidentified, such as ``"mixture"``, if any.
    """

    blocks: tuple[Block, ...]
    improper: tuple[str, ...] = ()
    suspects: tuple[str, ...] = ()
    imputed: tuple[str, ...] = ()
    predicted: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    lineage: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    in_potentials: tuple[str, ...] = ()
    unnormalised_observed: tuple[str, ...] = ()
    summed_out: tuple[str, ...] = ()
    singular: str | None = None

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return sum(block.size for block in self.blocks)

    @property
    def discrete(self) -> Array:
        """A mask of the coordinates that are rounded."""
        return self.mask(lambda block: block.discrete)

    @property
    def undrawable(self) -> tuple[str, ...]:
        """The variables whose forward draws do not follow the density that is integrated."""
        return (*self.improper, *self.suspects, *self.imputed)

    def mask(self, wanted: Callable[[Block], bool]) -> Array:
        """Return a mask of the coordinates of the blocks for which `wanted` is true."""
        flags = np.array([wanted(block) for block in self.blocks], dtype=bool)
        return np.repeat(flags, [block.size for block in self.blocks])

    def without(self, names: Collection[str]) -> Structure:
        """The structure of the other variables, with their coordinates moved together."""
        blocks, start = [], 0
        for block in (block for block in self.blocks if block.name not in names):
            blocks.append(replace(block, span=slice(start, start := start + block.size)))
        return replace(self, blocks=tuple(blocks))
