"""What a study's report lists under "To reproduce"."""

from __future__ import annotations

import shlex

import numpy as np
import xarray as xr

# On a user's own data, the attribute ``source`` is a file's name or one of the next two words.
# This one says that the study simulated the data.
SIMULATED = "simulated"
# This one says that the data came as a DataFrame, or from a file whose name was not saved.
GIVEN = "given"
# The attributes that every study saves, and that are not its settings.
_BOOKKEEPING = (
    "format_version",
    "study",
    "seed",
    "quick",
    "seconds",
    "versions",
    "posteriors",
    "key",
    "on_own_data",
)


def to_reproduce(data: xr.Dataset) -> dict[str, object]:
    """Return each entry's text by its heading, from a study's saved results."""
    attrs, own = data.attrs, _own_data(data)
    hidden = (*_BOOKKEEPING, "source", "response") if own else _BOOKKEEPING
    settings = (f"{k} = {np.asarray(v).tolist()}" for k, v in attrs.items() if k not in hidden)
    return {
        "Study": f"{attrs['study']}, {'quick' if attrs['quick'] else 'full'} run, "
        f"computed in {attrs['seconds']:.0f} s",
        **({"Data": own} if own else {}),
        "Seed": attrs["seed"],
        "Settings": "; ".join(settings) or "none",
        "Versions": attrs["versions"],
    }


def _own_data(data: xr.Dataset) -> str | None:
    """Return the options that name the user's file and columns, or None if there were none."""
    attrs = data.attrs
    is_named = attrs.get("on_own_data") and "predictor" in data.coords and "response" in attrs
    if not is_named or (source := attrs.get("source", SIMULATED)) == SIMULATED:
        return None
    columns = ["--x", ",".join(map(str, data["predictor"].values)), "--y", str(attrs["response"])]
    if source == GIVEN:
        return f"your table, with {shlex.join(columns)}"
    return shlex.join(["--data", str(source), *columns])
