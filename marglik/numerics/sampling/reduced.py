"""Importance sampling of the global parameters, with a draw of the latents beside each.

This module describes the collapsed density to the engine's importance sampler, and places the first
proposal. The global parameters are called θ, and the inner integral is the integral over the
latents at one θ. Each weight contains an unbiased estimate of the inner integral, so the mean
weight is unbiased for the evidence.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, affordable, log_joint
from marglik.numerics.integral import Integral
from marglik.numerics.latent.collapsed import Collapsed
from marglik.numerics.latent.outline import Outline
from marglik.numerics.optimize.newton import Mode, differences
from marglik.numerics.proposals.adaptation import MAX_TAILS, covering
from marglik.numerics.proposals.copula import Blend
from marglik.numerics.proposals.mixture import Mixture
from marglik.numerics.proposals.profiles import along_profiles
from marglik.numerics.sampling import importance
from marglik.numerics.sampling.importance import N_PILOT, Integrand, Sample
from marglik.numerics.symmetry.folding import Fold, Folded, log_factor
from marglik.results import Check

# The draws in the first round of adaptation. Each later round has twice as many, up to `N_PILOT`.
FIRST_PILOT = 100
# The most rounds of adaptation. It also limits the steps of `_recentred` and `_within_restriction`.
ROUNDS = 8
# The fewest draws of a costly density, which suffice to fit the tail of the weights.
FEWEST_COSTLY = 128
# The fewest draws of a cheap density, which are taken for the same purpose.
FEWEST_CHEAP = 1000
# The effective sample size, as a fraction of the draws, below which no error bar holds. The noise
# of the inner integrals lowers it too.
MIN_EFFICIENCY = 0.1
# How often a sample that fails a check is replaced by a larger one from a better proposal.
RETRIES = 2
# The draws with which the first proposal is moved into a restriction, which is a constraint on the
# prior. They are cheap, since they need no inner integral.
N_RESTRICTING = 2000
# The fewest of those that must satisfy the restriction for the proposal to be fitted to them.
FEWEST_ALLOWED = 50
# The fraction of them that must satisfy it for the proposal to be left as it is.
MOSTLY_ALLOWED = 0.7
# The share of the first proposal's draws that a copula on the heaviest mode takes from the mixture.
COPULA_SHARE = 0.8
# The share of the time and the evaluations that adaptation may take.
ADAPTING_SHARE = 0.4
# A point is near the posterior if, in every coordinate, it lies within this multiple of the draws'
# range from the middle of that range.
NEAR = 0.65
# The fraction of a Newton step that `_recentred` takes, since the slopes are noisy.
DAMPING = 0.8
ADVICE = (
    "The proposal for importance sampling fits the posterior of the global parameters (those that "
    "were not integrated out) badly; narrow their priors."
)


class _NoParameters:
    """The proposal where every variable is latent."""

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        return np.empty((n, 0))

    def log_density(self, points: Array) -> Array:
        return np.zeros(len(points))


def integrate(
    density: Collapsed, found: Outline, rng: np.random.Generator, budget: Budget
) -> Integral:
    """Adapt a proposal to the outline, and return the estimate with draws of the whole model."""
    integrand = _integrand(density, found, rng, budget)
    if density.dim:
        found = replace(found, modes=tuple(_recentred(density, mode) for mode in found.modes))
        whole = _on_outline(found)
        first = _within_restriction(density, whole, found.fold, rng)
        first = _with_skew(integrand.density, whole, found) if first is whole else first
        result = _adapt_and_sample(integrand, first, found.modes, rng, budget)
    else:
        result = importance.sample(integrand, _NoParameters(), rng, budget, RETRIES)

    # Only the draws that were kept are converted, since each conversion is a call to JAX.
    terms, converted = density.layout.terms, dict[bytes, Array]()
    for row in result.draws:
        if (key := row.tobytes()) not in converted:
            converted[key] = terms.to_point(row[: density.dim], row[density.dim :])
    return replace(result, draws=np.array([converted[row.tobytes()] for row in result.draws]))


def integrate_exact(
    density: Density, found: Outline, rng: np.random.Generator, budget: Budget
) -> Integral:
    """Sample a density whose inner integral has a closed form. The draws are of θ alone."""
    integrand = _sized(density, found, budget, lambda drawn: (drawn, True))
    first = _with_skew(density, _on_outline(found), found)
    return _adapt_and_sample(integrand, first, found.modes, rng, budget)


def _adapt_and_sample(
    integrand: Integrand,
    first: Mixture,
    modes: Sequence[Mode],
    rng: np.random.Generator,
    budget: Budget,
) -> Integral:
    """Adapt the `first` proposal and sample from it, keeping a component on each of the `modes`."""

    def covered(proposal: Mixture) -> Mixture:
        return covering(proposal, modes) if len(modes) > 1 else proposal

    adapting = budget.share(ADAPTING_SHARE)
    adapted, _, n_pilots = importance.adapt(integrand, covered(first), rng, adapting)
    left = budget.after(n_pilots * integrand.density.cost)
    return importance.sample(integrand, covered(adapted), rng, left, RETRIES)


def _on_outline(found: Outline) -> Mixture:
    """Return a mixture on the modes and the heaviest tails."""
    tails = sorted(found.tails, key=lambda tail: -tail.log_mass)[:MAX_TAILS]
    return importance.on_modes([*found.modes, *tails])


def _with_skew(density: Density, mixture: Mixture, found: Outline) -> Mixture:
    """Return the mixture, blended with a copula if the outline's tails show a skew."""
    if not found.tails or (copula := along_profiles(density, found.modes[0].affine)) is None:
        return mixture
    return Blend.of(mixture, copula, COPULA_SHARE * importance.on_modes(found.modes).weights[0])


def _sized(
    density: Density,
    found: Outline,
    budget: Budget,
    examined: Callable[[Sample], tuple[Sample, bool]],
) -> Integrand:
    """Describe a density of θ to the sampler, with rounds of draws that suit its cost."""
    first = affordable(density, FIRST_PILOT, FIRST_PILOT // 3)
    first = max(first, 8 * density.dim * len(found.modes))
    fewest = affordable(density, 4 * FEWEST_CHEAP, 4 * FEWEST_COSTLY) // 4
    return Integrand(
        Folded(density, found.fold) if found.fold else density,
        pilot_sizes=[min(first * 2**done, max(N_PILOT, 4 * first)) for done in range(ROUNDS)],
        fewest_draws=max(fewest, 16 * density.dim, budget.n_draws),
        least_efficiency=MIN_EFFICIENCY,
        advice=ADVICE,
        examined=examined,
    )


def _integrand(
    density: Collapsed, found: Outline, rng: np.random.Generator, budget: Budget
) -> Integrand:
    """Describe the collapsed density to the sampler. A whole draw is θ followed by the latents."""
    fold, undefined = found.fold, [np.empty((0, density.dim))]

    def completed(thetas: Array) -> tuple[Array, Array]:
        # Under a fold, the density is evaluated at a random mirror image of each θ. So the draws
        # cover all the images, and the estimate is unbiased even if the images differ.
        images = fold.unfolded(thetas, rng) if fold else thetas
        _, logps, latents = map(np.array, zip(*density.evaluate(images), strict=True))
        undefined.append(thetas[np.isnan(logps)])
        return logps + (log_factor(fold, thetas) if fold else 0.0), np.hstack([images, latents])

    def examined(drawn: Sample) -> tuple[Sample, bool]:
        checks = _checks(drawn, np.vstack(undefined))
        del undefined[1:]  # a further sample starts afresh
        return drawn._replace(result=drawn.result.checked(*checks)), True

    integrand = _sized(density, found, budget, examined)
    return replace(integrand, completed=completed, whole_dim=density.layout.density.dim)


def _checks(drawn: Sample, undefined: Array) -> tuple[Check, Check]:
    """Check that there were enough draws, and that the density is defined near the posterior.

    `undefined` holds the draws of θ at which the density was NaN.
    """
    low, high = drawn.points.min(axis=0), drawn.points.max(axis=0)
    is_near = (np.abs(undefined - (low + high) / 2) <= NEAR * (high - low)).all(axis=1)
    too_few = (
        "There were too few draws to judge whether importance sampling worked; raise max_seconds."
    )
    advice = "The density is NaN near the posterior; restrict the prior to where it is defined."
    return (
        Check.at_least("draws", len(drawn.log_weights), FEWEST_COSTLY // 2, too_few),
        Check.at_most("inner integrals that failed", is_near.sum(), 0, advice),
    )


def _recentred(density: Collapsed, mode: Mode) -> Mode:
    """Move a mode of Laplace's approximation towards the mode of the unbiased density.

    The error of Laplace's approximation varies with θ, and on much data it displaces the mode by
    several sds.
    """
    affine, unrestricted = mode.affine, density.unrestricted()
    if density.layout.quadratic or not mode.regular:
        return mode
    for _ in range(ROUNDS):
        slope = np.nan_to_num(differences(unrestricted, affine, 2.0)[1], posinf=0, neginf=0)
        # Skew, or the noise of the inner integrals, can explain a slope this small.
        if slope @ slope < max(1, density.dim / 10):
            break
        affine = affine.moved(affine.to_x(DAMPING * slope))
    after, before = log_joint(unrestricted, np.array([affine.center, mode.center]))
    return mode if after < before else replace(mode, affine=affine)


def _within_restriction(
    density: Collapsed, whole: Mixture, fold: Fold | None, rng: np.random.Generator
) -> Mixture:
    """Return the proposal, refitted to those of its draws that satisfy a restriction on θ.

    The search for modes ignores any restriction. So if the data speak against a restriction, few
    draws of the `whole` proposal satisfy it.
    """
    proposal = whole
    for _ in range(ROUNDS if density.layout.restricts_parameters else 0):
        points = proposal.draw(N_RESTRICTING, rng)
        images = fold.unfolded(points, rng) if fold else points
        allowed = np.array(list(map(density.allows, images)))
        if allowed.mean() > MOSTLY_ALLOWED:
            break
        logps = np.where(allowed, whole.log_density(points), -np.inf)
        if allowed.sum() < FEWEST_ALLOWED:
            wider = tuple(affine.stretched(1.5) for affine in proposal.components)
            proposal = replace(proposal, components=wider)
        else:
            proposal = proposal.adapted(points, logps, logps - proposal.log_density(points))
    return proposal
