"""Evaluating the factors of a discrete variable for many of its values, with NumPy."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pymc as pm
from pytensor.graph import clone_replace
from pytensor.graph.traversal import ancestors

from marglik.compat import Array
from marglik.frontend.graph.dims import like, lowered, plain
from marglik.frontend.graph.distributions import is_discrete
from marglik.frontend.graph.numpy_mode import Batched
from marglik.frontend.graph.ops import Tensor
from marglik.frontend.graph.states.codings import Coding, support_of
from marglik.frontend.graph.states.factors import Factor
from marglik.frontend.graph.states.incidence import Probe

Point: TypeAlias = Mapping[Tensor, Array]  # the values of PyMC's value variables

# The trial points lie this far from PyMC's initial point, where a coefficient is often exactly 0.
JITTERS = 0.1, 0.3, 1.0, 2.0
# A count without an upper bound is tried at up to this much above its initial value.
COUNT_JITTER = 3


def trial_points(model: pm.Model) -> list[Point]:
    """Random points around PyMC's initial point, at which the discrete variables vary too."""
    rng, start = np.random.default_rng(0), model.initial_point(random_seed=0)

    def values(rv: Tensor, initial: Array) -> Iterator[Array]:
        discrete = is_discrete(model, rv)
        support = support_of(rv) if discrete else None
        for jitter in JITTERS:
            if not discrete:
                yield initial + rng.normal(0, jitter, initial.shape)
            elif support is None or jitter == JITTERS[0]:  # the initial value is a possible one
                yield initial
            elif support.greatest is None:
                yield initial + rng.integers(COUNT_JITTER + 1, size=initial.shape)
            else:
                yield rng.integers(support.least, support.greatest + 1, initial.shape)

    variables = {model.rvs_to_values[rv]: rv for rv in model.free_RVs}
    columns = [values(rv, start[variable.name]) for variable, rv in variables.items()]
    return [dict(zip(variables, row, strict=True)) for row in zip(*columns, strict=True)]


class Evaluator:
    """The factors as a function of a batch of values of `variable`, and of the other variables."""

    def __init__(self, variable: Tensor, factors: Sequence[Factor], every: Sequence[Tensor]):
        outputs = [factor.values for factor in factors]
        read = set(ancestors(outputs))
        self.others = [other for other in every if other in read and other is not variable]
        inputs = {old: plain(old).type() for old in (variable, *self.others)}
        outputs = lowered(clone_replace(outputs, {x: like(x, new) for x, new in inputs.items()}))
        batch, *fixed = inputs.values()
        self._function = Batched([batch], outputs, fixed)

    def each(self, point: Point, values: Array) -> list[Array]:
        """Each factor, with the batch along its first axis."""
        return self._function(values, *(point[other] for other in self.others))

    def joined(self, point: Point, values: Array) -> Array:
        """The elements of all factors, shaped (batch, elements)."""
        each = self.each(point, values)
        return np.hstack([x.reshape(len(x), math.prod(x.shape[1:])) for x in each], dtype=float)

    def probes(self, points: Sequence[Point], coding: Coding) -> list[Probe]:
        """At each point, the elements as a function of flat arrays of states."""

        def at(point: Point) -> Probe:
            return lambda x: self.joined(point, coding.decode(x.reshape(-1, *coding.shape)))

        return list(map(at, points))
