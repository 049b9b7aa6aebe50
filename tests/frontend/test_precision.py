"""marglik computes in float64, and leaves JAX's own setting as it found it."""

import jax
import numpy as np
import pymc as pm
import pytest
from cases import Y, build, normal_mean, run

import marglik


@pytest.fixture
def switch_off():
    before = jax.config.jax_enable_x64
    yield lambda: jax.config.update("jax_enable_x64", False)
    jax.config.update("jax_enable_x64", before)


def groups():
    effects = pm.Normal("effects", 0, pm.HalfNormal("spread"), shape=120)
    pm.Normal("y", effects, 1, observed=np.resize(Y, 120))


@pytest.mark.parametrize(
    ("define", "method"),
    [(normal_mean, "auto"), (groups, "auto"), (normal_mean, "advi"), (normal_mean, "kfold")],
)
def test_a_result_does_not_depend_on_the_setting(switch_off, define, method):
    model = build(define)
    first = run(model, method).value
    switch_off()
    assert run(model, method).value == run(define, method).value == first
    assert not jax.config.jax_enable_x64


def test_a_target_computes_in_float64_outside_an_estimate(switch_off):
    target = marglik.Target(build(normal_mean))
    switch_off()
    point = np.array([[1 + 1e-10]])
    assert target.gradients(point)[2].item() == pytest.approx(3 - 4 * point.item(), abs=1e-13)
