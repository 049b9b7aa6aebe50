"""Ops whose derivatives JAX takes only in part, or only with care."""

import jax
import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytest
from cases import assert_right, build, run
from pytensor.graph import Apply, Op
from pytensor.link.jax.dispatch import jax_funcify
from scipy import stats

from marglik import EvidenceError, Target
from marglik.frontend.backends.jax_ops import GUARDED, USUAL

Y = np.random.default_rng(0).normal(size=300)


class Identity(Op):
    """JAX runs it by the given function, and PyTensor knows its gradient."""

    def __init__(self, function):
        self.function = function

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0].copy()

    def grad(self, inputs, gradients):
        return gradients


jax_funcify.register(Identity)(lambda op, **_: op.function)


def through(function):
    return build(
        lambda: pm.Normal("y", Identity(function)(pm.Normal("u", shape=len(Y))), observed=Y)
    )


def fails_to_compile(x):
    return jax.ffi.ffi_call("absent_kernel", x, vmap_method="broadcast_all")(x)


def fails_to_run(x):
    return jax.pure_callback(lambda batch: 1 / 0, x, x, vmap_method="broadcast_all")


@pytest.mark.parametrize("failing", [fails_to_compile, fails_to_run])
@pytest.mark.parametrize("part", ["value", "derivative"])
def test_a_function_that_jax_traces_but_cannot_run_is_left_to_pytensor(failing, part):
    function = jax.custom_jvp(failing if part == "value" else lambda x: x)
    function.defjvps(lambda tangent, _, x: tangent * (1 if part == "value" else failing(x)))
    result = run(lambda: pm.Normal("y", Identity(function)(pm.Normal("mu")), 1, observed=Y))
    assert_right(result, stats.multivariate_normal(cov=np.eye(len(Y)) + 1).logpdf(Y))
    assert "JAX cannot run" in " ".join(result.notes)


def test_a_large_model_with_a_derivative_in_reverse_mode_only():
    backwards = jax.custom_vjp(lambda x: x)
    backwards.defvjp(lambda x: (x, None), lambda _, gradient: (gradient,))
    assert_right(run(through(backwards)), stats.norm.logpdf(Y, 0, 2**0.5).sum())


def test_a_large_model_that_jax_cannot_differentiate_has_pytensors_gradient():
    model = through(lambda x: jax.pure_callback(np.array, x, x, vmap_method="expand_dims"))
    assert Target(model).gradients(np.zeros((1, len(Y))))[2][0] == pytest.approx(Y)
    with pytest.raises(EvidenceError, match="an Op has none"):
        run(model, "advi")


@pytest.mark.parametrize(
    ("power", "slope", "curvature"),
    [(0.5, 0, 0), (1.0, 1, 0), (1.5, 0, 0), (2.0, 0, 2), (3.0, 0, 0)],
)
def test_a_guarded_power_loses_only_infinite_derivatives_at_zero(power, slope, curvature):
    first = jax.grad(GUARDED[ps.Pow])
    assert first(0.0, power) == slope
    assert jax.grad(first)(0.0, power) == curvature


@pytest.mark.parametrize("scale", [1e-8, 1.0, 1e3, 1e8])
def test_the_sine_and_cosine_and_their_derivatives_are_numpys(scale):
    x = np.append(scale * Y, np.pi / 2 * np.arange(-4, 5))
    with jax.enable_x64(True):
        slope = jax.grad(USUAL[ps.Sin])
        functions = USUAL[ps.Sin], USUAL[ps.Cos], slope, jax.grad(slope)
        found = [np.asarray(jax.jit(jax.vmap(function))(x)) for function in functions]
    expected = np.sin(x), np.cos(x), np.cos(x), -np.sin(x)
    assert np.allclose(found, expected, rtol=1e-13, atol=1e-21 * max(1, scale))
