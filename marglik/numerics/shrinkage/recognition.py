"""Recognising a Gaussian regression with a shrinkage prior, from its variables and its terms."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Density
from marglik.numerics.latent.candidates import large, n_coordinates, will_leave_few
from marglik.numerics.latent.layout import dense_layout, restricted
from marglik.numerics.latent.partition import Partition
from marglik.numerics.latent.probes import Probes
from marglik.numerics.shrinkage.regression import Regression, binary_digits
from marglik.numerics.structure import Block, Structure

# The most coefficients. The filter's work grows as their cube.
MOST_COEFFICIENTS = 300
# The most coordinates of the other Gaussian variables, which share a dense matrix with them.
MOST_OTHERS = 300


def variables(structure: Structure) -> tuple[Block, ...]:
    """Return the variable that may hold the effects, and then any that may hold their local scales.

    The result is empty if the sizes and the priors of the variables rule out a shrinkage prior.
    """
    if structure.discrete.any():
        choices = _with_indicators(structure)
    else:
        choices = _with_continuous_scales(structure)
    found = next(choices, ())
    is_small = found and found[0].size <= MOST_COEFFICIENTS
    leaves_few = will_leave_few(structure, (*found, *_others(structure, found)))
    return found if is_small and leaves_few else ()


def _with_continuous_scales(structure: Structure) -> Iterator[tuple[Block, ...]]:
    """Yield each Laplace variable alone, and each other variable with its one vector of scales."""
    blocks = sorted(large(structure.blocks), key=lambda block: -block.size)
    for effects in (b for b in blocks if not (b.transformed or b.missing)):
        found = (effects, *(b for b in blocks if b.transformed and b.size == effects.size))
        if len(found) == (1 if effects.laplace else 2):
            yield found


def _with_indicators(structure: Structure) -> Iterator[tuple[Block, ...]]:
    """Yield each variable whose entries the model's only discrete variable may switch on and off.

    No other prior and no Potential may read those indicators. A penalty on the number of
    predictors, for example, might matter at so few of their values that no trial would show it.
    """
    indicators, *others = (block for block in structure.blocks if block.discrete)
    parameters = (block.name for block in structure.blocks if not block.missing)
    readers = {name for name in parameters if indicators.name in structure.lineage[name]}
    is_vector = indicators.binary and indicators.size > 1
    if is_vector and not others and indicators.name not in structure.in_potentials:
        for effects in (b for b in structure.blocks if b.size == indicators.size):
            is_plain = not (effects.transformed or effects.missing or effects.discrete)
            if is_plain and effects.in_likelihood and readers <= {effects.name, indicators.name}:
                yield effects, indicators


def find_regression(density: Density, rng: np.random.Generator) -> Regression | None:
    """Return the regression, or None if the model is not one or has undetermined coefficients."""
    structure = density.structure
    local = variables(structure)
    others = _others(structure, local)
    if not local or (terms := density.split(_in_order(structure, (*local, *others)))) is None:
        return None
    probes = Probes(density, _in_order(structure, (*local, *others)), terms, rng)
    effects, priors = local[0], _by_coefficient(probes, local, density.n_observations, rng)
    is_prior = priors.of_term < effects.size

    def is_gaussian(chosen: Collection[Block]) -> bool:
        return bool(probes.are_quadratic(chosen)[~is_prior].all())

    if not is_gaussian([effects]):
        return None
    others = [
        block
        for block in others
        if block.name not in restricted(structure, terms)
        and not probes.are_read([block])[is_prior].any()
    ]
    latent = _in_order(structure, (*local, *probes.extended([effects], others, is_gaussian)))
    if not will_leave_few(structure, latent) or (terms := density.split(latent)) is None:
        return None
    layout = dense_layout(density, latent, terms, probes)
    regression = Regression(layout, effects, local[1] if local[1:] else None, priors)
    theta, u = layout.point[~layout.is_latent], layout.point[layout.is_latent]
    terms.compile_ahead(theta, u, with_gradients=True)
    is_explained = all(regression.explains(theta, trial) for trial in regression.trials(rng))
    return regression if is_explained else None


def _others(structure: Structure, local: Collection[Block]) -> list[Block]:
    """Return the further variables that may be Gaussian, or none if they are too many."""
    others = [block for block in structure.blocks if not block.transformed and block not in local]
    return others if n_coordinates(others) <= MOST_OTHERS else []


def _in_order(structure: Structure, blocks: Collection[Block]) -> tuple[Block, ...]:
    return tuple(block for block in structure.blocks if block in blocks)


def _by_coefficient(
    probes: Probes, local: Sequence[Block], n_observations: int, rng: np.random.Generator
) -> Partition:
    """Sort the terms that read one coefficient alone, other than observations, by coefficient.

    If a direction is multiplied by each coefficient's number, such a term's slope is multiplied by
    a whole number, which names its coefficient. Indicators have no slopes, and are tested apart.
    """
    size = local[0].size
    direction, numbers = rng.uniform(1, 2, size), np.arange(size)
    plain, numbered = (
        sum(probes.slopes(block, x) for block in local) for x in (direction, direction * numbers)
    )
    nearest = np.round(ratios := np.divide(numbered, plain))
    is_local = (np.abs(ratios - nearest) < 1e-6) & np.isin(nearest, numbers)
    if local[-1].binary:
        spelt, reads_one = _by_indicator(probes, local[-1])
        nearest, is_local = np.where(is_local, nearest, spelt), is_local | reads_one
    is_local[:n_observations] = False
    return Partition(numbers, np.where(is_local, nearest, size).astype(int), size)


def _by_indicator(probes: Probes, indicators: Block) -> tuple[Array, Array]:
    """Return the number of the indicator that each term reads, and whether it reads just one.

    For each binary digit, the indicators are switched off where it is 1, and then where it is 0. A
    term that reads one indicator changes once each time, and so spells out that one's number.
    """
    digits, all_on = binary_digits(indicators.size), probes.values(indicators, 1)
    ones, zeros = (
        np.array([probes.values(indicators, is_on) != all_on for is_on in masks])
        for masks in (~digits, digits)
    )
    spelt = 2 ** np.arange(len(digits)) @ ones
    return spelt, (ones != zeros).all(axis=0) & (spelt < indicators.size)
