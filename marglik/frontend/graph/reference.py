"""A model's log density as PyTensor itself runs it, with its checks and no rewrites.

JAX clamps an index that is out of range and skips assertions, so it cannot tell what PyMC rejects.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pytensor
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile import Mode
from pytensor.graph import FunctionGraph
from pytensor.graph.rewriting.basic import in2out

from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend.graph.numpy_mode import without_compiler
from marglik.frontend.graph.ops import Tensor

_AS_WRITTEN = Mode(linker="py", optimizer=None)
_REJECTIONS = IndexError, ValueError, AssertionError, TypeError


@contextmanager
def rejecting(names: Sequence[str]) -> Iterator[None]:
    """Turn PyTensor's error in evaluating some variables' densities into a refusal."""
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
    """The sum of each term, at one point at a time."""

    def __init__(self, point: Tensor, terms: Mapping[str, Tensor]) -> None:
        self._functions = {}
        for name, term in terms.items():
            graph = FunctionGraph(outputs=[term.sum()], copy_inputs=False)
            in2out(local_check_parameter_to_ninf_switch).rewrite(graph)
            self._functions[name] = pytensor.function(
                [point], graph.outputs[0], mode=_AS_WRITTEN, on_unused_input="ignore"
            )

    def __call__(self, point: Array) -> dict[str, float]:
        """Refuses, naming the variable, if PyMC would raise an error there."""
        values = {}
        with without_compiler():
            for name, function in self._functions.items():
                try:
                    with rejecting([name]):
                        values[name] = float(function(point))
                except np.linalg.LinAlgError:  # of this point, and no fault of the model
                    values[name] = np.nan
        return values
