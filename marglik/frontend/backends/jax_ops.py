"""Our own JAX versions of the scalar Ops that PyTensor converts badly, or not at all.

`substitute` puts them into a graph before the conversion. The two sets are `USUAL` and `GUARDED`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax.scipy import special
from pytensor import scalar as ps
from pytensor.graph import Apply, FunctionGraph, Op
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.scalar import math as ps_math

# The JAX function that replaces each type of scalar Op.
Versions: TypeAlias = Mapping[type, Callable[..., jax.Array]]

# Within this distance of a clip's lower limit, the derivative is 1 on both sides. See `clip`.
MARGIN = 1e-9
# The relative step of a central difference, which is near the cube root of the machine precision.
DIFFERENCE = 1e-5
# Below this argument, erfcx overflows.
OVERFLOW = -26.6
# Above this argument, erfcx uses its asymptotic series, five terms of which give 13 digits here.
# The direct formula fails from 26.5, where erfc underflows.
ASYMPTOTIC = 25.0
# The first 24 bits of π, whose multiples are exact (Cody and Waite 1980).
PI_HEAD = 3.141592502593994
# What is left of π after those bits.
PI_TAIL = 1.5099579909783765e-07
# The Taylor coefficients of sin(x) / x in x², highest first. They give 16 digits up to π/2.
SINE_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(11))]


def substitute(graph: FunctionGraph, versions: Versions) -> None:
    """Replace elementwise Ops in a graph that is about to be converted to JAX."""
    for node in graph.toposort():
        function = versions.get(type(getattr(node.op, "scalar_op", None)))
        if function and node.inputs[0].dtype.startswith("float"):
            (output,) = node.outputs
            graph.replace(output, Apply(_InJax(function), node.inputs, [output.type()]).outputs[0])


class _InJax(Op):
    """A placeholder Op that PyTensor's conversion to JAX turns into the given function."""

    __props__ = ("function",)

    def __init__(self, function: Callable[..., jax.Array]) -> None:
        self.function = function

    def perform(self, *arguments: Any) -> None:
        raise NotImplementedError("This Op exists only on the way to JAX.")


@jax_funcify.register(_InJax)
def _(op: _InJax, **options: Any) -> Any:
    return op.function


def clip(x: Any, low: Any, high: Any) -> jax.Array:
    """A clip whose gradient stays right when XLA, JAX's compiler, fuses operations.

    A Gaussian process clips its squared distances at 0, and on the diagonal they are rounding error
    of either sign. XLA recomputes them, rounded differently, in each term of the gradient. Those
    terms should cancel, and do not when they disagree on which side of the clip they are on. So a
    barrier asks XLA to compute `x` once, and near `low` both sides get the same derivative.
    """
    x, fixed = jax.lax.optimization_barrier(jnp.asarray(x)), jax.lax.stop_gradient
    clipped = jnp.where(x < low, low, jnp.where(x > high, high, x))
    # ``x - fixed(x)`` is zero, and has a derivative of 1.
    return jnp.where(abs(x - low) < MARGIN, fixed(clipped) + (x - fixed(x)), clipped)


def betainc(a: Any, b: Any, x: Any) -> jax.Array:
    """The incomplete beta function, with the derivatives in `a` and `b` that JAX lacks."""
    return _betainc(*jnp.broadcast_arrays(*(jnp.asarray(v, float) for v in (a, b, x))))


@jax.custom_jvp
def _betainc(a: jax.Array, b: jax.Array, x: jax.Array) -> jax.Array:
    return special.betainc(a, b, x)


@_betainc.defjvp
def _(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    a, b, x = primals
    # One call gives the value and its four neighbours, because each call is a loop to compile.
    # The rows are the factors on a and on b.
    steps = 1 + DIFFERENCE * jnp.array([[0, 1, -1, 0, 0], [0, 0, 0, 1, -1]])
    around = special.betainc(a[..., None] * steps[0], b[..., None] * steps[1], x[..., None])
    value, *sides = jnp.moveaxis(around, -1, 0)
    # JAX's betaln would take longer to compile than all the rest.
    log_beta = special.gammaln(a) + special.gammaln(b) - special.gammaln(a + b)
    log_density = (a - 1) * jnp.log(x) + (b - 1) * jnp.log1p(-x) - log_beta
    slopes = (
        (sides[0] - sides[1]) / (2 * DIFFERENCE * a),
        (sides[2] - sides[3]) / (2 * DIFFERENCE * b),
        jnp.exp(log_density),
    )
    finite = (jnp.where(jnp.isfinite(slope), slope, 0) for slope in slopes)
    changes = [slope * tangent for slope, tangent in zip(finite, tangents, strict=True)]
    return value, changes[0] + changes[1] + changes[2]


def erfcx(x: Any) -> jax.Array:
    """The scaled complementary error function, on which PyMC builds the Normal's log cdf."""
    # Each formula gets only arguments that it can take, or its NaN would spoil the gradient.
    near, far = jnp.clip(x, OVERFLOW, ASYMPTOTIC), jnp.maximum(x, ASYMPTOTIC)
    # The series is (1 − t + 3t² − 15t³ + 105t⁴) / (x √π), with t = 1 / (2x²).
    series = jnp.polyval(jnp.array([105.0, -15, 3, -1, 1]), 0.5 / far**2) / (far * jnp.pi**0.5)
    direct = jnp.where(x < OVERFLOW, jnp.inf, jnp.exp(near**2) * special.erfc(near))
    return jnp.where(x > ASYMPTOTIC, series, direct)


@jax.custom_jvp
def sin(x: Any) -> jax.Array:
    """A sine that XLA can vectorise. JAX's own sine is computed one number at a time."""
    return _sine(x, 0.0)


@jax.custom_jvp
def cos(x: Any) -> jax.Array:
    """A cosine that XLA can vectorise."""
    return _sine(x, 0.5)


sin.defjvps(lambda tangent, value, x: tangent * cos(x))
cos.defjvps(lambda tangent, value, x: -tangent * sin(x))


def _sine(x: jax.Array, shift: float) -> jax.Array:
    """Return sin(x + shift π), by a Taylor series about the nearest zero."""
    zero = jnp.round(x / math.pi + shift)
    rest = x - (zero - shift) * PI_HEAD - (zero - shift) * PI_TAIL
    rest = jnp.clip(rest, -2, 2)  # It is within π/2, unless x is too large to have a phase at all.
    sign = 1 - 2 * (zero - 2 * jnp.floor(zero / 2))
    return sign * rest * reduce(lambda total, term: total * rest**2 + term, SINE_SERIES)


def _flat_at(edge: float, function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Return `function` with its derivative set to zero at the `edge` of its domain."""

    def guarded(x: Any) -> jax.Array:
        at_edge = function(jnp.full_like(x, edge))
        # The branch that is not taken is evaluated away from the edge, where its slope is finite.
        return jnp.where(x == edge, at_edge, function(jnp.where(x == edge, edge + 1, x)))

    return guarded


def _guarded_power(x: Any, p: Any) -> jax.Array:
    """``x ** p``, with finite derivatives at x = 0 where the first or second would be infinite."""
    steep = (x == 0) & (p < 2)
    # The second term is zero, and supplies the derivative of 1 that x ** 1 has.
    at_zero = jax.lax.stop_gradient(jnp.power(jnp.zeros_like(x), p)) + x * (p == 1)
    return jnp.where(steep, at_zero, jnp.power(jnp.where(steep, 1, x), p))


# The replacements that every graph gets.
USUAL: Versions = {
    ps.Clip: clip,
    ps_math.BetaInc: betainc,
    ps_math.Erfcx: erfcx,
    ps.Sin: sin,
    ps.Cos: cos,
}

# An infinite derivative at zero spoils the gradient even in a branch that is not taken, as in the
# Poisson density of a row with no exposure. These replacements guard against that. They are slower,
# so the joint density uses them only if its usual gradient fails. The `Terms` always use them.
GUARDED: Versions = {
    **USUAL,
    ps.Log: _flat_at(0, jnp.log),
    ps.Log1p: _flat_at(-1, jnp.log1p),
    ps.Sqrt: _flat_at(0, jnp.sqrt),
    ps.Pow: _guarded_power,
}
