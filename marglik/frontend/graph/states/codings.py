"""The values that a discrete variable can take, and the ways to number them as states.

A variable is summed over its states. Usually a state is just the value of one entry. But the terms
of a density may have a simpler structure in other states, such as the running sum of some switches.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from pytensor.tensor.random import basic

from marglik.compat import Array
from marglik.frontend.graph.distributions import is_markov_chain
from marglik.frontend.graph.numpy_mode import MODE
from marglik.frontend.graph.ops import Tensor, is_random

# A regime that cycles through more phases than this is rare, and each modulus costs a trial.
LARGEST_MODULUS = 6
# The entries along one axis are enumerated together if they have at most this many combinations.
MOST_COMBINATIONS = 256


class Support(NamedTuple):
    """The least and the greatest value of any entry. An unbounded count has no `greatest`."""

    least: int
    greatest: int | None


@dataclass(frozen=True)
class Coding:
    """An array of states, each from 0 to ``n_states - 1``, that stands for a variable's value.

    Attributes
    ----------
    decode
        Turns a batch of arrays of states into a batch of the variable's values. Every value in the
        support comes from exactly one array of states.
    axes
        The axes along which the states may form chains.
    """

    shape: tuple[int, ...]
    n_states: int
    decode: Callable[[Array], Array]
    axes: tuple[int, ...]

    @property
    def size(self) -> int:
        """The number of entries that each have a state."""
        return math.prod(self.shape)


def support_of(rv: Tensor) -> Support | None:
    """The variable's support, or None if it is unknown or depends on other variables."""
    node = rv.owner
    if is_markov_chain(node):
        return Support(0, int(node.inputs[0].shape[-1].eval(mode=MODE)) - 1)
    match node.op:
        case basic.BernoulliRV():
            return Support(0, 1)
        case basic.CategoricalRV():
            return Support(0, int(node.inputs[-1].shape[-1].eval(mode=MODE)) - 1)
        case basic.PoissonRV() | basic.NegBinomialRV():
            return Support(0, None)
        case basic.GeometricRV():
            return Support(1, None)
        case basic.BinomialRV() | basic.BetaBinomialRV():
            trials = _fixed(node.op.dist_params(node)[0])
            return None if trials is None else Support(0, int(trials.max()))
    if getattr(node.op, "name", None) == "discrete_uniform":
        lower, upper = map(_fixed, node.op.dist_params(node))
        if lower is not None and upper is not None:
            return Support(int(lower.min()), int(upper.max()))
    return None


def _fixed(parameter: Tensor) -> Array | None:
    """The value of a parameter that depends on no random variable."""
    return None if is_random(parameter) else np.asarray(parameter.eval(mode=MODE))


def by_value(shape: tuple[int, ...], least: int, greatest: int) -> Coding:
    """The coding in which each entry's state is its value, counted from the least."""
    return Coding(shape, greatest - least + 1, partial(np.add, least), _long_axes(shape))


def alternatives(shape: tuple[int, ...], least: int, greatest: int) -> Iterator[Coding]:
    """The codings to try, cheapest first, when the values themselves form no groups or chains.

    The state is a running sum that wraps around; the combination of all values along a short axis;
    or a running sum that does not wrap around.
    """
    n_values = greatest - least + 1
    running = _long_axes(shape) if least == 0 else ()
    for axis, modulus in product(running, range(n_values, LARGEST_MODULUS + 1)):
        yield Coding(shape, modulus, partial(_increments, axis, modulus), (axis,))
    for axis in _long_axes(shape):
        others = shape[:axis] + shape[axis + 1 :]
        if math.prod(others) > 1 and n_values ** shape[axis] <= MOST_COMBINATIONS:
            decode = partial(_digits, axis, shape[axis], n_values, least)
            yield Coding(others, n_values ** shape[axis], decode, _long_axes(others))
    for axis in running:
        yield Coding(shape, greatest * shape[axis] + 1, partial(_increments, axis, None), (axis,))


def _long_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes with more than one entry. The last comes first, since it is most often time."""
    return tuple(axis for axis in reversed(range(len(shape))) if shape[axis] > 1)


def _digits(axis: int, length: int, base: int, least: int, states: Array) -> Array:
    """The values along `axis`, where one state numbers each combination of them."""
    return least + np.stack([states // base**i % base for i in range(length)], axis + 1)


def _increments(axis: int, modulus: int | None, states: Array) -> Array:
    """The values whose running sum along `axis` is the state.

    Some of them lie outside the variable's support, where its own prior gives them no density.
    """
    steps = np.diff(states, axis=axis + 1, prepend=0)
    return steps % modulus if modulus else steps
