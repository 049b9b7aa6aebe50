"""A model's log density as PyTensor itself runs it, with its checks and no rewrites.

JAX clamps an index that is out of range and skips assertions, so it cannot tell what PyMC rejects.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph import Apply, Constant
from pytensor.graph.traversal import ancestors, toposort

from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend.graph.numpy_mode import Batched, rewritten, without_compiler
from marglik.frontend.graph.ops import Tensor, current, does

# The errors that PyTensor raises when a model's shapes, indices or parameters are invalid.
_REJECTIONS = IndexError, ValueError, AssertionError, TypeError


@contextmanager
def rejecting(names: Sequence[str]) -> Iterator[None]:
    """Turn PyTensor's error in evaluating the named variables into an `EvidenceError`."""
    try:
        yield
    except np.linalg.LinAlgError:
        raise
    except _REJECTIONS as error:
        cause = str(error).strip().partition("\n")[0][:200]
        way_out = (
            "count indices from 0, and keep them below the length of what they index"
            if isinstance(error, IndexError)
            else "check that its parameters and its data have the same shape and are in range"
        )
        raise EvidenceError(
            f"PyMC cannot evaluate the density of {quoted(names)} ({cause}); {way_out}."
        ) from error


class Reference:
    """Evaluates each term of the log density at one point at a time.

    It runs the Ops one after another, since compiling a function for so few calls would cost far
    more.
    """

    def __init__(self, point: Tensor, terms: Mapping[str, Tensor]) -> None:
        self._point, self._terms = point, terms
        # An Op writes all of its outputs, also those that no term reads.
        outputs = (output for node in toposort(terms.values()) for output in node.outputs)
        self._storage: dict[Tensor, list[Any]] = {
            v: [None] for v in (point, *ancestors(terms.values()), *outputs)
        }
        self._steps: dict[str, list[Callable[[], Any]]] = {}
        computed = {variable: [False] for variable in self._storage}
        for name, term in terms.items():
            self._steps[name] = [
                partial(self._check, node)
                if does(node, CheckParameterValue)
                else node.op.make_thunk(node, self._storage, computed, node.outputs, impl="py")
                for node in toposort([term])
            ]

    def __call__(self, point: Array) -> dict[str, float]:
        """Return each term by name, or refuse a variable for which PyMC would raise an error."""
        values = {}
        with without_compiler():
            for variable, cell in self._storage.items():
                if variable.owner is None:
                    cell[0] = point if variable is self._point else _value(variable)
            for name, steps in self._steps.items():
                try:
                    with rejecting([name]):
                        values[name] = self._run(steps, self._terms[name], point)
                except np.linalg.LinAlgError:  # The fault is the point's, and not the model's.
                    values[name] = np.nan
            for cell in self._storage.values():
                cell[0] = None
        return values

    def _run(self, steps: Sequence[Callable[[], Any]], term: Tensor, point: Array) -> float:
        """Evaluate one term, and if that fails, try once more with PyTensor's rewrites.

        Only an error that survives the rewrites counts, since PyMC 5 cannot run its own CAR without
        them.
        """
        try:
            for step in steps:
                step()
        except _REJECTIONS:
            return float(Batched([self._point], rewritten([term]))(point[None])[0][0])
        return float(self._storage[term][0])

    def _check(self, node: Apply) -> None:
        """Run a parameter check so that a failure gives -inf, as it does in PyMC's samplers."""
        value, *conditions = (self._storage[variable][0] for variable in node.inputs)
        self._storage[node.outputs[0]][0] = np.where(all(conditions), value, -np.inf)


def _value(variable: Tensor) -> Any:
    return variable.data if isinstance(variable, Constant) else current(variable)
