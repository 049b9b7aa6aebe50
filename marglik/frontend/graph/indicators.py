"""Summing out a vector of discrete labels, one per observation, such as mixture indicators."""

from __future__ import annotations

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import BernoulliRV, CategoricalRV

from marglik.frontend.graph.numpy_mode import MODE
from marglik.frontend.graph.reference import rejecting

Terms = dict[str, Any]

MAX_STATES = 32


def sum_out(
    model: pm.Model, rv: Any, shapes: dict[str, Any], terms: Terms, likelihood: Terms
) -> tuple[Terms, Terms, Any] | None:
    """All terms and the likelihood terms with `rv` summed out, and what was summed; or None.

    It can be summed out when label i enters only its own prior and observation i, for then the
    sum over all K**n labellings is a product of n sums over K states.
    """
    shape = tuple(shapes[rv.name])
    if not shape or not isinstance(rv.owner.op, BernoulliRV | CategoricalRV):
        return None
    label = model.rvs_to_values[rv]
    users = [name for name, term in terms.items() if label in ancestors([term])]
    observed = [name for name in users if name != rv.name]
    if not observed or any(name not in likelihood for name in observed):
        return None
    n_states = 2
    if isinstance(rv.owner.op, CategoricalRV):
        n_states = int(rv.owner.inputs[-1].shape[-1].eval(mode=MODE))
    coupled = [terms[name] for name in users]
    with rejecting(observed):
        if n_states > MAX_STATES or not _is_elementwise(model, label, shapes, n_states, coupled):
            return None

    joint = pt.add(*coupled)
    states = [pt.constant(np.full(shape, k, dtype=label.dtype)) for k in range(n_states)]
    by_state = pt.stack([clone_replace(joint, {label: k}) for k in states])
    summed = pt.logsumexp(by_state, axis=0)

    def merged(old: Terms) -> Terms:
        return {name: old[name] for name in old if name not in users} | {observed[0]: summed}

    return merged(terms), merged(likelihood), by_state


def _is_elementwise(
    model: pm.Model, label: Any, shapes: dict[str, Any], n_states: int, terms: list[Any]
) -> bool:
    """Test at random points that element i of each term sees label i and no other."""
    function = pytensor.function(model.value_vars, terms, mode=MODE, on_unused_input="ignore")
    rng, shape = np.random.default_rng(0), tuple(shapes[label.name])
    start = model.initial_point(random_seed=0)

    def evaluate(point: dict[str, Any], labels: Any) -> list[Any]:
        return function(**point | {label.name: np.full(shape, labels, dtype=label.dtype)})

    for _ in range(8):
        point = {
            name: (x + rng.normal(0, 0.3, x.shape) * (x.dtype.kind == "f")).astype(x.dtype)
            for name, x in start.items()
        }
        labels = rng.integers(n_states, size=shape)
        with np.errstate(all="ignore"):
            mixed = evaluate(point, labels)
            if any(term.shape != shape for term in mixed):
                return False
            uniform = np.array([evaluate(point, k) for k in range(n_states)])
        expected = np.take_along_axis(uniform, labels[None, None], axis=0)[0]
        if not np.isfinite(mixed).any() or not np.allclose(mixed, expected, rtol=1e-9, atol=0):
            return False
    return True
