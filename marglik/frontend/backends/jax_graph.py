"""Converting a PyTensor graph to a JAX function that takes the model's data as arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from pytensor.compile import get_mode
from pytensor.graph import Constant, Op
from pytensor.link.jax.dispatch import jax_funcify, jax_typify
from pytensor.link.utils import fgraph_to_python
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot

from marglik.compat import Array
from marglik.frontend.backends.base import detach
from marglik.frontend.backends.jax_ops import USUAL, Versions, substitute
from marglik.frontend.backends.special_rows import skip_repeated_rows
from marglik.frontend.graph.ops import Tensor, current

# A constant of integers with more elements than this cannot be a shape.
MOST_AXES = 8
# A constant with more elements than this is passed as an argument whatever reads it, because XLA is
# slow to compile large arrays into its code.
LARGE_CONSTANT = 4096
# The Ops that take an array of integers as indices, and need not know it when they are compiled.
INDEXING = (
    "AdvancedSubtensor",
    "AdvancedSubtensor1",
    "AdvancedIncSubtensor",
    "AdvancedIncSubtensor1",
)


def _is_data(value: Array, readers: Iterable[Op]) -> bool:
    """Whether a constant is an array of data, on whose values no shape depends.

    Code that takes such arrays as arguments serves every data set of the same shape.
    """
    if value.dtype.kind == "f":
        return value.size > 1
    is_mask = value.dtype.kind == "b"
    is_read_plainly = all(
        isinstance(op, Elemwise | Dot) or (type(op).__name__ in INDEXING and not is_mask)
        for op in readers
    )
    return (
        value.size > MOST_AXES if is_read_plainly else value.size > LARGE_CONSTANT and not is_mask
    )


def _constant(value: Any, **options: Any) -> Any:
    """Convert a constant as PyTensor does, but without compiling a copy for each array shape."""
    is_array = isinstance(value, np.ndarray) and value.ndim
    return jax.device_put(value) if is_array else jax_typify(value, **options)


class JaxGraph:
    """A PyTensor graph as the jitted function ``parts(first, others)``, which returns `outputs`.

    ``first`` is the value of the first of the `inputs`. ``others`` lists the values of the
    remaining inputs, followed by `arrays`. The model's data are thus arguments, whether they are
    ``pm.Data`` or constants, and new data need no new compilation. If `lifted` is given, it says
    which constants become arguments.
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        lifted: Callable[[Array], bool] | None = None,
        versions: Versions = USUAL,
    ) -> None:
        graph, self._shared = detach(inputs, outputs, get_mode("JAX").excluding("fusion"))
        # A caller with its own `lifted` means to pass other rows in place of the constants.
        if lifted is None:
            skip_repeated_rows(graph)
        self._constants = []
        for v in dict.fromkeys(v for node in graph.toposort() for v in node.inputs):
            if not (isinstance(v, Constant) and isinstance(v.data, np.ndarray)):
                continue
            readers = (node.op for node, _ in graph.clients[v])
            if lifted(v.data) if lifted else _is_data(v.data, readers):
                graph.add_input(argument := v.type())
                graph.replace(v, argument)
                self._constants.append(v.data)
        substitute(graph, versions)
        function = fgraph_to_python(graph, jax_funcify, type_conversion_fn=_constant)
        self.parts = jax.jit(lambda first, others: tuple(function(first, *others)))

    def arrays(self) -> list[Array]:
        """The model's current data, and the lifted constants."""
        return [*map(current, self._shared), *self._constants]
