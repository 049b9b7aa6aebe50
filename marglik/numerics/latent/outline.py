"""The modes and long tails of the global parameters, from which their proposal starts.

Each value of the collapsed density needs a factorisation, so the search can afford few starts. It
uses four kinds of start: draws of the prior, the point to which the likelihood alone leads, points
at which the latents' scales are wide, and the mirror images of the modes that it has found.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, Tempered, affordable, log_joint
from marglik.numerics.integral import TOLERATED
from marglik.numerics.optimize.lbfgs import ascend
from marglik.numerics.optimize.maxima import STEPS_ALONE, Maxima, with_mass
from marglik.numerics.optimize.mirrors import MaximaUpToSigns, log_offsets
from marglik.numerics.optimize.newton import Mode
from marglik.numerics.optimize.scales import with_wide_scales
from marglik.numerics.optimize.tails import FURTHEST, ROUGH, long_tails
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.symmetry.signs import SignFold
from marglik.results import Check

# The prior draws among which the starts are chosen.
N_DRAWS = 32
# The number of starts for a costly density.
FEWEST_STARTS = 2
# The number of starts for a cheap density.
MOST_STARTS = 16
# The gradients that one start is expected to take. Each is counted as dim + 1 evaluations.
PER_START = 50
# The share of max_evaluations that the starts are expected to take between them.
STARTS_SHARE = 0.02
# The fractions of the way from the initial point to a prior draw at which starts lie, in turn. The
# draws of a vague prior are slow to climb from.
SHRINKAGES = (1, 1, 0.3, 0.01)
# The nats by which an unfinished climb must be above every maximum to show that one was missed.
HIGHER = 1.0
ADVICE = (
    "The posterior of the global parameters (all but the latent variables, such as random effects) "
    "has many modes or a ridge; constrain their signs or their order."
)


@dataclass(frozen=True)
class Outline:
    """The `modes`, heaviest first, and Gaussians along their long `tails`.

    If there is a `fold`, each mode also stands for its mirror images under that fold.
    """

    modes: tuple[Mode, ...]
    tails: tuple[Mode, ...] = ()
    checks: tuple[Check, ...] = ()
    fold: SignFold | None = None


def outline(
    density: Density,
    rng: np.random.Generator,
    budget: Budget,
    exact: Density | None = None,
    widened: Callable[[Maxima], Iterator[Array]] = with_wide_scales,
    starts: Sequence[Array] = (),
) -> Outline | None:
    """Return the modes and tails of a density, or None if its highest point is no smooth maximum.

    Symmetries are read from the `exact` density, if the density that is climbed has an error that
    would hide them. `widened` yields the starts at which scales are wide. Any `starts` that are
    given take the place of the prior's draws.
    """
    budget.report("Searching for modes", 0)
    draws = density.draw_prior(max(N_DRAWS, 2 * (budget.n_starts or 0)), rng).points
    points = _within_reach(density, draws, rng)
    maxima = MaximaUpToSigns(density, exact or density, Affine.around(points), rng, budget)
    first = starts or _from_prior(maxima, points)
    kinds = first, _from_likelihood(maxima), widened(maxima), maxima.images()
    for start in chain(*kinds):
        if maxima.are_too_many or (maxima.found and budget.expired):
            break
        maxima.climb(start[None])
    if not maxima.regular or not with_mass(maxima.found)[0].regular:
        return None
    # The width of an unfinished climb means nothing, so its height is compared too.
    highest = max(mode.log_density for mode in maxima.regular)
    if any(mode.log_density > highest + HIGHER for mode in maxima.irregular):
        return None

    modes, fold = maxima.folded()
    # As a scale goes to zero the likelihood levels off, so mass can lie beyond a tail's end.
    tails, plateau = list[Mode](), 0.0
    for mode in (mode for mode in modes if mode.regular):
        along_tails, on_plateau = long_tails(density, mode, draws, budget)
        tails += along_tails
        plateau += on_plateau * np.exp(mode.log_mass - modes[0].log_mass)
    advice = (
        "Part of the posterior lies where a scale parameter is almost zero, and that part was not "
        "integrated; give the scale a less vague prior."
    )
    checks = (
        Check.at_most("modes of the global parameters", len(maxima.found), maxima.most, ADVICE),
        Check.at_most("mass on a scale's plateau", plateau, TOLERATED, advice),
        budget.in_time(),
    )
    return Outline(modes, tuple(tails), checks, fold)


def _within_reach(density: Density, draws: Array, rng: np.random.Generator) -> Array:
    """Return the prior draws as starts from which a climb is feasible.

    A coordinate that could not be drawn is scattered around the initial point. A log or logit
    coordinate that lies far from the initial point is brought nearer.
    """
    points = np.where(np.isnan(draws), density.initial_point + rng.normal(size=draws.shape), draws)
    offsets = log_offsets(density, points)
    return points - offsets + np.clip(offsets, -FURTHEST / 2, FURTHEST / 2)


def _from_prior(maxima: Maxima, points: Array) -> Iterator[Array]:
    """Yield starts among the prior's `points`, some of them moved towards the initial point.

    The highest comes first, and others of the highest three quarters follow in random order.
    """
    density, budget, origin = maxima.density, maxima.budget, maxima.density.initial_point
    n_tried = max(affordable(density, 8 * N_DRAWS, 4 * N_DRAWS) // 8, 2 * (budget.n_starts or 0))
    shrunk = origin + np.resize(SHRINKAGES, n_tried)[:, None] * (points[:n_tried] - origin)
    logps = log_joint(density, shrunk)
    order = np.argsort(-logps)[: max(1, np.isfinite(logps).sum() * 3 // 4)]

    per_start = PER_START * (density.dim + 1)
    most = budget.within(MOST_STARTS * per_start, STARTS_SHARE)
    n_starts = max(FEWEST_STARTS, affordable(density, most, 0) // per_start)
    yield from shrunk[[order[0], *maxima.rng.permutation(order[1:])]][: budget.n_starts or n_starts]


def _from_likelihood(maxima: Maxima) -> Iterator[Array]:
    """Yield the point to which the likelihood alone leads from the heaviest regular mode."""
    for best in with_mass(maxima.regular)[:1]:
        likelihood, start = Tempered(maxima.density, prior_power=0), best.center[None]
        yield ascend(
            likelihood, start, best.affine, STEPS_ALONE, maxima.budget, None, ROUGH, one_sided=True
        )[0][0]
