"""`evidence_path`: the evidence along one continuous setting, from its slope."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from marglik import inputs
from marglik.cells.batch import Batch, Checkpoint
from marglik.cells.borrowing import borrowed, fitted
from marglik.compat import Array
from marglik.errors import EvidenceError, UnreliableWarning
from marglik.estimation import refuse_unknown_options
from marglik.frontend import Target
from marglik.frontend.bambi_models import as_pymc
from marglik.frontend.graph.ops import current
from marglik.frontend.setting import Axis
from marglik.numerics.budget import Budget
from marglik.progress import progress_bar
from marglik.provenance import versions
from marglik.results.storage import SWEEP_FORMAT_VERSION
from marglik.seeds import Seed, keyed_rng
from marglik.sweeps.grid import coordinate
from marglik.sweeps.records import Record
from marglik.sweeps.tracing import Traced, Tracer

# The most values in a grid. Each is a node with chains of its own, and a smooth curve needs few.
MAX_VALUES = 200
# The names that the result has beside those of a sweep.
OWN_NAMES = ("slope", "slope_se", "relative", "relative_se", "best", "best_low", "best_high")


def evidence_path(
    model: pm.Model,
    grid: Mapping[str, Iterable[float]],
    *,
    target_se: float | None = None,
    max_seconds: float = 600,
    random_seed: Seed = None,
    progressbar: bool = True,
    executor: Executor | None = None,
    checkpoint: Checkpoint = None,
    **options: Any,
) -> xr.Dataset:
    """Trace the log evidence along one continuous ``pm.Data``, and find its peak.

    The slope of the log evidence is a posterior mean, and the curve is the integral of that slope.
    So its shape is within reach for a network, where no single evidence is. For a small model,
    `sweep` is usually quicker.

    Parameters
    ----------
    model
        A differentiable model with continuous parameters. It keeps the data that it had.
    grid
        One name with two or more values, as in ``{"prior_sd": [0.3, 1, 3]}``. The setting may be in
        the prior or the likelihood. Further points are used between these where the curve bends.
    target_se
        The error to aim for in ``relative``, within 100 nats of the peak. Further down, the error
        may grow in proportion. By default it is 0.05, but a costly model stops at 0.5 or better.
    max_seconds
        The time for the whole path.
    random_seed, progressbar
        As in `estimate`.
    executor, checkpoint
        As in `sweep`. Two workers can be used, one for each direction.
    **options
        Passed to `estimate`, which gives the curve its level; for example ``prior_potentials``.

    Returns
    -------
    xarray.Dataset
        That of `sweep` for the method ``"path"``. ``relative`` is the log evidence less the largest
        on the grid, and ``slope`` is its derivative in the setting; each has its ``_se``. ``best``
        is where the curve peaks, with a 95% interval from ``best_low`` to ``best_high``. ``value``
        is the curve tied to an ordinary estimate at the easier end of the range. If that estimate
        is only a lower bound, then so is ``value``, and ``kind`` says so.

    Warns
    -----
    UnreliableWarning
        Once, if any check failed.

    References
    ----------
    Gelman and Meng (1998), Simulating normalizing constants: from importance sampling to bridge
    sampling to path sampling.

    Examples
    --------
    >>> import marglik, pymc as pm
    >>> with pm.Model() as model:
    ...     y = pm.Normal("y", pm.Normal("theta", 0, pm.Data("sd", 1.0)), 1, observed=3.0)
    >>> curve = marglik.evidence_path(model, {"sd": [0.5, 2, 8]}, random_seed=0)
    >>> round(float(curve["best"]), 1)
    2.8
    """
    limits = target_se, max_seconds, random_seed, progressbar
    result, _ = traced_path(model, grid, *limits, Batch.of(executor, checkpoint), options)
    if not result["reliable"].all():
        reason = result["reason"].values.flat[0]
        warnings.warn(f"evidence_path is not reliable: {reason}", UnreliableWarning, 2)
    return result


def traced_path(
    model: pm.Model,
    grid: Mapping[str, Iterable[float]],
    target_se: float | None,
    max_seconds: float,
    random_seed: Seed,
    progressbar: bool,
    batch: Batch,
    options: dict[str, Any],
) -> tuple[xr.Dataset, Traced]:
    """Return the result of `evidence_path`, and the walks behind it, which hold some draws."""
    roles = (options.pop(name, ()) for name in ("prior_potentials", "likelihood_potentials"))
    target = Target(as_pymc(model), *roles)
    name, values = _grid(target.model, grid)
    if refused := [x for x in ("idata", "max_evaluations", "method") if x in options]:
        raise EvidenceError(
            f"evidence_path runs its own chains and does not take {refused[0]!r}; leave it out."
        )
    refuse_unknown_options("auto", options)
    target_se = None if target_se is None else float(inputs.positive("target_se", target_se))
    seconds = max_seconds if max_seconds == np.inf else inputs.positive("max_seconds", max_seconds)
    axis, root = Axis(name, values.min(), values.max()), batch.root(random_seed)
    with borrowed(target.model), progress_bar(progressbar) as report:
        budget = Budget.starting_now(target_se, float(seconds), report=report)
        traced = Tracer(target, axis, axis.position(values), batch, root, budget, options).traced()
    return _as_dataset(traced, axis, values, root), traced


def _grid(model: pm.Model, grid: object) -> tuple[str, Array]:
    """Return the setting's name and its values, or refuse a grid along which there is no path."""
    if not isinstance(grid, Mapping) or len(grid) != 1:
        raise EvidenceError(
            "grid must map one name to its values, as in {'prior_sd': [0.3, 1, 3]}; for several "
            "names, use sweep."
        )
    ((name, given),) = grid.items()
    if name in (*Record._fields, *OWN_NAMES, "method"):
        raise EvidenceError(
            f"The name {name!r} is reserved for a variable of the result; rename that pm.Data."
        )
    fitted(model, name, [])  # This refuses a name on which the density does not depend.
    if current(model[name]).dtype.kind != "f":
        raise EvidenceError(
            f"pm.Data {name!r} holds whole numbers, along which there is no slope; create it from "
            "floats, as in 1.0 for 1, or use sweep."
        )
    values = inputs.rows(name, list(given) if np.iterable(given) else [given])
    if not 2 <= len(set(values)) == len(values) <= MAX_VALUES:
        raise EvidenceError(f"The grid's {name!r} must list 2 to {MAX_VALUES} distinct numbers.")
    return name, values


def _as_dataset(traced: Traced, axis: Axis, values: Array, root: int) -> xr.Dataset:
    """Arrange the curve as `sweep` would, with the slopes and the peak after its variables."""
    curve, positions = traced.measurement.curve, axis.position(values)
    record = Record.of(traced.anchor)._replace(route="path")
    columns: dict[str, Any] = {x: np.full(len(values), y) for x, y in record._asdict().items()}
    rise, error = curve.difference(positions, traced.anchor_position)
    columns |= {"value": record.value + rise, "se": np.hypot(traced.anchor.se or 0, error)}
    per_unit = 1 / values if axis.low > 0 else 1  # A positive setting's position is its log.
    columns["slope"], columns["slope_se"] = (x * per_unit for x in curve.slope(positions))
    relative = curve.difference(positions, traced.measurement.highest)
    columns["relative"], columns["relative_se"] = relative
    peak = axis.value(np.array(curve.peak(keyed_rng(root, "peak"))))
    return xr.Dataset(
        {name: ((axis.name, "method"), column[:, None]) for name, column in columns.items()}
        | dict(zip(OWN_NAMES[-3:], peak, strict=True)),
        {axis.name: coordinate(axis.name, values.tolist()), "method": ["path"]},
        {"format_version": SWEEP_FORMAT_VERSION, "random_seed": str(root), "versions": versions()},
    )
