"""Finding the coordinates in which no slope leads to a peak, so that they must be scanned.

For example, the likelihood of a source's location changes only near a sensor, and that of a
transit's time changes only in steps. Such a coordinate is flat. A coordinate such as an unknown
period is rugged, since its slope leads only to the nearest of thousands of ripples.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, affordable, log_joint
from marglik.numerics.optimize.scan import MAX_SCANNED, Kinds, scan
from marglik.numerics.optimize.survey import FEW, Survey

# A coordinate is flat if its median slope changes the log likelihood by less than this many nats
# over a typical distance between prior draws.
FLAT = 1e-3
# The most points at which the slopes are measured.
N_PROBES = 128
# The share of max_evaluations for those points.
PROBES_SHARE = 0.002
# The points along a coordinate at which the density is evaluated, to count how often it turns
# between rise and fall. Among fine ripples, it turns at two points in three.
N_ALONG = 64
# The fewest turns of a rugged coordinate. It takes over a dozen peaks to make so many, and the
# search for modes can find fewer peaks than that without a scan.
FEWEST_TURNS = 26
# The points of a cheap first count, which rules out most coordinates.
N_FIRST = 16
# The fewest turns in that count. Fine ripples make fewer less than once in a thousand times.
FEWEST_FIRST = 3
# The most coordinates that are tested for ripples.
MOST_TESTED = 64
# The share of max_evaluations for their first count.
TEST_SHARE = 0.01


@np.errstate(all="ignore")
def with_scan(
    density: Density,
    survey: Survey,
    rng: np.random.Generator,
    budget: Budget,
    ends: Array | None = None,
) -> Survey:
    """Return the survey with a scan of its flat and rugged coordinates, if it has any.

    At draws of the prior, the misfit of the other coordinates can hide the ripples. So the `ends`
    of a search that failed may be given, and ripples are then looked for from the highest of them.
    """
    prior_draws = survey.points[np.isfinite(survey.log_prior)]
    if ends is None:
        highest = survey.points[survey.log_joint.argmax()]
    else:
        highest = ends[log_joint(density, ends).argmax()]
    n_points = affordable(density, MOST_TESTED * N_FIRST, MAX_SCANNED * N_FIRST)
    n_tested = budget.within(n_points, TEST_SHARE) // N_FIRST
    # A period or a position is seldom part of a long vector, so the small variables come first.
    blocks = sorted((b for b in density.structure.blocks if not b.discrete), key=lambda b: b.size)
    tested = [i for block in blocks for i in range(density.dim)[block.span]][:n_tested]
    kinds = Kinds(rugged_among(density, np.array(tested, dtype=int), highest, prior_draws))
    if ends is None and density.has_gradient:
        kinds = _with_flat(kinds, density, survey, budget)
    if not 0 < len(kinds.coordinates) <= MAX_SCANNED:
        return survey
    starts = survey.starts(rng) if ends is None else ends
    return replace(survey, scan=scan(density, kinds, starts, prior_draws, rng, budget))


def rugged_among(
    density: Density,
    coordinates: Array,
    point: Array,
    prior_draws: Array,
    n_turns: int = FEWEST_TURNS,
) -> Array:
    """Return those `coordinates` along which the density turns at least `n_turns` times.

    Each is moved in turn from the `point` to its values in some of the `prior_draws`.
    """
    for n_points, fewest in (N_FIRST, FEWEST_FIRST), (N_ALONG, n_turns):
        if not len(coordinates):
            break
        values = np.sort(prior_draws[:n_points, coordinates], axis=0).T
        lines = np.tile(point, (*values.shape, 1))
        lines[np.arange(len(coordinates)), :, coordinates] = values
        logps = log_joint(density, lines.reshape(-1, density.dim)).reshape(values.shape)
        coordinates = coordinates[np.array(list(map(_n_turns, logps))) >= fewest]
    return coordinates


def _n_turns(logps: Array) -> int:
    """Count the changes between rise and fall, leaving out the steps that are nearly level."""
    steps = np.diff(logps[np.isfinite(logps)])
    return int(np.count_nonzero(np.diff(steps[np.abs(steps) > FLAT] > 0)))


def _with_flat(kinds: Kinds, density: Density, survey: Survey, budget: Budget) -> Kinds:
    """Add the flat coordinates, unless there would then be too many, and mark the stepped ones."""
    n_probes = budget.within(affordable(density, N_PROBES, FEW), PROBES_SHARE, FEW)
    probes = survey.points[np.isfinite(survey.log_joint)][:n_probes]
    slopes = np.abs(density.gradients(probes, 0.0, 1.0)[2])
    # An entry with no slope anywhere, in a variable that has some, is one that no datum reads.
    is_read = (slopes > 0).any(axis=0)
    is_read |= density.structure.mask(lambda block: not is_read[block.span].any())
    is_read &= density.structure.mask(lambda block: block.in_likelihood and not block.discrete)
    promised = np.median(slopes, axis=0) * np.median(np.abs(probes - probes[::-1]), axis=0)
    both = kinds._replace(flat=np.flatnonzero(is_read & (promised < FLAT)))
    kinds = both if len(both.coordinates) <= MAX_SCANNED else kinds
    return kinds._replace(stepped=kinds.coordinates[~slopes[:, kinds.coordinates].any(axis=0)])
