"""Small helpers that ask what a PyTensor graph contains."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pymc as pm
from pytensor import scalar as ps
from pytensor.compile import SharedVariable
from pytensor.graph import Constant
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.graph.type import HasShape
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i

from marglik.compat import Array

Tensor: TypeAlias = Any


def does(node: Any, *kinds: type) -> bool:
    """Whether a node's Op is of some class, looking through elementwise and batched wrappers."""
    op = getattr(node, "op", None)
    return isinstance(
        op.scalar_op if isinstance(op, Elemwise) else getattr(op, "core_op", op), kinds
    )


def names(variables: Iterable[Tensor]) -> list[str]:
    """The variables' names."""
    return [variable.name for variable in variables]


def shared_inputs(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The ``pm.Data`` and dimension lengths that graphs depend on."""
    found = (v for v in graph_inputs(outputs) if isinstance(v, SharedVariable))
    return [v for v in found if isinstance(v.type, HasShape)]


def current(shared: Tensor) -> Array:
    """A shared variable's array. ``pm.set_data`` replaces it, so identity shows a change."""
    return shared.get_value(borrow=True)


def is_random(output: Tensor) -> bool:
    """Whether a graph draws random numbers."""
    return any(isinstance(v.type, RandomType) for v in ancestors([output]))


def reads_values(output: Tensor, variable: Tensor) -> bool:
    """Whether a graph depends on the entries of a variable, and not merely on its shape."""
    nodes = (v.owner for v in ancestors([output]) if v.owner)
    readers = (node for node in nodes if not does(node, Shape, Shape_i))
    return output is variable or any(
        variable in (node.inputs[1:] if does(node, ps.Second) else node.inputs) for node in readers
    )


def graph_signature(model: pm.Model) -> tuple[object, ...]:
    """Return a tuple that identifies the form of a model.

    It changes when the user adds a variable, a Potential or a transform, but not when data change.
    """
    transforms = (type(model.rvs_to_transforms[rv]) for rv in model.free_RVs)
    return (*dict.fromkeys(model.basic_RVs), *model.potentials, *transforms)


def within(outputs: Sequence[Tensor]) -> Iterator[Tensor]:
    """Every variable of some graphs, and of the graphs inside their Ops, such as a scan's."""
    for variable in ancestors(outputs):
        yield variable
        yield from within(getattr(getattr(variable.owner, "op", None), "inner_outputs", ()))


def checksum(array: Array) -> int:
    """A checksum of an array's contents, which reveals changes that were made in place."""
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def constant_arrays(outputs: Sequence[Tensor]) -> list[Array]:
    """The arrays of the constants in some graphs, which may share a user's memory."""
    found = (v.data for v in within(outputs) if isinstance(v, Constant))
    return [array for array in found if isinstance(array, np.ndarray)]


def steps_of(transform: Any) -> list[Any]:
    """List the steps of a chained transform. A plain transform has one step, and None has none."""
    if hasattr(transform, "transform_list"):
        return [step for part in transform.transform_list for step in steps_of(part)]
    return [] if transform is None else [transform]
