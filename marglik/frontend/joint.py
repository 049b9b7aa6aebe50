"""Observed variables whose entries share one density, and so are not scored one by one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.multivariate import MvNormalRV

from marglik.compat import Array
from marglik.frontend.graph.numpy_mode import MODE, Batched
from marglik.frontend.graph.ops import does
from marglik.frontend.target import Target
from marglik.numerics.density import Density
from marglik.numerics.leave_one_out import ByEntry

# The most elements of covariance matrices that are held in memory at once.
MATRIX_ELEMENTS = 2**22


class Joint(NamedTuple):
    """An observed variable that has more entries than terms in the likelihood.

    `rows` is the position of its terms in the pointwise log likelihood.
    """

    name: str
    rows: slice
    is_imputed: bool
    is_normal: bool

    @property
    def is_whole(self) -> bool:
        """Whether it has a single term or missing entries, so that no term can be left out."""
        return self.is_imputed or self.rows.stop - self.rows.start == 1


def joint_variables(target: Target) -> list[Joint]:
    """The observed variables with a joint density, in the order of the pointwise likelihood."""
    found, start, observed = [], 0, target.observed
    for name, shape in target.compiled.graph.row_shapes.items():
        rows, node = slice(start, start + math.prod(shape)), target.model[name].owner
        start = rows.stop
        imputed = does(node, PartialObservedRV) and bool(node.op.ndim_supp)
        if imputed or observed[name].size > math.prod(shape):
            node = node.inputs[0].owner if imputed else node
            found.append(Joint(name, rows, imputed, does(node, MvNormalRV)))
    return found


def by_entry(target: Target, joints: list[Joint]) -> Density:
    """Return the density in which each entry of the Normal `joints` counts as an observation."""
    if not joints:
        return target.density
    mask, observed = np.zeros(target.n_observations, dtype=bool), target.observed
    for joint in joints:
        mask[joint.rows] = True
    functions = [_conditionals(target, joint) for joint in joints]
    n_rows = int((~mask).sum()) + sum(observed[joint.name].size for joint in joints)
    return ByEntry(target.density, mask, n_rows, lambda x: np.hstack([f(x) for f in functions]))


def _conditionals(target: Target, joint: Joint) -> Callable[[Array], Array]:
    """Return a function for the log density of each observed entry given the other entries.

    References
    ----------
    Bürkner, Gabry and Vehtari (2021), Efficient leave-one-out cross-validation for Bayesian
    non-factorized normal and Student-t models.
    """
    model, graph = target.compiled.model, target.compiled.graph
    value, node, seen = model[joint.name], model[joint.name].owner, True
    if joint.is_imputed:  # PyMC keeps the joined array under the user's own name
        value, seen = model[joint.name.removesuffix("_observed")], ~node.inputs[1].eval(mode=MODE)
        node = node.inputs[0].owner
    mean, covariance = node.op.dist_params(node)
    wanted = graph.at_point(model.replace_rvs_by_values([value - mean, covariance]))
    function = Batched([graph.point], wanted)
    size = max(1, MATRIX_ELEMENTS // function(np.zeros((1, graph.dim)))[1].size)

    def of_chunk(points: Array) -> Array:
        residual, matrices = function(points)
        precision = _inverses(matrices if matrices.strides[0] else matrices[:1])
        precision = np.expand_dims(precision, tuple(range(1, residual.ndim + 2 - precision.ndim)))
        scaled_residual, diagonal = (
            (precision @ residual[..., None])[..., 0],
            precision.diagonal(0, -2, -1),
        )
        logps = (np.log(diagonal / (2 * np.pi)) - scaled_residual**2 / diagonal) / 2
        return logps[:, np.broadcast_to(seen, logps.shape[1:])]

    return lambda x: np.concatenate([of_chunk(x[i : i + size]) for i in range(0, len(x), size)])


def _inverses(matrices: Array) -> Array:
    """Invert a stack of matrices, with NaN for any that is singular.

    A covariance far out in the prior's tail may be singular.
    """
    try:
        return np.linalg.inv(matrices)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.full(matrices.shape, np.nan)
        return np.concatenate([_inverses(half) for half in np.array_split(matrices, 2)])
