"""A model's Fisher information at a point, from the parameters of its observed variables.

It is Jᵀ W J, where J is the Jacobian of those parameters and W is their own information. With a
canonical link, such as the softmax, that is the generalised Gauss-Newton matrix (Martens 2020).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot
from pytensor.tensor.random import basic

from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend.backends.jax_graph import JaxGraph
from marglik.frontend.graph.ops import Tensor, does
from marglik.frontend.target import Target
from marglik.numerics.gauss_newton.curvature import Layer

# For each family, a function of its parameters that lists those which can vary, each paired with
# the inverse of its information.
_FAMILIES: dict[type, Callable[..., list[tuple[Tensor, Tensor]]]] = {
    basic.NormalRV: lambda mu, sigma: [(mu, sigma**2), (sigma, sigma**2 / 2)],
    basic.BernoulliRV: lambda p: [(p, p * (1 - p))],
    basic.BinomialRV: lambda n, p: [(p, p * (1 - p) / n)],
    basic.PoissonRV: lambda mu: [(mu, mu)],
    basic.CategoricalRV: lambda p: [(p, p)],
}
# The floor on a variance, which avoids 0/0 where both it and the Jacobian have underflowed.
TINY = 1e-100
USE_HESSIAN = "use curvature='hessian', or method='ais'"


def refuse_unless_known(target: Target) -> None:
    """Refuse a likelihood whose Fisher information is not given by `_FAMILIES`."""
    model = target.model
    unknown = [rv.name for rv in model.observed_RVs if type(rv.owner.op) not in _FAMILIES]
    unknown += [p.name for p in model.potentials if p.name not in target.prior_potentials]
    if unknown := [*unknown, *target.structure.summed_out]:
        raise EvidenceError(
            "The Gauss-Newton matrix needs Normal, Bernoulli, Binomial, Poisson or Categorical "
            f"data, which rules out {quoted(unknown)}; {USE_HESSIAN}."
        )


class ModelFisher:
    """A PyMC model's curvature at one point. The protocol `Fisher` documents the methods."""

    def __init__(self, target: Target, point: Array) -> None:
        self._target, self._graph, self._point = target, target.compiled.graph, point
        self.prior_precision = _prior_precision(target, point)
        pairs = [self._parameters(rv) for rv in dict.fromkeys(target.model.observed_RVs)]
        self._flat = pt.concatenate([values.ravel() for values, _ in pairs])
        outputs = self._graph.at_point([self._flat, *(variance for _, variance in pairs)])
        graph = JaxGraph([self._graph.point], outputs)
        self._data = jax.device_put(graph.arrays())
        variances = list(map(np.asarray, graph.parts(point, self._data)[1:]))
        widths = np.concatenate([np.full(len(x), x.shape[1]) for x in variances])
        kept = 1 if target.rows is None else np.repeat(target.rows, widths)
        self._weights = kept / np.concatenate(variances, axis=None).clip(TINY)

        def times(data: Any, point: Any, weights: Any, vector: Any) -> jax.Array:
            _, jvp = jax.linearize(lambda x: graph.parts(x, data)[0], point)
            return jax.linear_transpose(jvp, point)(weights * jvp(vector))[0]

        self._times = jax.jit(times)

    def times(self, vector: Array) -> Array:
        return np.asarray(self._times(self._data, self._point, self._weights, vector))

    def layers(self) -> dict[str, Layer]:
        if not (products := self._products()):
            return {}
        cotangent = pt.tensor(dtype="float64", shape=self._weights.shape)
        output_gradients = pt.grad((self._flat * cotangent).sum(), list(products.values()))
        inputs = [product.owner.inputs[0] for product in products.values()]
        graph = JaxGraph(
            [self._graph.point, cotangent], self._graph.at_point([*inputs, *output_gradients])
        )
        data, n = jax.device_put(graph.arrays()), len(products)

        # Rows are independent, so one backward pass serves the same parameter of every row.
        (observed,) = self._target.observed.values()
        roots = np.sqrt(self._weights).reshape(len(observed), -1)
        information: list[Any] = [0.0] * n
        for column in np.eye(roots.shape[1]):
            found = list(
                map(np.asarray, graph.parts(self._point, [(roots * column).ravel(), *data]))
            )
            information = [x + d.T @ d for x, d in zip(information, found[n:], strict=True)]
        layers = zip(products, found[:n], information, strict=True)
        used = roots.any(axis=1)
        return {name: Layer(a[used], g) for name, a, g in layers if len(a) == len(used)}

    def _parameters(self, rv: Tensor) -> tuple[Tensor, Tensor]:
        """The parameters of `rv` and their inverse information, shaped (observation, parameter)."""
        model, node = self._target.model, rv.owner
        pairs = _FAMILIES[type(node.op)](*model.replace_rvs_by_values(node.op.dist_params(node)))
        shape = self._graph.row_shapes[rv.name]

        def by_row(parts: tuple[Tensor, ...]) -> Tensor:
            wide = parts[0] if does(node, basic.CategoricalRV) else None
            if wide is None:
                wide = pt.stack([pt.broadcast_to(x, shape) for x in parts], axis=-1)
            n = int(np.prod(shape))
            # Adding zeros broadcasts the parameters to every observation, and makes them float64.
            return (wide + pt.zeros((*shape, 1), "float64")).reshape((n, -1))

        values, variances = zip(*pairs, strict=True)
        return by_row(values), by_row(variances)

    def _products(self) -> dict[str, Tensor]:
        """The products ``matrix @ variable`` by the name of the free variable in them.

        A variable in several products is left out. The result is empty unless the model has exactly
        one observed variable.
        """
        model, found = self._target.model, dict[str, list[Tensor]]()
        free = {model.rvs_to_values[rv]: rv.name for rv in model.free_RVs}
        for product in (x for x in ancestors([self._flat]) if does(x.owner, Dot)):
            rows, weights = product.owner.inputs
            if does(weights.owner, DimShuffle) and weights.owner.inputs[0].ndim == 1:
                weights = weights.owner.inputs[0]
            if weights in free and rows.ndim == product.ndim == 2:
                found.setdefault(free[weights], []).append(product)
        has_one_observed = len(self._target.observed) == 1
        return {
            name: each[0] for name, each in found.items() if has_one_observed and len(each) == 1
        }


def _prior_precision(target: Target, point: Array) -> Array:
    """Return minus the diagonal of the log prior's Hessian, and refuse a Hessian with more.

    The Hessian times a vector of ones gives the diagonal, if the Hessian is diagonal. Its product
    with a second vector tests that. A diagonal that is not negative is refused too.
    """
    traceable, probe = target.traceable(), np.linspace(1, 2, len(point))

    @jax.jit
    def times(data: Any, point: Any, vector: Any) -> jax.Array:
        return -jax.jvp(jax.grad(lambda x: traceable.parts(x, data)[0]), (point,), (vector,))[1]

    # `probe**0` is the vector of ones.
    diagonal, product = (np.asarray(times(traceable.data, point, x)) for x in (probe**0, probe))
    if not ((diagonal > 0).all() and np.allclose(product, diagonal * probe, rtol=1e-8, atol=0)):
        raise EvidenceError(
            "The Gauss-Newton forms need independent priors that curve down at the mode, as "
            f"Normal ones do; {USE_HESSIAN}."
        )
    return diagonal
