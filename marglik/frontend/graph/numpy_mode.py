"""Running PyTensor graphs with NumPy, which needs no compiler.

A batch of points is evaluated at once if the graph can be vectorised, and otherwise in a loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from threading import RLock
from typing import Any, TypeVar

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import ViewOp, get_mode
from pytensor.graph import FunctionGraph, vectorize_graph
from pytensor.graph.traversal import ancestors

from marglik.compat import Array

T = TypeVar("T")

# PyTensor's mode that applies few rewrites and runs each Op in Python.
MODE = get_mode("FAST_COMPILE")
# A lock is needed because PyTensor's flags are process-wide and its functions are not thread-safe.
_LOCK = RLock()


@contextmanager
def without_compiler() -> Iterator[None]:
    """Keep PyTensor from spending seconds on C code for inner graphs and folded constants.

    It also stops PyTensor from recording the stack at each new variable, which takes a tenth of the
    time of a rewrite.
    """
    with _LOCK, pytensor.config.change_flags(cxx="", traceback__limit=0), np.errstate(all="ignore"):
        yield


def with_fallback(fast: Callable[[], T], slow: Callable[[], T]) -> tuple[T, str | None]:
    """Return ``(fast(), None)``, or if `fast` raises, ``(slow(), cause)``.

    The cause is one line that describes the error. A real fault is not hidden, because `slow` then
    raises too.
    """
    try:
        return fast(), None
    except Exception as error:  # each unsupported Op fails in its own way
        cause = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0][:160]
    return slow(), cause


def rewritten(logps: Sequence[Any]) -> list[Any]:
    """Rewrite log densities in the stable form that PyMC runs, where a failed check gives -inf."""
    graph = FunctionGraph(outputs=logps, copy_inputs=False)
    mode = MODE.including("canonicalize", "stabilize", "local_check_parameter_to_ninf_switch")
    mode.excluding("shape_unsafe").optimizer.rewrite(graph)
    return graph.outputs


def _unwrapped(outputs: Sequence[Any]) -> list[Any]:
    """The graphs without the Ops that only rename a value, or stand for a short formula.

    Each Deterministic has an Op of the first kind, and ``logaddexp`` is one of the second. PyTensor
    would run either in a Python loop over the batch.
    """

    def is_wrapper(op: Any) -> bool:
        is_special = type(op).__module__ == "pytensor.tensor.special"
        return isinstance(op, ViewOp) or (is_special and hasattr(op, "build_inner_graph"))

    if not any(v.owner and is_wrapper(v.owner.op) for v in ancestors(outputs)):
        return list(outputs)
    graph = FunctionGraph(outputs=outputs, copy_inputs=False)
    for node in (node for node in graph.toposort() if is_wrapper(node.op)):
        is_view = isinstance(node.op, ViewOp)
        inner = node.inputs if is_view else node.op.build_inner_graph(*node.inputs)
        graph.replace_all(list(zip(node.outputs, inner, strict=True)))
    return graph.outputs


class Batched:
    """A function that evaluates `outputs` for a batch of `inputs`, along a new first axis.

    The `fixed` inputs are the same for the whole batch, and come after the others in a call. A call
    returns a list with one array for each output.
    """

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any], fixed: Sequence[Any] = ()):
        self._inputs, self._outputs, self._fixed = list(inputs), list(outputs), list(fixed)
        self._vectorises = True

    def __call__(self, *arguments: Array) -> list[Array]:
        batches, fixed = arguments[: len(self._inputs)], arguments[len(self._inputs) :]

        def at_once() -> list[Array]:
            # An output that depends on no input comes back without the batch axis.
            return [
                np.broadcast_to(x, (len(batches[0]), *x.shape[x.ndim - output.ndim :]))
                for x, output in zip(self._whole(*arguments), self._outputs, strict=True)
            ]

        def one_by_one() -> list[Array]:
            rows = [self._single(*row, *fixed) for row in zip(*batches, strict=True)]
            self._vectorises = False
            return [np.stack(column) for column in zip(*rows, strict=True)]

        with without_compiler():
            return with_fallback(at_once, one_by_one)[0] if self._vectorises else one_by_one()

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
        return self._compile(batches, vectorize_graph(_unwrapped(self._outputs), replacements))

    @cached_property
    def _single(self) -> Any:
        return self._compile(self._inputs, self._outputs)
