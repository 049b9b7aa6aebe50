"""Running PyTensor graphs over a batch with NumPy, which needs no compiler."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from threading import RLock
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import get_mode
from pytensor.graph import vectorize_graph

from marglik.compat import Array

MODE = get_mode("FAST_COMPILE")
_LOCK = RLock()  # PyTensor's flags are process-wide, and its functions are not thread-safe


@contextmanager
def without_compiler() -> Iterator[None]:
    """Keep PyTensor from spending seconds on C code for inner graphs and folded constants."""
    with _LOCK, pytensor.config.change_flags(cxx=""), np.errstate(all="ignore"):
        yield


class Batched:
    """Graphs of `inputs`, evaluated along a new first axis of those inputs.

    `fixed` inputs are the same for the whole batch, and follow the others in a call.
    """

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any], fixed: Sequence[Any] = ()):
        self._inputs, self._outputs, self._fixed = list(inputs), list(outputs), list(fixed)
        self._vectorises = True

    def __call__(self, *arguments: Array) -> list[Array]:
        batches, fixed = arguments[: len(self._inputs)], arguments[len(self._inputs) :]
        with without_compiler():
            if self._vectorises:
                # Any Op may lack a batched form. A real fault is raised again by the loop.
                with suppress(Exception):
                    return self._broadcast(self._whole(*arguments), len(batches[0]))
            rows = [self._single(*row, *fixed) for row in zip(*batches, strict=True)]
            self._vectorises = False
        return [np.stack(column) for column in zip(*rows, strict=True)]

    def _broadcast(self, results: list[Array], n: int) -> list[Array]:
        """An output that depends on no input comes back without the batch axis."""
        return [
            np.broadcast_to(result, (n, *result.shape[result.ndim - output.ndim :]))
            for result, output in zip(results, self._outputs, strict=True)
        ]

    def _compile(self, inputs: list[Any], outputs: list[Any]) -> Any:
        return pytensor.function(
            inputs + self._fixed,
            outputs,
            mode=MODE,
            on_unused_input="ignore",
            allow_input_downcast=True,
        )

    @cached_property
    def _whole(self) -> Any:
        batches = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in self._inputs]
        replacements = dict(zip(self._inputs, batches, strict=True))
        return self._compile(batches, vectorize_graph(self._outputs, replacements))

    @cached_property
    def _single(self) -> Any:
        return self._compile(self._inputs, self._outputs)
