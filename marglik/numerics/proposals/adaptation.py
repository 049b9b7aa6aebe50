"""Moving an importance proposal towards the posterior.

The usual step refits the proposal to weighted draws. Where too few draws have any weight,
`variational` moves it by the gradients instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from marglik.compat import Array
from marglik.numerics.density import Density, log_joint, log_joint_and_gradient
from marglik.numerics.monte_carlo import effective_size, log_sum, resample
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.proposals.copula import Blend, with_copula
from marglik.numerics.proposals.mixture import Mixture

# The ESS, as a fraction of the draws, above which adapting has nothing to gain.
NEARLY_EXACT = 0.85
# The most components that a proposal places along long tails.
MAX_TAILS = 16
# The share of the proposal's weight that those components take between them.
TAILS_SHARE = 0.15
# A tail or a mode gets a component if its log posterior exceeds the log proposal by this many nats.
SHORTFALL = 1.0
# The number of expectation-maximisation steps on one set of draws.
EM_STEPS = 4
# The number of components that are added at a time, at the heaviest draws.
N_ADDED = 2
# The fraction of the proposal's weight that the added components take between them.
ADDED_SHARE = 0.2
# The share of the draws that a wide, defensive component takes.
DEFENCE_SHARE = 0.15
# Such a component is fitted to the draws with the largest weights, this many for each coordinate.
WORST_PER_COORDINATE = 8
# The factor by which it is wider than those draws, since larger weights may lie further out.
WIDENING = 2.0
# The number of natural-gradient steps in a variational fit.
NATURAL_STEPS = 4
# The largest factor by which one such step may change a precision.
MOST_CHANGE = 4.0


@dataclass(frozen=True, eq=False)
class Pilot:
    """Draws from a proposal, with their log joint."""

    proposal: Any
    points: Array
    logps: Array

    @classmethod
    def of(cls, density: Density, proposal: Mixture, n: int, rng: np.random.Generator) -> Pilot:
        """Make `n` fresh draws from the proposal."""
        points = proposal.draw(n, rng)
        return cls(proposal, points, log_joint(density, points))

    @cached_property
    def log_weights(self) -> Array:
        """The log importance weights."""
        return self.logps - self.proposal.log_density(self.points)

    @property
    def efficiency(self) -> float:
        """The effective sample size, as a fraction of the draws."""
        return effective_size(self.log_weights) / len(self.points)


def refitted(
    pilots: Sequence[Pilot], rng: np.random.Generator, grow: bool, skewed: bool = False
) -> Mixture:
    """The last proposal, fitted to all the draws so far (Cornuet and others 2012)."""
    points = np.concatenate([pilot.points for pilot in pilots])
    logps = np.concatenate([pilot.logps for pilot in pilots])
    by_pilot = np.array([p.proposal.log_density(points) + np.log(len(p.points)) for p in pilots])
    log_weights = logps - log_sum(by_pilot)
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
    posterior may be `skewed`, a copula is fitted too, and supplies some draws if it fits better.
    """
    earlier = proposal if isinstance(proposal, Blend) else None
    if grow and effective_size(log_weights) > len(proposal.components) * points.shape[1] ** 2 / 2:
        main = proposal.components[int(np.argmax(proposal.weights))]
        heavy = resample(log_weights + logps - proposal.log_density(points), N_ADDED, rng)
        proposal = proposal.joined([main.moved(point) for point in points[heavy]], ADDED_SHARE)
    n_steps = EM_STEPS if len(proposal.components) > 1 else 1
    mixture = proposal.adapted(points, logps, log_weights, n_steps)
    return with_copula(mixture, points, logps, log_weights, earlier) if skewed else mixture


def with_tails(proposal: Mixture, tails: Sequence[Any], log_evidence: float) -> Mixture:
    """Return the proposal with a component added at each of the `tails` where it falls short.

    Each of the `tails` is a `Mode` from `optimize.tails`.
    """
    uncovered = [
        tail
        for tail in tails
        if tail.log_density - proposal.log_density(tail.center[None])[0] > log_evidence + SHORTFALL
    ]
    if not uncovered:
        return proposal
    heaviest = sorted(uncovered, key=lambda tail: -tail.log_mass)[:MAX_TAILS]
    return proposal.joined([tail.affine for tail in heaviest], TAILS_SHARE)


def defended(proposal: Mixture, points: Array, logps: Array, log_weights: Array) -> Mixture:
    """Return the proposal with a wide component over the draws at which it falls furthest short.

    A fit matches the bulk of the posterior, but the tail of the weights comes from its outskirts.
    An example is the wide end of a funnel, where a large group sd lets the mean move far.
    """
    shortfalls = np.where(np.isfinite(log_weights), logps - proposal.log_density(points), -np.inf)
    n_worst = WORST_PER_COORDINATE * points.shape[1]
    if np.isfinite(shortfalls).sum() < 4 * n_worst:
        return proposal
    main = proposal.components[int(np.argmax(proposal.weights))]
    z = main.to_z(points[np.argsort(-shortfalls)[:n_worst]])
    wide = main.with_covariance(WIDENING**2 * z.T @ z / n_worst, least=1.0)
    return _with_component(proposal, wide, DEFENCE_SHARE)


def covering(proposal: Mixture, modes: Sequence[Any]) -> Mixture:
    """Return the proposal with a component added at each of several modes where it falls short.

    A small pilot may have no draw in a light mode. The refit then takes away that mode's weight,
    and no later draw shows the loss. Each of the `modes` is a `Mode` from `optimize.newton`.
    """
    log_masses = np.array([mode.log_mass for mode in modes])
    for mode, log_share in zip(modes, log_masses - log_sum(log_masses), strict=True):
        log_peak = -mode.affine.log_det - len(mode.center) / 2 * np.log(2 * np.pi)
        if log_share + log_peak > proposal.log_density(mode.center[None])[0] + SHORTFALL:
            # The share is at most a half, so that the rest of the proposal keeps its draws.
            proposal = _with_component(proposal, mode.affine, float(expit(log_share)))
    return proposal


def _with_component(proposal: Mixture, component: Affine, share: float) -> Mixture:
    """Return the proposal with a component that takes a `share` of all draws. A copula is kept."""
    if not isinstance(proposal, Blend):
        return proposal.joined([component], share)
    copula_share = proposal.share * (1 - share)
    mixture = proposal.joined([component], share / (1 - copula_share))
    return Blend.of(mixture, proposal.copula, copula_share)


def variational(density: Density, affine: Affine, n: int, rng: np.random.Generator) -> Affine:
    """Natural-gradient steps to the Gaussian of least reverse KL (Opper and Archambeau 2009).

    These steps use no importance weights. So they work even if only a few draws have any weight, as
    for a skewed posterior in many dimensions. The mean Hessian comes from the gradients at `n`
    draws, by Stein's identity.
    """
    for _ in range(NATURAL_STEPS):
        half = rng.standard_normal((n // 2, density.dim))
        z = np.concatenate([half, -half])
        gradients = affine.pull_back(log_joint_and_gradient(density, affine.to_x(z))[1])
        change = -(gradients + z).T @ z / len(z)
        if not np.isfinite(change).all():
            break
        curvatures, axes = np.linalg.eigh(np.eye(density.dim) + (change + change.T) / 2)
        widths = np.clip(curvatures, 1 / MOST_CHANGE, MOST_CHANGE) ** -0.5
        affine = affine.stretched(widths, axes)
        affine = affine.moved(affine.to_x(gradients.mean(axis=0) @ axes * widths))
    return affine
