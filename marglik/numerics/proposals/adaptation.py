"""Moving an importance proposal towards the posterior."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from marglik.compat import Array
from marglik.numerics.density import Density, log_joint, log_joint_and_gradient
from marglik.numerics.monte_carlo import effective_size, log_sum, resample
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.proposals.copula import with_copula
from marglik.numerics.proposals.mixture import Mixture

NEARLY_EXACT = 0.85  # the effective share of the draws, above which adapting has nothing to gain
MAX_TAILS = 16  # the components that a proposal places along long tails
EM_STEPS = 4  # for one set of draws
N_ADDED, ADDED_SHARE = 2, 0.2  # components placed at the heaviest draws, at a time
NATURAL_STEPS, MOST_CHANGE = 4, 4.0  # of a variational fit; and the factor on a precision in each


@dataclass(frozen=True, eq=False)
class Pilot:
    """Draws from a proposal, with their log joint."""

    proposal: Any
    points: Array
    logps: Array

    @classmethod
    def of(cls, density: Density, proposal: Mixture, n: int, rng: np.random.Generator) -> Pilot:
        """`n` fresh draws."""
        points = proposal.draw(n, rng)
        return cls(proposal, points, log_joint(density, points))

    @cached_property
    def log_weights(self) -> Array:
        """The importance weights."""
        return self.logps - self.proposal.log_density(self.points)

    @property
    def efficiency(self) -> float:
        """The effective share of the draws."""
        return effective_size(self.log_weights) / len(self.points)


def refitted(
    pilots: Sequence[Pilot], rng: np.random.Generator, grow: bool, skewed: bool = False
) -> Mixture:
    """The last proposal, fitted to all the draws so far (Cornuet and others 2012)."""
    points = np.concatenate([pilot.points for pilot in pilots])
    logps = np.concatenate([pilot.logps for pilot in pilots])
    chances = np.array([p.proposal.log_density(points) + np.log(len(p.points)) for p in pilots])
    log_weights = logps - log_sum(chances)
    return fitted(pilots[-1].proposal, points, logps, log_weights, rng, grow, skewed)


def fitted(
    proposal: Mixture,
    points: Array,
    logps: Array,
    log_weights: Array,
    rng: np.random.Generator,
    grow: bool,
    skewed: bool = False,
) -> Mixture:
    """The proposal, fitted to weighted posterior draws.

    To `grow` is to add components where it falls furthest short (Raftery and Bao 2010). If the
    posterior may be `skewed`, a copula is fitted too, and takes its share where it helps.
    """
    if grow and effective_size(log_weights) > len(proposal.components) * points.shape[1] ** 2 / 2:
        main = proposal.components[int(np.argmax(proposal.weights))]
        heavy = resample(log_weights + logps - proposal.log_density(points), N_ADDED, rng)
        proposal = proposal.joined([main.moved(point) for point in points[heavy]], ADDED_SHARE)
    n_steps = EM_STEPS if len(proposal.components) > 1 else 1
    mixture = proposal.adapted(points, logps, log_weights, n_steps)
    return with_copula(mixture, points, logps, log_weights) if skewed else mixture


def variational(density: Density, affine: Affine, n: int, rng: np.random.Generator) -> Affine:
    """Natural-gradient steps to the Gaussian of least reverse KL (Opper and Archambeau 2009).

    They need no weights, of which a skewed posterior in many dimensions leaves too few. The mean
    Hessian comes from the gradients at `n` draws, by Stein's identity.
    """
    for _ in range(NATURAL_STEPS):
        half = rng.standard_normal((n // 2, density.dim))
        z = np.concatenate([half, -half])
        slopes = affine.pull_back(log_joint_and_gradient(density, affine.to_x(z))[1])
        change = -(slopes + z).T @ z / len(z)
        if not np.isfinite(change).all():
            break
        curvatures, axes = np.linalg.eigh(np.eye(density.dim) + (change + change.T) / 2)
        widths = np.clip(curvatures, 1 / MOST_CHANGE, MOST_CHANGE) ** -0.5
        affine = affine.stretched(widths, axes)
        affine = affine.moved(affine.to_x(slopes.mean(axis=0) @ axes * widths))
    return affine
