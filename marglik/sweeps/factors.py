"""`bayes_factors`: one model against another along a sweep, and where the conclusion flips."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import xarray as xr

from marglik.comparison.rules import is_evidence
from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.results import Estimate
from marglik.results.storage import refuse_newer_sweep
from marglik.sweeps.records import Record


def bayes_factors(
    curves: xr.Dataset, against: xr.Dataset | Estimate, *, along: str | None = None
) -> xr.Dataset:
    """The log Bayes factor of one model against another, at each point of a sweep.

    Methods that give no Bayes factors, such as bounds and ``loo``, are left out.

    Parameters
    ----------
    curves
        What `sweep` returned for the model in the numerator, or a selection from it.
    against
        The other model: an `Estimate` if it does not move, or a sweep over the same values.
        Methods are paired by label, unless it has only one.
    along
        The grid's name along which to look for flips; by default its first numeric one.

    Returns
    -------
    xarray.Dataset
        ``log_bf``, its Monte Carlo ``se`` and ``reliable``, over the grid and ``method``. For each
        ``crossing`` of zero, ``flip_low`` and ``flip_high`` are the nearest points that favour
        opposite models, reliably and by more than two standard errors; ``flip`` is interpolated
        between them. Curves with fewer crossings than others are filled with NaN.

    Examples
    --------
    >>> import marglik, numpy as np, pymc as pm
    >>> with pm.Model() as effect:
    ...     y = pm.Normal("y", pm.Normal("mu", 0, pm.Data("prior_sd", 1.0)), 1, observed=2.5)
    >>> with pm.Model() as null:
    ...     y = pm.Normal("y", 0, 1, observed=2.5)
    >>> curves = marglik.sweep(effect, {"prior_sd": np.geomspace(1, 100, 9)}, random_seed=0)
    >>> round(marglik.bayes_factors(curves, marglik.estimate(null))["flip"].item())
    23
    """
    if isinstance(against, Estimate):
        against = xr.Dataset(Record.of(against)._asdict(), {"method": against.method})
    top, bottom = _paired(_evidences(curves, "curves"), _evidences(against, "against"))
    scored = (top["kind"] != "") & (bottom["kind"] != "")
    known = (top["data_id"] != "") & (bottom["data_id"] != "")
    if (known & (top["data_id"] != bottom["data_id"])).any():
        raise EvidenceError(
            "The two models observe different data, so they have no Bayes factor; give both the "
            "same observed values, on the same scale."
        )
    if (scored & (top["improper"] != bottom["improper"])).any():
        raise EvidenceError(
            "The two models do not share their improper priors, so the arbitrary constant does "
            "not cancel; use proper priors, or the same allow_improper variables in both."
        )
    se = (top["se"].fillna(0) ** 2 + bottom["se"].fillna(0) ** 2) ** 0.5
    factors = xr.Dataset(
        {
            "log_bf": top["value"] - bottom["value"],
            "se": se.where(scored & (top["se"].notnull() | bottom["se"].notnull())),
            "reliable": top["reliable"] & bottom["reliable"],
        }
    ).transpose(..., "method")
    for name in factors.dims:
        factors[name].attrs = (top if name in top.dims else bottom)[name].attrs

    numeric = [str(dim) for dim in factors["log_bf"].dims if factors[dim].dtype.kind in "iuf"]
    if along is not None and not (isinstance(along, str) and along in numeric):
        raise EvidenceError(
            f"along must be a numeric name of the grid: {quoted(numeric) or 'none'}."
        )
    along = along or min(numeric, key=lambda dim: factors.sizes[dim] == 1, default=None)
    return (
        factors.assign(_flips(factors.sortby(along), along)).assign_attrs(along=along)
        if along
        else factors
    )


def _evidences(curves: object, argument: str) -> xr.Dataset:
    """The methods whose differences are log Bayes factors."""
    if not isinstance(curves, xr.Dataset) or not {*Record._fields, "method"} <= set(
        curves.variables
    ):
        raise EvidenceError(f"{argument} is not a Dataset that sweep returned; pass that.")
    refuse_newer_sweep(argument, curves)
    if not curves["value"].size:
        raise EvidenceError(f"{argument} has no cells; select values that are in its grid.")
    if "crossing" in curves.dims:
        raise EvidenceError(
            "The name 'crossing' is reserved for a variable of the result; rename it in the sweep."
        )
    curves = curves.unstack()
    curves = curves if "method" in curves.dims else curves.expand_dims("method")
    usable = xr.apply_ufunc(is_evidence, curves["kind"], curves["route"], vectorize=True)
    grid = [dim for dim in usable.dims if dim != "method"]
    kept = (usable | (curves["kind"] == "")).all(grid) & usable.any(grid)
    if not kept.any():
        raise EvidenceError(
            f"{argument} holds no evidence, and bounds, codes and predictive scores give no Bayes "
            "factors; use the method 'auto', and read `reason` for cells without a result."
        )
    return curves.isel({"method": kept.values}).reset_coords(drop=True)


def _paired(top: xr.Dataset, bottom: xr.Dataset) -> tuple[xr.Dataset, xr.Dataset]:
    if bottom.sizes["method"] == 1:
        bottom = bottom.squeeze("method", drop=True)
    else:
        common = [label for label in top["method"].values if label in bottom["method"].values]
        if not common:
            raise EvidenceError("The two sweeps share no method; select one method of `against`.")
        top, bottom = top.sel({"method": common}), bottom.sel({"method": common})
    for name in set(top.dims) & set(bottom.dims):
        if set(top[name].values) != set(bottom[name].values):
            raise EvidenceError(f"The two sweeps differ in {name!r}; run both on the same values.")
    return top, bottom.reindex_like(top)


def _flips(factors: xr.Dataset, along: str) -> dict[str, xr.DataArray]:
    x, log = factors[along].values.astype(float), factors[along].attrs.get("scale") == "log"
    decided = factors["reliable"] & (abs(factors["log_bf"]) > 2 * factors["se"].fillna(0))
    curves = factors["log_bf"].where(decided).transpose(..., along)
    found = [_crossings(x, curve, log) for curve in curves.values.reshape(-1, len(x))]
    table = np.full((3, len(found), max(map(len, found))), np.nan)
    for row, crossings in enumerate(found):
        table[:, row, : len(crossings)] = np.reshape(crossings, (-1, 3)).T
    shape, dims = (*curves.shape[:-1], table.shape[-1]), (*curves.dims[:-1], "crossing")
    return {
        name: xr.DataArray(column.reshape(shape), dims=dims)
        for name, column in zip(("flip", "flip_low", "flip_high"), table, strict=True)
    }


def _crossings(x: Array, log_bf: Array, log: bool) -> list[tuple[float, float, float]]:
    crossings = []
    for i, j in pairwise(np.flatnonzero(~np.isnan(log_bf))):
        if log_bf[i] * log_bf[j] < 0:
            finite = np.isfinite(log_bf[[i, j]]).all()
            share = log_bf[i] / (log_bf[i] - log_bf[j]) if finite else 0.5
            flip = x[i] * (x[j] / x[i]) ** share if log else x[i] + share * (x[j] - x[i])
            crossings.append((flip, x[i], x[j]))
    return crossings
