"""The netCDF layout of a saved estimate.

The draws sit in ArviZ's usual groups. The group ``marglik`` holds the method's details, with
the attributes ``format_version`` and ``estimate`` (the remaining fields, as JSON).
"""

from __future__ import annotations

import json
import os
from os import PathLike
from typing import Any

import xarray as xr

from marglik import compat
from marglik.compat import InferenceData
from marglik.errors import EvidenceError
from marglik.results import netcdf
from marglik.results.drafts import drafting
from marglik.results.paths import path_of

# Version 3 lacks weights_id, censoring_id, bounds_id and model_id. Version 2 also lacks priors and
# versions, and version 1 also order_id and mass_id. What a file lacks loads empty, but see
# `_migrated`.
FORMAT_VERSION = 4
UNRECORDED_WEIGHTS = "unrecorded"  # the weights_id of weighted data that were saved without one
PERHAPS_WEIGHTED = "unknown"  # that of a hand-written density that was saved without one
SWEEP_FORMAT_VERSION = 1  # of the Dataset that `sweep` returns, which xarray saves as it is
GROUP = "marglik"


def refuse_newer(source: object, found: int, known: int) -> None:
    """Refuse what a later marglik saved in a format that this one does not know."""
    if found > known:
        raise EvidenceError(
            f"{source} has format version {found}, and this marglik reads up to {known}; "
            "upgrade marglik."
        )


def refuse_newer_sweep(source: object, curves: xr.Dataset) -> None:
    """A sweep that a study saved bears the study's version, which was checked on loading."""
    if "study" not in curves.attrs:
        refuse_newer(source, curves.attrs.get("format_version", 0), SWEEP_FORMAT_VERSION)


def write(
    path: str | PathLike[str],
    fields: dict[str, Any],
    details: xr.Dataset,
    idata: InferenceData | None,
) -> None:
    """Write the file whole or not at all, so that a failure spares an earlier one."""
    path = path_of("path", path, "estimate.nc")
    groups = {} if idata is None else compat.groups(idata)
    groups[GROUP] = details.assign_attrs(format_version=FORMAT_VERSION, estimate=json.dumps(fields))
    try:
        with drafting(path.parent) as drafts:
            netcdf.write(drafts / path.name, groups)
    except OSError as error:
        raise EvidenceError(
            f"Cannot write {path} ({error.strerror}); choose a file in an existing folder that "
            "has room."
        ) from error
    except (TypeError, ValueError) as error:
        raise EvidenceError(
            f"netCDF cannot hold this estimate's draws or details ({error}); keep their names to "
            "text, and their attributes to text and numbers."
        ) from error


def read(path: str | PathLike[str]) -> tuple[dict[str, Any], xr.Dataset, InferenceData | None]:
    """Return the arguments that `write` was given."""
    path = path_of("path", path, "estimate.nc")
    way_out = "pass a file written by Estimate.to_netcdf"
    try:
        groups = netcdf.read(path)
    except netcdf.UNREADABLE as error:
        cause = "is not readable netCDF" if os.path.exists(path) else "does not exist"
        raise EvidenceError(f"{path} {cause}; {way_out}.") from error
    groups.pop(netcdf.ROOT, None)
    details = groups.pop(GROUP, xr.Dataset())
    try:
        refuse_newer(path, details.attrs.pop("format_version"), FORMAT_VERSION)
        fields = json.loads(details.attrs.pop("estimate"))
    except (KeyError, json.JSONDecodeError) as error:
        raise EvidenceError(
            f"{path} holds no estimate; {way_out}, or open a sweep with xarray.load_dataset."
        ) from error
    return _migrated(fields, groups), details, netcdf.draws(groups) if groups else None


def _migrated(fields: dict[str, Any], groups: dict[str, xr.Dataset]) -> dict[str, Any]:
    """Before version 4, only the name that Bambi gave the response shows that it was weighted."""
    if "weights_id" in fields:
        return fields
    if any(str(name).startswith("weighted(") for name in groups.get("observed_data", ())):
        return fields | {"weights_id": UNRECORDED_WEIGHTS}
    is_handwritten = fields.get("data_id") and "mass_id" in fields and fields["mass_id"] is None
    return fields | {"weights_id": PERHAPS_WEIGHTED if is_handwritten else None}
