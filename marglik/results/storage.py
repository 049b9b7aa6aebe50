"""The netCDF layout of a saved estimate.

The draws sit in ArviZ's usual groups. The group ``marglik`` holds the method's details, with
the attributes ``format_version`` and ``estimate`` (the remaining fields, as JSON).
"""

from __future__ import annotations

import json
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import xarray as xr

from marglik import compat
from marglik.compat import InferenceData
from marglik.errors import EvidenceError

FORMAT_VERSION = 1
SWEEP_FORMAT_VERSION = 1  # of the Dataset that `sweep` returns, which xarray saves as it is
GROUP = "marglik"


def refuse_newer(source: object, found: int, known: int) -> None:
    """Refuse what a later marglik saved in a format that this one does not know."""
    if found > known:
        raise EvidenceError(
            f"{source} has format version {found}, and this marglik reads up to {known}; "
            "upgrade marglik."
        )


def write(
    path: str | PathLike[str],
    fields: dict[str, Any],
    details: xr.Dataset,
    idata: InferenceData | None,
) -> None:
    """Write the file whole or not at all, so that a failure spares an earlier one."""
    path = Path(path)
    groups = {} if idata is None else compat.groups(idata)
    groups[GROUP] = details.assign_attrs(format_version=FORMAT_VERSION, estimate=json.dumps(fields))
    try:
        with TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            xr.DataTree.from_dict(groups).to_netcdf(draft, engine="h5netcdf")
            draft.replace(path)
    except OSError as error:
        raise EvidenceError(
            f"Cannot write {path} ({error.strerror}); choose a file in an existing folder."
        ) from error


def read(path: str | PathLike[str]) -> tuple[dict[str, Any], xr.Dataset, InferenceData | None]:
    """Return the arguments that `write` was given."""
    way_out = "pass a file written by Estimate.to_netcdf"
    try:
        groups = compat.groups(xr.load_datatree(path, engine="h5netcdf"))
    except (OSError, ValueError) as error:
        cause = "is not readable netCDF" if Path(path).exists() else "does not exist"
        raise EvidenceError(f"{path} {cause}; {way_out}.") from error
    if GROUP not in groups:
        raise EvidenceError(f"{path} holds no estimate; {way_out}.")
    details = groups.pop(GROUP)
    refuse_newer(path, details.attrs.pop("format_version"), FORMAT_VERSION)
    fields = json.loads(details.attrs.pop("estimate"))
    return fields, details, compat.container(groups) if groups else None
