"""Converting the labelled tensors of ``pymc.dims`` to plain tensors, and back."""

from __future__ import annotations

from collections.abc import Sequence

from pytensor.graph import FunctionGraph, rewrite_graph
from pytensor.graph.traversal import ancestors

from marglik.frontend.graph.ops import Tensor


def is_labelled(variable: Tensor) -> bool:
    """Whether a variable's axes have names."""
    return hasattr(variable.type, "dims")


def plain(variable: Tensor) -> Tensor:
    """The variable without the names of its axes."""
    return variable.values if is_labelled(variable) else variable


def like(variable: Tensor, value: Tensor) -> Tensor:
    """Give a plain `value` the type of `variable`, so that it can replace that variable."""
    value = value.astype(variable.dtype)
    if is_labelled(variable) and not is_labelled(value):
        # Imported here because PyTensor warns that the module is experimental.
        from pytensor.xtensor import as_xtensor

        value = as_xtensor(plain(variable).type.filter_variable(value), dims=variable.type.dims)
    return variable.type.filter_variable(value)


def lowered(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Rewrite graphs in plain Ops, since labelled Ops cannot be run or differentiated."""
    if not any(map(is_labelled, ancestors(outputs))):
        return list(outputs)
    graph = FunctionGraph(outputs=list(map(plain, outputs)), copy_inputs=False)
    return list(rewrite_graph(graph, include=("lower_xtensor",)).outputs)
