"""What the checks of a Bambi model share: names, test values, and running a piece of its graph."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import clone_replace

from marglik import compat
from marglik.compat import Array
from marglik.frontend.graph.numpy_mode import MODE, without_compiler
from marglik.frontend.graph.ops import Tensor

# Test values come from this range, in which a number can be a location, a scale or a probability.
TEST_RANGE = (0.2, 0.8)
# Two computations agree within this fraction of their size, which allows for float32 data.
TOLERANCE = 1e-4


def name_of(part: Any) -> str:
    """The name that a term or a parameter has in the PyMC model."""
    return part.alias or part.name


def terms_with_priors(component: Any) -> list[Any]:
    """The common terms, the intercept and the group terms of one parameter's formula."""
    intercept = [component.intercept_term] if component.intercept_term else []
    return [*component.common_terms.values(), *intercept, *component.group_specific_terms.values()]


def parts_with_priors(model: Any) -> Iterator[Any]:
    """Every term and every parameter of a Bambi model that has a prior, and is not fixed."""
    constant, predicted = compat.bambi_parameters(model)
    parts = [*(term for component in predicted for term in terms_with_priors(component)), *constant]
    return (part for part in parts if is_prior(part.prior))


def is_prior(thing: object) -> bool:
    """Whether a prior, or a prior's argument, is a ``bambi.Prior`` and not a number."""
    return hasattr(thing, "args") and hasattr(thing, "auto_scale")


def distribution_of(named: Any) -> Any:
    """What a Bambi prior or likelihood names. None stands for one of Bambi's own making."""
    return named.dist or getattr(pm, named.name, None)


def trial_values(built: pm.Model, variables: Sequence[Tensor]) -> dict[Tensor, Array]:
    """Arbitrary values for some named variables, which are the same at every call."""
    rng, values = np.random.default_rng(0), {}
    for variable in variables:
        dims = built.named_vars_to_dims.get(variable.name) or ()
        shape = list(variable.type.shape)
        for axis, dim in zip(range(len(shape)), dims, strict=False):
            shape[axis] = shape[axis] or len(built.coords[dim])
        drawn = rng.uniform(*TEST_RANGE, [length or 1 for length in shape])
        values[variable] = (drawn if "float" in variable.dtype else np.ceil(drawn)).astype(
            variable.dtype
        )
    return values


def function_of(
    inputs: Sequence[Tensor], outputs: Sequence[Any]
) -> Callable[[Mapping[Tensor, Array]], list[Array]]:
    """Some graphs as a function of the values of `inputs`, whatever those are computed from."""
    stand_ins = {variable: variable.type() for variable in inputs}
    with without_compiler():
        graphs = clone_replace([pt.as_tensor(output) for output in outputs], stand_ins)
        compiled = pytensor.function(
            list(stand_ins.values()), graphs, mode=MODE, on_unused_input="ignore"
        )

    def at(values: Mapping[Tensor, Array]) -> list[Array]:
        with without_compiler():
            return compiled(*(values[variable] for variable in stand_ins))

    return at


def agree(found: Array, expected: Array) -> bool:
    """Whether two arrays broadcast to the same numbers, but for rounding."""
    try:
        found, expected = np.broadcast_arrays(found, expected)
    except ValueError:
        return False
    size = np.abs(expected[np.isfinite(expected)], dtype=float).max(initial=0.0)
    return np.allclose(found, expected, rtol=0, atol=TOLERANCE * size + 1e-12, equal_nan=True)
