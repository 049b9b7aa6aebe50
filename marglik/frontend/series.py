"""Cutting a model's data off after its first rows, where the rows are ordered in time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import MvNormalRV
from pymc.distributions.timeseries import GARCH11RV, AutoRegressiveRV, EulerMaruyamaRV, RandomWalkRV

from marglik import inputs
from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend.copies import view_of
from marglik.frontend.graph.ops import Tensor, does
from marglik.frontend.joint import joint_variables
from marglik.frontend.pymc_private import log_density_of_op
from marglik.frontend.target import Target

# The time series whose log densities accept values of any length.
_RECURRENCES = AutoRegressiveRV, EulerMaruyamaRV, GARCH11RV


def row_numbers(target: Target) -> Array:
    """For each observation, its index along the first axis of its variable."""
    shapes = target.compiled.graph.row_shapes.values()
    rows = (np.repeat(np.arange((*shape, 1)[0]), math.prod(shape[1:])) for shape in shapes)
    return np.concatenate([np.empty(0, dtype=int), *rows])


def first_rows(target: Target, min_rows: Any) -> Target:
    """Return the target whose data end after the first `min_rows` rows.

    Independent rows are masked. A series with one joint density is replaced by a Potential that
    holds the density of its first values.
    """
    model, observed, n = target.model, target.observed, inputs.whole("min_rows", min_rows, 1)
    if target.structure.imputed:
        raise EvidenceError(
            "The data have missing values, so their rows cannot be counted; observe only the rows "
            "that you have, as in mu[seen] and y[seen]."
        )
    series = {
        joint.name: _log_density_of_first(model[joint.name], observed[joint.name], n)
        for joint in joint_variables(target)
        if joint.is_whole or does(model[joint.name].owner, RandomWalkRV, *_RECURRENCES)
    }
    lengths = {name: (*x.shape, 1)[0] for name, x in observed.items() if name not in series}
    lengths |= {name: observed[name].shape[-1] for name in series}
    if len(set(lengths.values())) > 1:
        raise EvidenceError(
            f"The observed variables {quoted(lengths)} have different numbers of rows, so their "
            "order in time is unknown; give each a row for every time."
        )
    if n >= (total := max(lengths.values())):
        raise EvidenceError(f"min_rows is {n}, and the data have {total} rows; pass fewer.")
    if series:
        past = view_of(model)
        past.observed_RVs = [rv for rv in model.observed_RVs if rv.name not in series]
        for name, term in series.items():
            term.name = f"{name} in the first rows"
            past.potentials.append(term)
        target = Target(past, target.prior_potentials, [term.name for term in series.values()])
    return target.with_rows(row_numbers(target) < n) if target.model.observed_RVs else target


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
