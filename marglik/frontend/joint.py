"""Observed variables whose entries share one density, and so are not scored one by one."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.multivariate import MvNormalRV

from marglik.compat import Array
from marglik.frontend.graph.numpy_mode import MODE, Batched
from marglik.frontend.graph.ops import does
from marglik.frontend.target import Target

MATRIX_ELEMENTS = 2**22  # of the covariances held at once


class Joint(NamedTuple):
    """A variable with more entries than terms, which are `rows` of the pointwise likelihood."""

    name: str
    rows: slice
    is_imputed: bool
    is_normal: bool

    @property
    def is_whole(self) -> bool:
        """Whether leaving out one of its terms would score no observation against the others."""
        return self.is_imputed or self.rows.stop - self.rows.start == 1


def joint_variables(target: Target) -> list[Joint]:
    """In the order of the pointwise likelihood."""
    found, start, observed = [], 0, target.observed
    for name, shape in target.compiled.graph.row_shapes.items():
        rows, node = slice(start, start := start + math.prod(shape)), target.model[name].owner
        imputed = does(node, PartialObservedRV) and bool(node.op.ndim_supp)
        if imputed or observed[name].size > math.prod(shape):
            node = node.inputs[0].owner if imputed else node
            found.append(Joint(name, rows, imputed, does(node, MvNormalRV)))
    return found


def conditional_log_likelihood(target: Target, joint: Joint, draws: Array) -> Array:
    """Each observed entry of a joint Normal given the others, shaped (draw, entry).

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
    function, parts = Batched([graph.point], wanted), []
    size = max(1, MATRIX_ELEMENTS // function(draws[:1])[1].size)
    for start in range(0, len(draws), size):
        residual, matrices = function(draws[start : start + size])
        precision = np.linalg.inv(matrices[:1] if not matrices.strides[0] else matrices)
        precision = np.expand_dims(precision, tuple(range(1, residual.ndim + 2 - precision.ndim)))
        pull, diagonal = (
            (precision @ residual[..., None])[..., 0],
            np.diagonal(precision, 0, -2, -1),
        )
        each = (np.log(diagonal / (2 * np.pi)) - pull**2 / diagonal) / 2
        parts.append(each[:, np.broadcast_to(seen, each.shape[1:])])
    return np.concatenate(parts)
