"""Which variables may be latent, as far as their sizes tell before any density is evaluated."""

from __future__ import annotations

from collections.abc import Collection

from marglik.numerics.structure import MANY, Block, Structure

# The fewest entries with which an untransformed variable may be latent.
FEW_LEVELS = 3
# The fewest entries with which a transformed variable, such as a positive one, may be latent. It is
# also the fewest latent coordinates in all.
MANY_LEVELS = 8
# The most global parameters. Their Hessian takes the square of this many inner integrals.
MAX_GLOBAL = 80
# The parameters above which the latents of a model with several sets of effects count as many. Each
# set makes a funnel with its scale. Among several funnels the joint search for modes seldom
# succeeds, and it takes longer to fail than integrating the latents out takes to finish.
MANY_IN_FUNNELS = 40


def candidates(structure: Structure) -> tuple[Block, ...]:
    """Return the variables that may be latent.

    There are none if too many parameters would remain global, or if any variable is discrete. A
    covariance matrix is among them only if the others would not do without it.
    """
    if structure.discrete.any():
        return ()
    sized = [
        b for b in structure.blocks if b.size >= (MANY_LEVELS if b.transformed else FEW_LEVELS)
    ]
    choices = [block for block in sized if not block.covariance], sized
    with_large = (choice for choice in choices if will_do(structure, large(choice)))
    return tuple(next(with_large, choices[0] if will_do(structure, choices[0]) else ()))


def may_have_latents(structure: Structure) -> bool:
    """Whether the model has large variables that may be latent, and is not singular.

    A singular model's symmetries give it more modes than the search of its global parameters finds.
    """
    return may_have_effects(structure) and will_do(structure, large(candidates(structure)))


def may_have_effects(structure: Structure) -> bool:
    """Do as `may_have_latents` does, but also count small variables that are enough together."""
    return bool(candidates(structure)) and structure.singular is None


def has_many_latents(structure: Structure) -> bool:
    """Whether integrating out latents is likely to be quicker than sampling every parameter.

    A set of effects is a large vector, or a column of a large matrix.
    """
    n_sets = sum(block.size // max(block.shape) for block in large(candidates(structure)))
    return may_have_latents(structure) and structure.dim > (MANY_IN_FUNNELS if n_sets > 1 else MANY)


def large(blocks: Collection[Block]) -> tuple[Block, ...]:
    """Return the variables that have at least `MANY_LEVELS` entries."""
    return tuple(block for block in blocks if block.size >= MANY_LEVELS)


def will_do(structure: Structure, latent: Collection[Block]) -> bool:
    """Whether this choice has enough latent coordinates, and leaves few enough global ones."""
    return n_coordinates(latent) >= MANY_LEVELS and will_leave_few(structure, latent)


def will_leave_few(structure: Structure, latent: Collection[Block]) -> bool:
    """Whether this choice leaves few enough global parameters."""
    return structure.dim - n_coordinates(latent) <= MAX_GLOBAL


def n_coordinates(blocks: Collection[Block]) -> int:
    """Return the number of coordinates that the variables have together."""
    return sum(block.size for block in blocks)
