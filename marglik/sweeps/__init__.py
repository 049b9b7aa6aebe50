"""`sweep`: every method on every point of a grid of models."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from marglik.cells import Cell, Failure, run_cells
from marglik.cells.batch import Batch
from marglik.cells.snapshots import Snapshot, Subject
from marglik.errors import EvidenceError, UnreliableWarning
from marglik.estimation import Method, Seed, estimate
from marglik.frontend.bambi_models import as_pymc
from marglik.progress import progress_bar
from marglik.provenance import digest, versions
from marglik.results.storage import SWEEP_FORMAT_VERSION
from marglik.seeds import keyed_rng
from marglik.sweeps.grid import MAX_CELLS, Axes, Recipe, axes_of, builder, coordinate, recipes_of
from marglik.sweeps.records import Record


def sweep(
    model: pm.Model | Callable[..., pm.Model],
    grid: Mapping[str, Iterable[Any]],
    methods: Iterable[Method] | Mapping[str, Method | Recipe | Mapping[str, Any]] = ("auto",),
    *,
    random_seed: Seed = None,
    progressbar: bool = True,
    executor: Executor | None = None,
    checkpoint: str | PathLike[str] | None = None,
    **options: Any,
) -> xr.Dataset:
    """Score a model over values of its ``pm.Data``, or a family of models over a grid.

    Every cell, which is one method at one point, is estimated and checked on its own. One that
    is refused, or raises an error, is recorded with its reason, and the sweep goes on.
    Evidences are comparable only between cells that observe the same data.

    Parameters
    ----------
    model
        A model whose ``pm.Data`` the grid names. It is compiled once, and has its own data again
        when the sweep ends, however it ends. Or a function that is called here once for each
        point, with the grid's names as keywords, and returns a model.
    grid
        Distinct numbers or strings for each name, or a mapping from such labels to any values.
        Dates, periods, intervals, tuples and mixed lists are labelled by their text.
        Arrays for a ``pm.Data`` may also be listed, and are then numbered from 0. Every
        combination is a point.
    methods
        Names or functions, as in `estimate`; or a mapping from labels to a method, to
        ``(method, options)`` or to ``{"method": method, **options}``.
    random_seed
        A cell's seed follows from this, its point and its method's label. So its number depends
        neither on the executor nor on the rest of the grid.
    progressbar
        Show a bar on stderr.
    executor
        Runs the cells, on copies of the model: spawned processes, or a Dask client's
        ``get_executor()``. Threads are safe too, but take turns.
    checkpoint
        A folder in which each cell is saved as it finishes. The same call then computes only
        what is missing, or what a change of model, data, options, seed or code has outdated.
    **options
        Passed to `estimate` in every cell, such as ``target_se`` and ``max_seconds``.

    Returns
    -------
    xarray.Dataset
        Over the grid and ``method``: ``value`` and ``se`` (NaN where there is none),
        ``reliable``, ``kind``, ``route`` (what ran), ``reason`` (the refusal or the failed
        checks), ``notes``, and the ``data_id`` and ``improper`` that `bayes_factors` checks.
        **Pick a method with a dict**, as in ``.sel({"method": "auto"})``: xarray reads
        ``.sel(method=...)`` as an option of its own, and returns every method.

    Warns
    -----
    UnreliableWarning
        Once, if any cell has no result or failed a check.

    Examples
    --------
    >>> import marglik, pymc as pm
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, pm.Data("prior_sd", 1.0))
    ...     y = pm.Normal("y", mu, 1, observed=[0.5, 1.0, 1.5])
    >>> curves = marglik.sweep(model, {"prior_sd": [1, 10]}, ["laplace"], random_seed=0)
    >>> curves["value"].sel({"method": "laplace"}).round(2).values.tolist()
    [-4.07, -5.87]
    """
    model = as_pymc(model)
    axes = axes_of(model, grid, (*Record._fields, "method"))
    recipes = {
        label: (method, {**options, "progressbar": False, **own})
        for label, (method, own) in recipes_of(methods).items()
    }
    shape = (*map(len, axes.values()), len(recipes))
    total = math.prod(shape)
    if total > MAX_CELLS:
        raise EvidenceError(f"The sweep has {total:,} cells; keep it to {MAX_CELLS:,}.")
    if any(own.get("idata") is not None for _, own in recipes.values()):
        raise EvidenceError("idata holds the posterior of one point only; leave it out of a sweep.")
    if any("random_seed" in own for _, own in recipes.values()):
        raise EvidenceError("Each cell has its own seed; pass random_seed to sweep, not a method.")
    batch = Batch.of(executor, checkpoint)
    root, store = batch.root(random_seed), batch.store

    with builder(model) as build, progress_bar(progressbar) as report:
        counts = itertools.count(1)

        def finished(number: int, resumed: bool) -> None:
            report(f"{(done := next(counts))} of {total} cells", done / total)

        # A builder may change anything between points, so each of its models is a new subject.
        subject = Subject(model) if isinstance(model, pm.Model) else None
        sent, saved = executor is not None, store is not None
        cells = _cells(build, subject, axes, recipes, root, sent=sent, saved=saved)
        outcomes = run_cells(cells, executor, store, finished)

    records = (Record(reason=o.reason) if isinstance(o, Failure) else o for o in outcomes)
    dims = (*axes, "method")
    curves = xr.Dataset(
        {
            name: (dims, np.reshape(column, shape))
            for name, column in zip(Record._fields, zip(*records, strict=True), strict=True)
        },
        {name: coordinate(name, list(axis)) for name, axis in (axes | {"method": recipes}).items()},
        {"format_version": SWEEP_FORMAT_VERSION, "random_seed": str(root), "versions": versions()},
    )
    _warn(curves)
    return curves


def _cells(
    build: Callable[..., pm.Model],
    swept: Subject | None,
    axes: Axes,
    recipes: Mapping[str, Recipe],
    root: int,
    *,
    sent: bool,
    saved: bool,
) -> Iterator[Cell]:
    """Build each point's model in turn. A cell that is `sent` away takes a snapshot of it."""
    recipe_keys = {label: digest(recipe) for label, recipe in recipes.items() if saved}
    for labels in itertools.product(*axes.values()):
        point = dict(zip(axes, labels, strict=True))
        try:
            model = as_pymc(build(**{name: axes[name][label] for name, label in point.items()}))
            model_key = None
            if sent or saved:
                if not isinstance(model, pm.Model):
                    raise EvidenceError(f"Expected a pm.Model, but got {type(model).__name__}.")
                subject = swept or Subject(model)
                model_key = subject.key() if saved else None
                model = subject.snapshot() if sent else model
        except Exception as error:
            yield from [Cell(partial(_same, Failure.of(error)))] * len(recipes)
            continue
        for label, (method, options) in recipes.items():
            rng = keyed_rng(root, label, *itertools.chain(*sorted(point.items())))
            key = model_key and digest(model_key, recipe_keys[label], rng.bit_generator.state)
            yield Cell(partial(_score, model, method, {"random_seed": rng, **options}), key)


def _score(model: pm.Model | Snapshot, method: Method, options: Mapping[str, Any]) -> Record:
    model = model.model() if isinstance(model, Snapshot) else model
    return Record.of(estimate(model, method, **{**options, "log_likelihood": False}))


def _same(failure: Failure) -> Failure:
    return failure


def _warn(curves: xr.Dataset) -> None:
    bad = ~curves["reliable"]
    if not bad.any():
        return
    empty = int((curves["kind"] == "").sum())
    first = curves.isel(dict(zip(bad.dims, np.argwhere(bad.values)[0], strict=True)))
    where = ", ".join(f"{dim}={first[dim].item()}" for dim in bad.dims)
    warnings.warn(
        f"Of {bad.size} cells, {empty} gave no result and {int(bad.sum()) - empty} failed a check; "
        f"`reason` says why. The first is {where}: {first['reason'].item()}",
        UnreliableWarning,
        3,
    )
