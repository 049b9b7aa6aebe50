"""`sweep`: every method on every point of a grid of models."""

from __future__ import annotations

import inspect
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pymc as pm
import xarray as xr

from marglik.comparison.scoring import quiet_estimate
from marglik.engine.budget import progress_bar
from marglik.errors import EvidenceError, UnreliableWarning
from marglik.estimation import Method, Seed, _resolve
from marglik.results import Estimate
from marglik.results.display import failure
from marglik.seeds import keyed_rng, root_seed

FORMAT_VERSION = 1
MAX_CELLS = 1_000_000

Recipe: TypeAlias = tuple[Method, Mapping[str, Any]]


class _Cell(NamedTuple):
    """One method at one point. The defaults are those of a cell without a result."""

    value: float = math.nan
    se: float = math.nan
    reliable: bool = False
    kind: str = ""
    route: str = ""
    reason: str = ""
    notes: str = ""


def sweep(
    build: Callable[..., pm.Model],
    grid: Mapping[str, Iterable[Any]],
    methods: Iterable[Method] | Mapping[str, Method | Recipe | Mapping[str, Any]] = ("auto",),
    *,
    random_seed: Seed = None,
    progressbar: bool = True,
    **options: Any,
) -> xr.Dataset:
    """Score a family of models over a grid, by one method or several.

    A cell that is refused, or raises an error, is recorded with its reason, and the sweep goes
    on. Evidences are comparable only between cells that observe the same data.

    Parameters
    ----------
    build
        Called once for each point, with the grid's names as keywords; returns a ``pm.Model``.
        It may return one model every time, after ``pm.set_data``, which then compiles once.
    grid
        Distinct numbers or strings for each name. Every combination is a point.
    methods
        Names or functions, as in `estimate`; or a mapping from labels to a method, to
        ``(method, options)`` or to ``{"method": method, **options}``.
    random_seed
        A cell's seed follows from this, its point and its method's label, so that reordering or
        extending the grid leaves its number as it was.
    progressbar
        Show a bar on stderr.
    **options
        Passed to `estimate` in every cell, such as ``target_se`` and ``max_seconds``.

    Returns
    -------
    xarray.Dataset
        Over the grid and ``method``: ``value`` and ``se`` (NaN where there is none),
        ``reliable``, ``kind``, ``route`` (what ran), ``reason`` (the refusal or the failed
        checks) and ``notes``. Pick a method with a dict, as in ``.sel({"method": "auto"})``:
        xarray reads ``.sel(method=...)`` as an option of its own, and selects nothing.

    Warns
    -----
    UnreliableWarning
        Once, if any cell has no result or failed a check.

    Examples
    --------
    >>> import marglik, pymc as pm
    >>> def build(sd):
    ...     with pm.Model() as model:
    ...         pm.Normal("y", pm.Normal("mu", 0, sd), 1, observed=[0.5, 1.0, 1.5])
    ...     return model
    >>> curves = marglik.sweep(build, {"sd": [1, 10]}, ["laplace"], random_seed=0)
    >>> curves["value"].sel({"method": "laplace"}).round(2).values.tolist()
    [-4.07, -5.87]
    """
    axes, recipes, root = _axes(build, grid), _recipes(methods), root_seed(random_seed)
    shape = (*map(len, axes.values()), len(recipes))
    total = math.prod(shape)
    if total > MAX_CELLS:
        raise EvidenceError(f"The sweep has {total:,} cells; keep it to {MAX_CELLS:,}.")

    cells: list[_Cell] = []
    with progress_bar(progressbar) as report:
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            model = _attempt(build, **point)
            for label, (method, own) in recipes.items():
                report(f"{_describe(point)}: {label}", len(cells) / total)
                seed = keyed_rng(root, label, *itertools.chain(*sorted(point.items())))
                settings = {**options, "random_seed": seed, "progressbar": False, **own}
                failed = isinstance(model, Exception)
                cells.append(
                    _cell(model if failed else _attempt(quiet_estimate, model, method, **settings))
                )

    dims = (*axes, "method")
    curves = xr.Dataset(
        {
            name: (dims, np.reshape(column, shape))
            for name, column in zip(_Cell._fields, zip(*cells, strict=True), strict=True)
        },
        {**axes, "method": list(recipes)},
        {"format_version": FORMAT_VERSION, "random_seed": str(root)},
    )
    _warn(curves)
    return curves


def _axes(build: object, grid: Mapping[str, Iterable[Any]]) -> dict[str, list[Any]]:
    if isinstance(build, pm.Model) or not callable(build):
        raise EvidenceError(
            f"build is a {type(build).__name__}; pass a function from the grid's names to a model."
        )
    if not isinstance(grid, Mapping):
        raise EvidenceError("grid must map names to values, as in {'degree': range(9)}.")
    axes = {}
    for name, values in grid.items():
        if name in (*_Cell._fields, "method"):
            raise EvidenceError(f"The result has its own {name!r}; rename it in the grid.")
        listed = np.iterable(values) and not isinstance(values, str)
        axis = axes[name] = list(itertools.islice(values, MAX_CELLS + 1)) if listed else []
        plain = any(all(isinstance(v, kind) for v in axis) for kind in (Real | np.bool_, str))
        if not axis or not plain or len(set(axis)) < len(axis):
            raise EvidenceError(
                f"The grid's {name!r} must list distinct numbers or distinct strings; "
                "for anything else, list labels and look them up in build."
            )
    try:
        inspect.signature(build).bind(**axes)
    except TypeError as error:
        raise EvidenceError(
            f"build must take the grid's names as keywords, but: {error}."
        ) from error
    return axes


def _recipes(methods: Any) -> dict[str, Recipe]:
    """Every way of listing methods, as ``{label: (method, options)}``."""
    if isinstance(methods, Mapping):
        entries = list(methods.items())
    else:
        listed = methods if np.iterable(methods) and not isinstance(methods, str) else [methods]
        entries = [(getattr(method, "__name__", method), method) for method in listed]
    recipes: dict[str, Recipe] = {}
    method: Any
    options: Any
    for label, entry in entries:
        match entry:
            case {**options}:
                method = options.pop("method", label)
            case (method, {**options}):
                pass
            case _:
                method, options = entry, {}
        _resolve(method)
        if not isinstance(label, str) or label in recipes:
            raise EvidenceError(
                f"{label!r} does not label one method; map distinct strings to the methods."
            )
        recipes[label] = method, options
    if not recipes:
        raise EvidenceError("methods is empty; name at least one, such as 'auto'.")
    return recipes


def _attempt(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """The function's result, or the exception that it raised."""
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        return error


def _cell(outcome: Estimate | Exception) -> _Cell:
    if isinstance(outcome, EvidenceError):
        return _Cell(reason=str(outcome))
    if isinstance(outcome, Exception):
        return _Cell(reason=f"{type(outcome).__name__}: {outcome}")
    return _Cell(
        value=outcome.value,
        se=math.nan if outcome.se is None else outcome.se,
        reliable=outcome.reliable,
        kind=outcome.kind,
        route=outcome.method,
        reason=" ".join(failure(check) for check in outcome.checks if not check.passed),
        notes=" ".join(outcome.notes),
    )


def _describe(point: Mapping[Any, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in point.items())


def _warn(curves: xr.Dataset) -> None:
    bad = ~curves["reliable"]
    if not bad.any():
        return
    empty = int((curves["kind"] == "").sum())
    first = curves.isel(dict(zip(bad.dims, np.argwhere(bad.values)[0], strict=True)))
    warnings.warn(
        f"Of {bad.size} cells, {empty} gave no result and {int(bad.sum()) - empty} failed a check; "
        f"`reason` says why. The first is {_describe({d: first[d].item() for d in bad.dims})}: "
        f"{first['reason'].item()}",
        UnreliableWarning,
        3,
    )
