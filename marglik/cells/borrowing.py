"""Moving one model's ``pm.Data`` for a while."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm

from marglik.cells.snapshots import density_terms, state
from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend.graph.ops import current, shared_inputs


@contextmanager
def borrowed(model: pm.Model) -> Iterator[Callable[..., pm.Model]]:
    """Yield a function that sets data by name and returns the model; restore them on leaving."""
    before = [(shared, current(shared)) for shared in state(model)]

    def restore() -> None:
        for shared, value in before:
            shared.set_value(value, borrow=True)

    def build(**values: Array) -> pm.Model:
        restore()  # so that a point that failed halfway leaves nothing to the next
        pm.set_data(values, model=model)
        return model

    try:
        yield build
    finally:
        restore()


def fitted(model: pm.Model, name: str, values: Iterable[Any]) -> list[Array]:
    """The values as arrays that the data `name` can hold. A number fills the present shape."""
    used = shared_inputs(density_terms(model))
    names = [variable.name for variable in model.data_vars if variable in used]
    if name not in names:
        raise EvidenceError(
            f"The model's density depends on no pm.Data named {name!r}; choose among "
            f"{quoted(names) or 'none'}, or write that value as pm.Data({name!r}, ...). "
            "A CustomDist must take it as a parameter."
        )
    return [_fitted(name, value, current(model[name])) for value in values]


def _fitted(name: str, value: Any, present: Array) -> Array:
    try:
        array = np.asarray(value)
        usable = array.dtype.kind in "biuf" and not np.isnan(array).any()
    except ValueError:  # ragged
        usable = False
    if not usable or array.ndim not in (0, present.ndim):
        raise EvidenceError(
            f"pm.Data {name!r} has shape {present.shape}; give it numbers, or arrays with as many "
            "axes, without NaN."
        )
    with np.errstate(invalid="ignore"):
        cast = array.astype(present.dtype)
    if present.dtype.kind != "f" and not np.array_equal(cast, array):
        raise EvidenceError(
            f"pm.Data {name!r} holds {present.dtype} and would round these values; "
            "create it from floats, as in 1.0 for 1."
        )
    return cast if array.ndim else np.broadcast_to(cast, present.shape)
