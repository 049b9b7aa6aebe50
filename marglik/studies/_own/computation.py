"""Every method along a design's axis, and the posterior at the point that matters most."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from marglik import compat
from marglik.cells.borrowing import fitted
from marglik.errors import EvidenceError
from marglik.frontend import Target
from marglik.frontend.bambi_models import as_pymc
from marglik.models._standardised import standardised
from marglik.report.reproduction import GIVEN, SIMULATED
from marglik.research import Research
from marglik.studies._own.designs import Design
from marglik.studies._predictions import nuts_groups
from marglik.study import Results, Settings
from marglik.sweeps import sweep
from marglik.sweeps.grid import coordinate, recipes_of
from marglik.sweeps.path import evidence_path
from marglik.sweeps.records import Record

# The methods of a full run unless the user names others. A quick run takes the first three.
METHODS = ("auto", "laplace", "loo", "prior_mc", "advi", "sgld")
N_QUICK_METHODS = 3
# The progress line of a cell, by the axis. The key of a cell is the list of its values.
PROGRESS = {
    "degree": "the scores at degree {0[0]}",
    "prior_sd": "the scores at every prior sd",
    "n_rows": "the scores on {0[0]:,} rows",
}


def compute(settings: Settings, design: Design) -> Results:
    """Score the family by every method, and sample its posterior where the reference is highest."""
    research = settings.research or Research()
    table = design.example(settings.rng("data")) if research.table is None else research.table
    values = design.values(table.iloc[:, :-1].to_numpy(), settings.quick)
    last = _model_at(design, research, table, values[-1])  # This refuses a bad family at once.
    reference = "exact" if Target(last).closed_form else "auto"
    default = METHODS[:N_QUICK_METHODS] if settings.quick else METHODS
    methods = _with_reference(research.methods or default, reference, design)

    # One cell does all the values that share a compiled model.
    keys = [(values,)] if design.axis == "prior_sd" else [([value],) for value in values]
    parts = settings.cells(
        scores,
        keys,
        described_as=PROGRESS[design.axis],
        design=design,
        table=table,
        methods=methods,
    )
    data = xr.concat(parts, design.axis).drop_attrs()
    data = data.assign_coords({design.axis: coordinate(design.axis, values)})
    truth = data.sel({"method": reference})
    if truth["value"].isnull().all():
        raise EvidenceError(f"No model of the family was scored: {truth['reason'].values[-1]}")

    chosen = values[-1] if design.axis == "n_rows" else values[np.nanargmax(truth["value"])]
    (groups,) = settings.cells(
        posterior, [chosen], described_as="the posterior draws", design=design, table=table
    )
    data = data.assign(
        x_observed=(("observation", "predictor"), table.iloc[:, :-1].to_numpy()),
        y_observed=("observation", table.iloc[:, -1].to_numpy()),
    ).assign_coords(predictor=list(map(str, table.columns[:-1])))
    family = f"{design.description}, on standardised columns"
    if research.family:
        family = f"the family {getattr(research.family, '__name__', 'that was given')}"
    data.attrs = {
        "axis": design.axis,
        "reference": reference,
        "sampled_at": chosen,
        "response": str(table.columns[-1]),
        "family": family,
        "source": SIMULATED if research.table is None else settings.file_name or GIVEN,
        "reading": " ".join(research.notes),
    }
    return Results(data, {"posterior": compat.container(groups)})


def scores(
    settings: Settings, values: list[Any], design: Design, table: pd.DataFrame, methods: Any
) -> xr.Dataset:
    """Every method's score at these values of the axis."""
    subject, grid = _subject(design, settings.research, table), {design.axis: values}
    quiet: dict[str, Any] = {"random_seed": settings.seed, "progressbar": False}
    swept = {label: recipe for label, recipe in methods.items() if label != "path"}
    found = sweep(subject, grid, swept, **quiet)
    if "path" not in methods:
        return found
    path = evidence_path(subject, grid, **quiet)
    return xr.concat([found, path[list(Record._fields)]], "method")


def posterior(
    settings: Settings, value: float, design: Design, table: pd.DataFrame
) -> dict[str, xr.Dataset]:
    """The groups of a posterior from NUTS, at one value of the axis."""
    model = _model_at(design, settings.research, table, value)
    return nuts_groups(model, settings.rng("nuts"))


def _with_reference(methods: Any, reference: str, design: Design) -> dict[str, Any]:
    """Return each method's recipe by its label, with the reference first."""
    methods = [methods] if isinstance(methods, str) else methods
    has_path = np.iterable(methods) and "path" in methods
    if has_path and design.axis != "prior_sd":
        raise EvidenceError("The method 'path' needs a continuous axis, as in regularization.")
    others = methods
    if has_path and isinstance(methods, Mapping):
        others = {label: method for label, method in methods.items() if label != "path"}
    elif has_path:
        others = [method for method in methods if method != "path"]
    recipes = {reference: reference} | (recipes_of(others) if others else {})
    return recipes | ({"path": None} if has_path else {})


def _subject(
    design: Design, research: Research | None, table: pd.DataFrame
) -> pm.Model | Callable[..., pm.Model]:
    """A user's family gets the data as they are, and the default one gets them standardised."""
    family = research.family if research else None
    columns = table.to_numpy() if family else standardised(table.to_numpy())
    x = columns[:, 0] if columns.shape[1] == 2 else columns[:, :-1]
    return design.subject(family or design.family, x, columns[:, -1])


def _model_at(design: Design, research: Research | None, table: pd.DataFrame, value: Any) -> Any:
    """Return the model at one value of the axis."""
    try:
        subject = as_pymc(_subject(design, research, table))
        model = as_pymc(subject(value)) if design.axis != "prior_sd" else subject
    except TypeError as error:
        call = "x, y, degree" if design.axis == "degree" else "x, y"
        raise EvidenceError(f"The family failed when called with ({call}): {error}") from error
    if not isinstance(model, pm.Model):
        raise EvidenceError(f"The family returned {type(model).__name__}; return a pm.Model.")
    if design.axis == "prior_sd":
        pm.set_data({design.axis: fitted(model, design.axis, [value])[0]}, model=model)
    return model
