"""L-BFGS from many starts at once.

Library optimisers take one start at a time, or need their loop compiled with the model, which
costs more than all the rest of an estimate. Here each iteration is one batched evaluation.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

import numpy as np

from marglik.compat import Array
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, log_joint, log_joint_and_gradient, or_flat
from marglik.numerics.proposals.affine import Affine

# How many recent steps are remembered, each with its change of gradient. This and `SUFFICIENT` are
# the usual values of Nocedal and Wright (2006).
MEMORY = 6
# The fraction of the gain predicted by the slope that a step must achieve (Armijo's condition).
SUFFICIENT = 1e-4
# The fraction by which the slope must fall for a pair to be remembered (Wolfe's condition).
CURVED = 0.05
# The factor on the next step's length, after a step too short to measure any curvature.
LONGER = 4.0
# The factor on the next step's length, after a step so long that it was rejected.
SHORTER = 0.2
# The predicted further gain, in nats, below which an ascent has converged.
CONVERGED = 1e-9


def with_slopes(
    density: Density,
    points: Array,
    affine: Affine,
    precision: float = CONVERGED,
    one_sided: bool = False,
    floor: Array | float = -np.inf,
) -> tuple[Array, Array]:
    """Return the log joint at each point, and its gradient in the coordinates of `affine`.

    If the density has no gradient, finite differences stand in for it. They are skipped at points
    whose log joint is below `floor`, where the slopes are left at zero. Differences that are
    `one_sided` cost half as much as central ones.
    """
    if density.has_gradient:
        logps, gradient = log_joint_and_gradient(density, points)
        return logps, or_flat(affine.pull_back(gradient))
    # Over this step, in sds, the log density changes by more than `precision`.
    step = np.sqrt(10 * precision)
    ahead = affine.scale.T
    shifts = step / 10 * ahead if one_sided else step * np.concatenate([ahead, -ahead])
    logps, slopes = log_joint(density, points), np.zeros((len(points), len(ahead)))
    if (wanted := logps >= floor).any():
        near = (points[wanted, None] + shifts).reshape(-1, points.shape[1])
        around = log_joint(density, near).reshape(wanted.sum(), -1)
        if one_sided:
            slopes[wanted] = (around - logps[wanted, None]) / (step / 10)
        else:
            slopes[wanted] = np.subtract(*np.split(around, 2, axis=1)) / (2 * step)
    return logps, or_flat(slopes)


def ascend(
    density: Density,
    starts: Array,
    affine: Affine,
    n_steps: int,
    budget: Budget,
    arrived: Callable[[Array], Array] | None = None,
    precision: float = CONVERGED,
    one_sided: bool = False,
    held: Array | None = None,
) -> tuple[Array, Array]:
    """Run L-BFGS from every start, and return the end points and the log joint at each.

    `starts` is shaped (start, dim), and each start has its own line search. A start stops when its
    predicted gain is less than `precision`, or when ``arrived(points)`` says that it has reached a
    known maximum. Each row of `held` is a unit vector, in whitened coordinates, along which its
    start may not move.
    """

    def evaluate(points: Array, floor: Array | float) -> tuple[Array, Array]:
        logps, slopes = with_slopes(density, points, affine, precision, one_sided, floor)
        if held is not None:
            slopes = slopes - np.vecdot(slopes, held[index])[:, None] * held[index]
        return logps, slopes

    ends, index = starts.copy(), np.arange(len(starts))
    x = starts.copy()
    logp, slope = evaluate(x, -np.inf)
    logps = logp.copy()
    # The inverse curvature along the last step scales the initial inverse Hessian.
    scaling = 1 / np.maximum(np.linalg.norm(slope, axis=1), 1)
    length = np.ones(len(x))
    history: deque[tuple[Array, Array, Array]] = deque(maxlen=MEMORY)

    for _ in range(n_steps):
        if budget.expired:
            break
        step = length[:, None] * _direction(slope, scaling, history)
        predicted = np.vecdot(step, slope)
        trial = x + affine.linear(step)
        floor = logp + SUFFICIENT * np.maximum(predicted, 0)
        new_logp, new_slope = evaluate(trial, floor)
        accept = new_logp >= floor

        change = slope - new_slope
        curvature = np.vecdot(step, change)
        useful = (
            accept & (curvature > CURVED * predicted) & np.isfinite(curvature) & (predicted > 0)
        )
        if useful.any():
            pair = np.where(useful[:, None], [step, change], 0)
            history.append((pair[0], pair[1], np.where(useful, 1 / curvature, 0)))
        scaling = np.where(useful, curvature / np.vecdot(change, change), scaling)
        length = np.where(useful, 1.0, length * np.where(accept, LONGER, SHORTER))
        for old, new in ((x, trial), (logp, new_logp), (slope, new_slope)):
            old[accept] = new[accept]
        ends[index], logps[index] = x, logp

        active = (np.abs(predicted) > precision) | (accept & ~useful & (predicted > 0))
        if arrived is not None:
            active &= ~arrived(x)
        if not active.any():
            break
        if active.sum() <= 0.75 * len(x):  # Dropping the finished starts copies every array.
            x, logp, slope = x[active], logp[active], slope[active]
            scaling, length, index = scaling[active], length[active], index[active]
            history = deque(((s[active], y[active], r[active]) for s, y, r in history), MEMORY)
    return ends, logps


def _direction(slope: Array, scaling: Array, history: deque[tuple[Array, Array, Array]]) -> Array:
    """Return each start's search direction, by the two-loop recursion (Nocedal 1980)."""
    direction, alphas = slope.copy(), []
    for step, change, inverse in reversed(history):
        alphas.append(inverse * np.vecdot(step, direction))
        direction -= alphas[-1][:, None] * change
    direction *= scaling[:, None]
    for (step, change, inverse), alpha in zip(history, reversed(alphas), strict=True):
        direction += (alpha - inverse * np.vecdot(change, direction))[:, None] * step
    return direction
