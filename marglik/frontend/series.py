"""Cutting a model's data off after its first rows, where the rows are ordered in time."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import MvNormalRV
from pymc.distributions.timeseries import GARCH11RV, AutoRegressiveRV, EulerMaruyamaRV, RandomWalkRV
from scipy.sparse import csr_array

from marglik import inputs
from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend.copies import view_of
from marglik.frontend.graph.numpy_mode import Batched, without_compiler
from marglik.frontend.graph.ops import Tensor, does
from marglik.frontend.graph.summands import summands
from marglik.frontend.joint import MATRIX_ELEMENTS, joint_variables
from marglik.frontend.pymc_private import log_density_of_op
from marglik.frontend.target import Target

# The time series whose log densities accept values of any length.
_RECURRENCES = AutoRegressiveRV, EulerMaruyamaRV, GARCH11RV


def row_numbers(target: Target) -> Array:
    """For each observation, its index along the first axis of its variable."""
    shapes = target.compiled.graph.row_shapes.values()
    rows = (np.repeat(np.arange((*shape, 1)[0]), math.prod(shape[1:])) for shape in shapes)
    return np.concatenate([np.empty(0, dtype=int), *rows])


def number_of_rows(target: Target) -> int:
    """The number of times at which the model has data."""
    observed, series = target.observed, _series(target)
    if target.structure.imputed:
        raise EvidenceError(
            "The data have missing values, so their rows cannot be counted; observe only the rows "
            "that you have, as in mu[seen] and y[seen]."
        )
    lengths = {
        name: x.shape[-1] if name in series else (*x.shape, 1)[0] for name, x in observed.items()
    }
    if len(set(lengths.values())) > 1:
        raise EvidenceError(
            f"The observed variables {quoted(lengths)} have different numbers of rows, so their "
            "order in time is unknown; give each a row for every time."
        )
    return max(lengths.values(), default=0)


def first_rows(target: Target, min_rows: Any) -> Target:
    """Return the target whose data end after the first `min_rows` rows.

    Independent rows are masked. A series with one joint density is replaced by a Potential that
    holds the density of its first values.
    """
    model, observed, n = target.model, target.observed, inputs.whole("min_rows", min_rows, 1)
    if n >= (total := number_of_rows(target)):
        raise EvidenceError(f"min_rows is {n}, and the data have {total} rows; pass fewer.")
    series = {
        name: _log_density_of_first(model[name], observed[name], n) for name in _series(target)
    }
    if series:
        past = view_of(model)
        past.observed_RVs = [rv for rv in model.observed_RVs if rv.name not in series]
        for name, term in series.items():
            term.name = f"{name} in the first rows"
            past.potentials.append(term)
        target = Target(past, target.prior_potentials, [term.name for term in series.values()])
    return target.with_rows(row_numbers(target) < n) if target.model.observed_RVs else target


def row_terms(target: Target) -> Callable[[Array], Array]:
    """Return a function for each row's log likelihood given the earlier rows, shaped (draw, row).

    The terms of a series' initial values are left at 0.
    """
    graph, series, n_rows = target.compiled.graph, _series(target), number_of_rows(target)
    owners = np.repeat(list(graph.row_shapes), [math.prod(x) for x in graph.row_shapes.values()])
    separate = np.flatnonzero(~np.isin(owners, series))
    by_row = csr_array(
        (np.ones(len(separate)), (np.arange(len(separate)), row_numbers(target)[separate])),
        shape=(len(separate), n_rows),
    )
    model = target.compiled.model
    with without_compiler():
        parts = [x for name in series for x in _steps(model[name], target.observed[name])]
        steps = (
            Batched([graph.point], graph.at_point(model.replace_rvs_by_values(parts)))
            if parts
            else None
        )

    def of_chunk(points: Array) -> Array:
        terms = (
            target.density.pointwise(points)[:, separate] @ by_row
            if len(separate)
            else np.zeros((len(points), n_rows))
        )
        for part in steps(points) if steps else ():
            if n_rows / 2 < (length := part.shape[-1]):  # A shorter one is for the initial values.
                terms[:, n_rows - length :] += part.reshape(len(points), -1, length).sum(axis=1)
        return terms

    size = max(4, MATRIX_ELEMENTS // (n_rows**2 if series else target.n_observations))
    return lambda x: np.concatenate([of_chunk(x[i : i + size]) for i in range(0, len(x), size)])


def _series(target: Target) -> list[str]:
    """The observed variables whose rows share one density, and lie along their last axis."""
    return [
        joint.name
        for joint in joint_variables(target)
        if joint.is_whole or does(target.model[joint.name].owner, RandomWalkRV, *_RECURRENCES)
    ]


def _steps(rv: Tensor, values: Array) -> list[Tensor]:
    """The log densities that a series sums, with time along the last axis of each."""
    if does(node := rv.owner, MvNormalRV):
        mean, covariance = node.op.dist_params(node)
        root = pt.linalg.cholesky(covariance)
        innovations = pt.linalg.solve_triangular(root, values - mean, lower=True)
        return [-(innovations**2 + np.log(2 * np.pi)) / 2 - pt.log(pt.diagonal(root))]
    return [x for x in summands(_log_density_of_first(rv, values, values.shape[-1])) if x.ndim]


def _log_density_of_first(rv: Tensor, values: Array, n: int) -> Tensor:
    """The joint log density of the first `n` values of a series, as a scalar graph."""
    node, first = rv.owner, pt.as_tensor(values[..., :n])
    if does(node, *_RECURRENCES):
        if n < (order := getattr(node.op, "ar_order", 1)):
            raise EvidenceError(f"min_rows must cover the {order} initial values of {rv.name!r}.")
        return log_density_of_op(node.op, (first,), *node.inputs).sum()
    if does(node, RandomWalkRV) and node.op.ndim_supp == 1:
        start, steps = node.inputs[:2]
        step_logps = pm.logp(steps, np.diff(values))[..., : n - 1]
        return pm.logp(start, values[..., 0]).sum() + step_logps.sum()
    if does(node, MvNormalRV) and values.ndim == 1:
        mean, covariance = node.op.dist_params(node)
        return pm.logp(pm.MvNormal.dist(mean[:n], covariance[:n, :n]), first)
    raise EvidenceError(
        f"The entries of {rv.name!r} share one density, which cannot be cut in time; write it row "
        "by row, with earlier values as predictors."
    )
