"""Labels that netCDF cannot hold, as JSON and back."""

from __future__ import annotations

import datetime as dt
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd

_FROM_TEXT = {kind.__name__: kind for kind in (Decimal, Fraction, complex, pd.Timedelta)}
_FROM_ISO = {kind.__name__: kind for kind in (dt.datetime, dt.date, dt.time)}


def to_json(label: Any) -> Any:
    """A JSON scalar, or a list of a type's name and its parts. An unknown type becomes its text."""
    match label:
        case np.datetime64():
            return to_json(pd.Timestamp(label))
        case np.timedelta64() | dt.timedelta():
            return ["Timedelta", str(pd.Timedelta(label))]
        case np.generic() if not isinstance(label.item(), np.generic):
            return to_json(label.item())
        case None | str() | int() | float():
            return label
        case _ if label is pd.NaT or label is pd.NA:
            return ["NaT" if label is pd.NaT else "NA"]
        case tuple():
            return ["tuple", *map(to_json, label)]
        case bytes():
            return ["bytes", label.hex()]
        case pd.Interval():
            return ["Interval", to_json(label.left), to_json(label.right), label.closed]
        case pd.Period():
            return ["Period", label.ordinal, label.freqstr]
        case pd.Timestamp():
            return ["Timestamp", label.isoformat(), getattr(label.tz, "key", None)]
    name = type(label).__name__
    if _FROM_ISO.get(name) is type(label):
        return [name, label.isoformat()]
    return [name, str(label)] if _FROM_TEXT.get(name) is type(label) else str(label)


def from_json(saved: Any) -> Any:
    """The label that `to_json` was given."""
    match saved:
        case ["NaT" | "NA" as name]:
            return getattr(pd, name)
        case ["tuple", *parts]:
            return tuple(map(from_json, parts))
        case ["bytes", text]:
            return bytes.fromhex(text)
        case ["Interval", left, right, closed]:
            return pd.Interval(from_json(left), from_json(right), closed)
        case ["Period", ordinal, frequency]:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case ["Timestamp", text, zone]:
            return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)
        case [name, text]:
            return (_FROM_TEXT.get(name) or _FROM_ISO[name].fromisoformat)(text)
    return saved
