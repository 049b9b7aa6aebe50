"""The graph of the log density of every state, and of its sum over the states."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph import graph_replace, vectorize_graph

from marglik.compat import Array
from marglik.frontend.graph.ops import Tensor
from marglik.frontend.graph.states.factors import Factor
from marglik.frontend.graph.states.forward import Forward
from marglik.frontend.graph.states.incidence import Incidence, patterns

# Up to so many patterns, a factor's graph is copied for each, which works for every Op. More
# copies would be slow to compile, so the graph is vectorised instead.
MOST_COPIES = 16


class Tables:
    """Adds up factors by the entries that they read.

    The table of groups is shaped (entries, states). That of chains is the ``steps`` of `Forward`.
    `conditions` holds, for each source of factors, the conditions that do not read `variable`.
    """

    def __init__(
        self,
        variable: Tensor,
        factors: Sequence[Factor],
        conditions: Mapping[str, Sequence[Tensor]],
        sizes: Sequence[int],
        found: Incidence,
    ) -> None:
        self._variable, self._conditions, self._found = variable, conditions, found
        ends = np.cumsum(sizes)
        self._parts = [
            (factor, self._of_factor(factor.values, slice(end - size, end)))
            for factor, size, end in zip(factors, sizes, ends, strict=True)
            if size
        ]

    def of(self, sources: Sequence[str]) -> Tensor:
        """The table of the terms of `sources`, of which the first is the variable's own prior.

        A state that this prior or a condition rules out has no density, even if a term is NaN.
        """
        gates, others = list[Tensor](), list[Tensor]()
        for factor, table in self._parts:
            if factor.source in sources:
                is_gate = factor.is_condition or factor.source == sources[0]
                (gates if is_gate else others).append(table)
        gate = sum(gates[1:], gates[0])
        table = pt.switch(pt.eq(gate, -np.inf), -np.inf, sum(others, gate))
        if conditions := [x for source in sources for x in self._conditions[source]]:
            table = pt.switch(pt.all(conditions), table, -np.inf)
        coding, axis = self._found.coding, self._found.axis
        if axis is None:
            return table
        pair = coding.n_states, coding.n_states
        links = pt.broadcast_to(table, (coding.size, *pair)).reshape((*coding.shape, *pair))
        return pt.moveaxis(links, axis, -3)

    def summed(self, table: Tensor) -> Tensor:
        """The log of the sum over the states, for each group or chain."""
        if self._found.axis is not None:
            return Forward()(table)
        # The sum is shifted here because the graph is also run without PyTensor's rewrites. The
        # switch keeps the gradient finite for a group in which every state is impossible.
        peak = disconnected_grad(table.max(axis=-1))
        shifted = pt.switch(pt.isinf(peak[:, None]), 0.0, table - peak[:, None])
        total = peak + pt.log(pt.exp(shifted).sum(axis=-1))
        return total.reshape(self._found.coding.shape)

    def _of_factor(self, values: Tensor, span: slice) -> Tensor:
        """One factor's contribution to the table, with the entries along the first axis."""
        found, coding = self._found, self._found.coding
        owners = found.later[span]
        if (owners == found.earlier[span]).all():
            table = _by_owner(self._at_patterns(values, None, len(owners)), owners, coding.size)
            return table if found.axis is None else table[:, None, :]
        pairs = self._at_patterns(values, found.axis, len(owners))
        pairs = pairs.reshape((len(owners), coding.n_states, coding.n_states))
        in_order = pt.switch(found.starts_odd[span, None, None], pairs.swapaxes(1, 2), pairs)
        return _by_owner(in_order, owners, coding.size)

    def _at_patterns(self, values: Tensor, axis: int | None, size: int) -> Tensor:
        """A factor's elements at each pattern, shaped (elements, patterns)."""
        variable, coding = self._variable, self._found.coding
        arrays = coding.decode(patterns(coding, axis).reshape(-1, *coding.shape))
        arrays, flat = arrays.astype(variable.dtype), values.astype("float64").reshape((size,))
        if len(arrays) <= MOST_COPIES:
            constants = (variable.type.filter_variable(pt.constant(x)) for x in arrays)
            copies = [graph_replace(flat, {variable: x}, strict=False) for x in constants]
            return pt.stack(copies, axis=1)
        batch = vectorize_graph(flat, {variable: pt.constant(arrays)})
        return pt.broadcast_to(batch, (len(arrays), size)).T


def _by_owner(elements: Tensor, owners: Array, n_entries: int) -> Tensor:
    """The sum of each entry's elements. Regular layouts avoid a scatter, which is far slower."""
    each, rest = len(owners) // n_entries, tuple(elements.shape)[1:]
    if np.array_equal(owners, np.arange(n_entries)):
        return elements
    if np.array_equal(owners, np.repeat(np.arange(n_entries), each)):
        return elements.reshape((n_entries, each, *rest)).sum(axis=1)
    if np.array_equal(owners, np.tile(np.arange(n_entries), each)):
        return elements.reshape((each, n_entries, *rest)).sum(axis=0)
    return pt.inc_subtensor(pt.zeros((n_entries, *rest), dtype="float64")[owners], elements)
