"""Asking what a graph contains."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.type import RandomType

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
    return [v for v in found if isinstance(v.type, pt.TensorType)]


def current(shared: Tensor) -> Array:
    """A shared variable's array. ``pm.set_data`` replaces it, so identity shows a change."""
    return shared.get_value(borrow=True)


def is_random(output: Tensor) -> bool:
    """Whether a graph draws random numbers."""
    return any(isinstance(v.type, RandomType) for v in ancestors([output]))


def graph_signature(model: pm.Model) -> tuple[object, ...]:
    """Changes when the user adds a variable, a Potential or a transform, but not with data."""
    transforms = (type(model.rvs_to_transforms[rv]) for rv in model.free_RVs)
    return (*dict.fromkeys(model.basic_RVs), *model.potentials, *transforms)
