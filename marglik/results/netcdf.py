"""Datasets in a netCDF file, whatever their labels and names.

Any reader sees such labels as text, and a ``/`` in a name as ``∕``. `read` restores both from the
attributes ``marglik_labels`` and ``marglik_names``. Arrays of numbers carry HDF5's checksum.
"""

from __future__ import annotations

import io
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from marglik import compat
from marglik.compat import InferenceData
from marglik.results.labels import from_json, to_json

ROOT = "/"
UNREADABLE = (OSError, ValueError, LookupError, RuntimeError, TypeError)  # from a damaged file

_LABELS, _NAMES = "marglik_labels", "marglik_names"
_NUMBERS = ("boolean", "integer", "floating", "mixed-integer-float")


def write(path: Path, groups: Mapping[str, xr.Dataset]) -> None:
    """Save each Dataset as a group of the file."""
    tree = xr.DataTree.from_dict({name: _storable(group) for name, group in groups.items()})
    # HDF5 crashes the interpreter when a write fails, so it only ever writes to memory.
    # Left to itself xarray would return a memoryview, which can crash Python's garbage collector.
    tree.to_netcdf(buffer := io.BytesIO(), engine="h5netcdf")
    path.write_bytes(buffer.getvalue())


def read(path: Path) -> dict[str, xr.Dataset]:
    """The groups that `write` was given; `ROOT` only if it holds anything."""
    tree = xr.load_datatree(path, engine="h5netcdf")
    root = {ROOT: tree.to_dataset()} if tree.variables or tree.attrs else {}
    return {name: _restored(group) for name, group in (root | compat.groups(tree)).items()}


def draws(groups: Mapping[str, xr.Dataset]) -> InferenceData:
    """ArviZ's container of groups that were read. ArviZ 1's takes no ``/`` in a name."""
    if not compat.ARVIZ_0:
        groups = {name: group.rename(_without_slashes(group)) for name, group in groups.items()}
    return compat.container(groups)


def _without_slashes(data: xr.Dataset) -> dict[str, str]:
    names = (name for name in (*data.variables, *data.dims) if isinstance(name, str))
    return {name: name.replace("/", "∕") for name in names if "/" in name}


def _storable(data: xr.Dataset) -> xr.Dataset:
    variables = {name: _storable_variable(variable) for name, variable in data.variables.items()}
    plain = xr.Dataset(
        {name: variables[name] for name in data.data_vars},
        {name: variables[name] for name in data.coords},
        data.attrs,
    )
    if renamed := _without_slashes(data):
        return plain.rename(renamed).assign_attrs({_NAMES: json.dumps(renamed)})
    return plain


def _storable_variable(variable: xr.Variable) -> xr.Variable:
    native = isinstance(variable.dtype, np.dtype) and variable.dtype.kind != "O"
    values = np.asarray(variable.data, dtype=None if native else object)
    if not native and pd.api.types.infer_dtype(values.ravel(), skipna=False) in _NUMBERS:
        values = np.array(values.tolist())
    if values.dtype != object:
        checked = values.dtype.kind in "biuf" and values.ndim and values.size
        return xr.Variable(variable.dims, values, variable.attrs, {"fletcher32": bool(checked)})
    attrs = dict(variable.attrs)
    if not all(isinstance(label, str) for label in values.flat):
        attrs[_LABELS] = json.dumps([to_json(label) for label in values.flat])
    text = np.array([str(label) for label in values.flat], dtype=str).reshape(values.shape)
    return xr.Variable(variable.dims, text, attrs)


def _restored(data: xr.Dataset) -> xr.Dataset:
    for name, variable in list(data.variables.items()):
        if _LABELS in variable.attrs:
            attrs = dict(variable.attrs)
            labels = np.fromiter(map(from_json, json.loads(attrs.pop(_LABELS))), dtype=object)
            values = (
                pd.Index(labels, dtype=object, tupleize_cols=False)
                if name in data.dims
                else labels.reshape(variable.shape)
            )
            data[name] = xr.Variable(variable.dims, values, attrs)
    renamed = json.loads(data.attrs.pop(_NAMES, "{}"))
    return data.rename({stored: name for name, stored in renamed.items()})
