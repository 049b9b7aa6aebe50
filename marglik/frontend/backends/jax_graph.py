"""A PyTensor graph as a JAX function."""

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

LARGE_CONSTANT = 4096  # XLA is slow to compile arrays beyond this size into its code


def _is_large(value: Array) -> bool:
    return value.size > LARGE_CONSTANT and value.dtype.kind != "b"


def _constant(value: Any, **options: Any) -> Any:
    """As PyTensor converts it, but without compiling a copy for every shape of array."""
    is_array = isinstance(value, np.ndarray) and value.ndim
    return jax.device_put(value) if is_array else jax_typify(value, **options)


class JaxGraph:
    """``parts(first, others)`` gives the outputs, from the other `inputs` and then `arrays`.

    The data and the constants that are `lifted` are arguments, so new data compile nothing.
    """

    def __init__(
        self,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        lifted: Callable[[Array], bool] = _is_large,
        versions: Versions = USUAL,
    ) -> None:
        graph, self._shared = detach(inputs, outputs, get_mode("JAX").excluding("fusion"))
        if lifted is _is_large:  # or else the caller means to pass other rows for the constants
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
