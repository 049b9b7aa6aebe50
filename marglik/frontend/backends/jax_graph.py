"""Converting a PyTensor graph to a JAX function that takes the model's data as arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from pytensor.compile import get_mode
from pytensor.graph import Constant
from pytensor.link.jax.dispatch import jax_funcify, jax_typify
from pytensor.link.utils import fgraph_to_python

from marglik.compat import Array
from marglik.frontend.backends.base import detach
from marglik.frontend.backends.jax_ops import USUAL, Versions, substitute
from marglik.frontend.backends.special_rows import skip_repeated_rows
from marglik.frontend.graph.ops import Tensor, current

# A constant with more elements than this is passed as an argument, because XLA is slow to compile
# large arrays into its code.
LARGE_CONSTANT = 4096


def _is_large(value: Array) -> bool:
    return value.size > LARGE_CONSTANT and value.dtype.kind != "b"


def _constant(value: Any, **options: Any) -> Any:
    """Convert a constant as PyTensor does, but without compiling a copy for each array shape."""
    is_array = isinstance(value, np.ndarray) and value.ndim
    return jax.device_put(value) if is_array else jax_typify(value, **options)


class JaxGraph:
    """A PyTensor graph as the jitted function ``parts(first, others)``, which returns `outputs`.

    ``first`` is the value of the first of the `inputs`. ``others`` lists the values of the
    remaining inputs, followed by `arrays`. The model's data, and the constants for which `lifted`
    is true, are thus arguments, and new data need no new compilation.
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        lifted: Callable[[Array], bool] = _is_large,
        versions: Versions = USUAL,
    ) -> None:
        graph, self._shared = detach(inputs, outputs, get_mode("JAX").excluding("fusion"))
        # A caller with its own `lifted` means to pass other rows in place of the constants.
        if lifted is _is_large:
            skip_repeated_rows(graph)
        self._constants = []
        for v in dict.fromkeys(v for node in graph.toposort() for v in node.inputs):
            if isinstance(v, Constant) and isinstance(v.data, np.ndarray) and lifted(v.data):
                graph.add_input(argument := v.type())
                graph.replace(v, argument)
                self._constants.append(v.data)
        substitute(graph, versions)
        function = fgraph_to_python(graph, jax_funcify, type_conversion_fn=_constant)
        self.parts = jax.jit(lambda first, others: tuple(function(first, *others)))

    def arrays(self) -> list[Array]:
        """The model's current data, and the lifted constants."""
        return [*map(current, self._shared), *self._constants]
