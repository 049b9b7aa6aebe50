"""Drawing the free variables from their prior in batches.

The draws use random generators of our own, so the model's generators are left as they were.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.timeseries import GARCH11RV, AutoRegressiveRV
from pymc.distributions.truncated import TruncatedRV
from pymc.exceptions import TruncationError
from pytensor.graph import Apply, clone_replace, vectorize_graph
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from marglik.compat import Array
from marglik.frontend.graph.dims import like, lowered, plain
from marglik.frontend.graph.numpy_mode import MODE, with_fallback, without_compiler
from marglik.frontend.graph.ops import Tensor, is_random

_Errors: TypeAlias = tuple[type[Exception], ...]
# The errors that a draw raises when its parameters are out of range.
_BAD_PARAMETERS = (ValueError, IndexError, ArithmeticError, AssertionError, np.linalg.LinAlgError)
# The sizes of the two pilot runs that test PyMC's rejection sampler. A single draw fails soonest.
# If all draws of the second run succeed, under 1% of later draws fail.
PILOTS = 1, 512
# The time series that are drawn by a loop over their steps, which is too slow to run for each draw.
SERIES = AutoRegressiveRV, GARCH11RV


class PriorSampler:
    """Draws the free variables by ancestral sampling, one variable at a time.

    A call returns arrays by name, with the draws along the first axis. A draw that fails is NaN,
    and so is every draw of a `skipped` variable. A parent that is `observed` keeps its value, and
    a variable whose draws are `given` keeps those.
    """

    def __init__(
        self,
        variables: Sequence[Tensor],
        observed: Mapping[Tensor, Tensor],
        shapes: dict[str, tuple[int, ...]],
    ) -> None:
        self._steps = [_Step(rv, variables, observed, shapes[rv.name]) for rv in variables]

    def __call__(
        self,
        n: int,
        rng: np.random.Generator,
        skipped: Sequence[str] = (),
        given: Mapping[str, Array] | None = None,
    ) -> dict[str, Array]:
        draws = dict(given or {})
        with without_compiler(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # between PyMC and SciPy, for CAR
            for step in [step for step in self._steps if step.name not in draws]:
                given_up = step.name in skipped or step.name in self.given_up
                draws[step.name] = step.failed(n) if given_up else step(n, draws, rng)
        return draws

    @cached_property
    def given_up(self) -> set[str]:
        """The truncated variables that PyMC's rejection sampler cannot be relied on to draw.

        A failure of that sampler takes a long time, and does not mean that a parameter is out of
        range. So pilot runs with a fixed seed decide once for all calls.
        """
        draws, names, rng = dict[str, Array](), set(), np.random.default_rng(0)
        steps = self._steps if any(step.rejects for step in self._steps) else []
        for n, step in product(PILOTS, steps):
            draws[step.name] = step.failed(n)
            try:
                if step.name not in names:
                    with without_compiler():
                        draws[step.name] = step(n, draws, rng, _BAD_PARAMETERS)
            except TruncationError:
                names.add(step.name)
        return names


class _Step:
    """Draws one variable given its parents."""

    def __init__(
        self,
        rv: Tensor,
        variables: Sequence[Tensor],
        observed: Mapping[Tensor, Tensor],
        shape: tuple[int, ...],
    ) -> None:
        others = [v for v in variables if v is not rv]
        reached = set(ancestors([rv], blockers=[*others, *observed]))
        parents = {v: plain(v).type() for v in others if v in reached}
        self.name, self._parents, self._shape = rv.name, [v.name for v in parents], shape
        self.rejects = any(map(_draws_by_rejection, reached - set(others) - set(observed)))
        self._inputs = list(parents.values())
        given = {v: like(v, x) for v, x in parents.items()} | dict(observed)
        (self._output,) = lowered([clone_replace(rv, given)])

    def failed(self, n: int) -> Array:
        return np.full((n, *self._shape), np.nan)

    def __call__(
        self,
        n: int,
        earlier: Mapping[str, Array],
        rng: np.random.Generator,
        excused: _Errors = (*_BAD_PARAMETERS, TruncationError),
    ) -> Array:
        """Make `n` draws given the `earlier` draws of the parents.

        A draw is NaN if one of its parents is not finite, or if it raises an `excused` error.
        """
        parents = [earlier[name] for name in self._parents]
        usable = np.all(
            [np.ones(n), *(np.isfinite(x).reshape(n, -1).all(axis=1) for x in parents)], axis=0
        )
        draws, count, parents = self.failed(n), int(usable.sum()), [x[usable] for x in parents]
        if count:
            # There may be no batched form, or one draw's parameters may be out of range.
            draws[usable] = with_fallback(
                lambda: self._run(self._whole, rng, count, *parents).reshape(count, *self._shape),
                lambda: self._one_by_one(count, parents, rng, excused),
            )[0]
        return draws

    def _one_by_one(
        self, n: int, parents: list[Array], rng: np.random.Generator, excused: _Errors
    ) -> Array:
        draws = self.failed(n)
        for i in range(n):
            try:
                draws[i] = self._run(self._single, rng, *(parent[i] for parent in parents))
            except NotImplementedError:  # PyMC cannot draw from this distribution at all
                break
            except excused:
                continue
        return draws

    @staticmethod
    def _run(compiled: tuple[Any, list[Any]], rng: np.random.Generator, *inputs: Any) -> Array:
        function, generators = compiled
        for generator in generators:
            generator.set_value(np.random.default_rng(rng.integers(2**63)), borrow=True)
        return np.asarray(function(*inputs), dtype=float)

    @cached_property
    def _single(self) -> tuple[Any, list[Any]]:
        return _compile(self._inputs, self._output)

    @cached_property
    def _whole(self) -> tuple[Any, list[Any]]:
        """The compiled function that makes a whole batch of draws, and its generators."""
        n = pt.lscalar()
        if not (self._inputs or isinstance(self._output.owner.op, SERIES)):
            return _compile([n], change_dist_size(self._output, (n,), expand=True))
        batches = {v: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in self._inputs}
        batched = _with_batched_parameters(self._output, batches)
        size = self._shape[: len(self._shape) - batched.owner.op.ndim_supp]
        return _compile([n, *batches.values()], change_dist_size(batched, (n, *size)))


def _with_batched_parameters(rv: Tensor, batches: Mapping[Tensor, Tensor]) -> Tensor:
    """Return the variable with `batches` in place of its parents, for `change_dist_size` to resize.

    Until then, its size does not fit its parameters. A time series also takes the distribution of
    its first values as a parameter, which is resized with it. Any other composite is refused, since
    its draws could share a random stream.
    """
    node: Apply = rv.owner
    op, inputs = node.op, list(node.inputs)
    if isinstance(op, SERIES):
        places = range(len(inputs) - 2)  # The number of steps and the generator come last.
    elif isinstance(op, RandomVariable) and not any(map(is_random, inputs[1:])):
        places = range(2, len(inputs))  # The generator and the size come first.
    else:
        raise NotImplementedError
    for i, core in zip(places, op.ndims_params, strict=False):
        if not is_random(inputs[i]):
            ndim = rv.ndim - op.ndim_supp + core
            batched = vectorize_graph(pt.atleast_Nd(inputs[i], n=ndim), batches)
            inputs[i] = pt.atleast_Nd(batched, n=ndim + 1)
        elif not batches.keys().isdisjoint(ancestors([inputs[i]])):
            inputs[i] = _with_batched_parameters(inputs[i], batches)
    return Apply(op, inputs, [output.type() for output in node.outputs]).outputs[rv.index]


def _draws_by_rejection(variable: Tensor) -> bool:
    """Whether a variable is truncated, and is drawn by a loop rather than by an inverse cdf."""
    op = variable.owner and variable.owner.op
    nodes = op.fgraph.apply_nodes if isinstance(op, TruncatedRV) else ()
    return any(isinstance(node.op, Scan) for node in nodes)


def _compile(inputs: list[Tensor], output: Tensor) -> tuple[Any, list[Any]]:
    """Return a function for `output` and its new random generators, which the caller seeds."""
    originals = (v for v in graph_inputs([output]) if isinstance(v.type, RandomType))
    replacements = {v: pytensor.shared(np.random.default_rng(0)) for v in originals}
    function = pm.compile(
        inputs,
        clone_replace(output, replacements),
        random_seed=0,
        mode=MODE,
        on_unused_input="ignore",
        allow_input_downcast=True,
    )
    return function, list(replacements.values())
