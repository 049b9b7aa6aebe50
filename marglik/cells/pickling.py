"""Pickles in which a model keeps its own distributions. `pickle.loads` opens them.

PyMC keeps a distribution's density, cdf and starting point in tables indexed by the class of its
Op. A ``CustomDist``, or a distribution written in a script, has a class that no other process can
import. cloudpickle copies that class, but not its entries in the tables.
"""

from __future__ import annotations

import io
import sys
from collections.abc import Callable
from typing import Any

import cloudpickle
from pytensor.graph import Op

# The `functools.singledispatch` functions. One that is not imported yet has no entries.
_TABLES = {
    "pymc.logprob.abstract": ("_logprob", "_logcdf", "_logccdf", "_icdf"),
    "pymc.distributions.distribution": ("_support_point",),
    "pymc.distributions.moments.means": ("_mean",),
    "pymc.distributions.shape_utils": ("_change_dist_size",),
    "pymc.distributions.transforms": ("_default_transform",),
    "pymc.distributions.truncated": ("_truncated",),
    "pytensor.link.jax.dispatch.basic": ("jax_funcify",),
    "pytensor.link.jax.dispatch.random": ("jax_sample_fn",),
}


def dumps(thing: object) -> bytes:
    """As ``cloudpickle.dumps``, with what is registered for each class that it copies."""
    with io.BytesIO() as file:
        _Pickler(file).dump(thing)
        return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        reduced = super().reducer_override(thing)
        if reduced is NotImplemented or not (isinstance(thing, type) and issubclass(thing, Op)):
            return reduced
        if not (entries := _entries(thing)):
            return reduced
        make, (*definition, _identity, extra), state, _, _, fill = reduced
        # Without its identity, the class is a new one at each load. Otherwise a thread's copy
        # would replace the entries of the user's own model with functions of the copy's data.
        return make, (*definition, None, extra), (fill, state, entries), None, None, _restore


def _entries(op: type) -> list[tuple[Any, Callable[..., Any]]]:
    tables = (
        getattr(sys.modules.get(module), name, None)
        for module, names in _TABLES.items()
        for name in names
    )
    return [(table, table.registry[op]) for table in tables if table and op in table.registry]


def _restore(op: type, saved: tuple[Any, Any, list[tuple[Any, Callable[..., Any]]]]) -> None:
    fill, state, entries = saved
    fill(op, state)
    for table, function in entries:
        table.register(op, function)
