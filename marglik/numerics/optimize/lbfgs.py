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

# The first two are Nocedal and Wright's (2006) usual values.
MEMORY = 6  # pairs of steps and changes of gradient
SUFFICIENT = 1e-4  # share of the gain that the slope promises, in Armijo's condition
CURVED = 0.05  # share by which the slope must fall, in Wolfe's, for a pair to be remembered
LONGER, SHORTER = 4.0, 0.2  # the next step, after one too short to feel curvature or one too long
CONVERGED = 1e-9  # nats still promised


def with_slopes(
    density: Density,
    points: Array,
    affine: Affine,
    precision: float = CONVERGED,
    one_sided: bool = False,
    floor: Array | float = -np.inf,
) -> tuple[Array, Array]:
    """The log joint and its gradient in whitened coordinates, by differences if need be.

    None are taken at a point below the `floor`. Those that are `one_sided` cost half as much.
    """
    if density.has_gradient:
        logps, gradient = log_joint_and_gradient(density, points)
        return logps, or_flat(affine.pull_back(gradient))
    step = np.sqrt(10 * precision)  # in sds, over which the density changes by more than that
    ahead = affine.scale.T
    shifts = step / 10 * ahead if one_sided else step * np.concatenate([ahead, -ahead])
    logps, slopes = log_joint(density, points), np.zeros(points.shape)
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
    """Run L-BFGS from every start, each with its own line search; return the ends and heights.

    A start stops when it is promised less than `precision`, or has `arrived` at a known end.
    Each may have a unit vector in whitened coordinates along which it is `held` still.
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
    gain = 1 / np.maximum(np.linalg.norm(slope, axis=1), 1)  # inverse curvature of the last step
    length = np.ones(len(x))
    history: deque[tuple[Array, Array, Array]] = deque(maxlen=MEMORY)

    for _ in range(n_steps):
        if budget.expired:
            break
        step = length[:, None] * _direction(slope, gain, history)
        promise = np.vecdot(step, slope)
        trial = x + affine.linear(step)
        floor = logp + SUFFICIENT * np.maximum(promise, 0)
        new_logp, new_slope = evaluate(trial, floor)
        accept = new_logp >= floor

        change = slope - new_slope
        curvature = np.vecdot(step, change)
        useful = accept & (curvature > CURVED * promise) & np.isfinite(curvature) & (promise > 0)
        if useful.any():
            pair = np.where(useful[:, None], [step, change], 0)
            history.append((pair[0], pair[1], np.where(useful, 1 / curvature, 0)))
        gain = np.where(useful, curvature / np.vecdot(change, change), gain)
        length = np.where(useful, 1.0, length * np.where(accept, LONGER, SHORTER))
        for old, new in ((x, trial), (logp, new_logp), (slope, new_slope)):
            old[accept] = new[accept]
        ends[index], logps[index] = x, logp

        going = (np.abs(promise) > precision) | (accept & ~useful & (promise > 0))
        if arrived is not None:
            going &= ~arrived(x)
        if not going.any():
            break
        if going.sum() <= 0.75 * len(x):  # enough have stopped to be worth the copies
            x, logp, slope = x[going], logp[going], slope[going]
            gain, length, index = gain[going], length[going], index[going]
            history = deque(((s[going], y[going], r[going]) for s, y, r in history), MEMORY)
    return ends, logps


def _direction(slope: Array, gain: Array, history: deque[tuple[Array, Array, Array]]) -> Array:
    """The two-loop recursion (Nocedal 1980), row by row."""
    direction, shares = slope.copy(), []
    for step, change, inverse in reversed(history):
        shares.append(inverse * np.vecdot(step, direction))
        direction -= shares[-1][:, None] * change
    direction *= gain[:, None]
    for (step, change, inverse), share in zip(history, reversed(shares), strict=True):
        direction += (share - inverse * np.vecdot(change, direction))[:, None] * step
    return direction
