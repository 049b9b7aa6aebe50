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
# The points along a coordinate in each test for ripples, and the fewest turns that pass it. Among
# ripples, two points in three are turns, and one coordinate in a thousand fails the first test.
# That test is cheap, and the second leaves out a coordinate with under a dozen peaks.
TURNS = {16: 5, 64: 26}
# The most coordinates that are tested for ripples.
MOST_TESTED = 64
# The share of max_evaluations for the first test.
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
    n_first = min(TURNS)
    n_points = affordable(density, MOST_TESTED * n_first, MAX_SCANNED * n_first)
    n_tested = budget.within(n_points, TEST_SHARE) // n_first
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


def rugged_among(density: Density, coordinates: Array, point: Array, prior_draws: Array) -> Array:
    """Return those `coordinates` along which the density turns many times between rise and fall.

    Each is moved in turn from the `point` to its values in some of the `prior_draws`.
    """
    for n_points, fewest in TURNS.items():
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
