"""Whatever PyMC itself would reject is refused by name, although JAX would run it."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from cases import Y, assert_right, build, gaussian_evidence, observe, run
from pytensor.raise_op import Assert
from scipy import special, stats

import marglik
from marglik.frontend.graph.branches import has_varying_index


def from_one_in_a_mixture():
    labels = pm.Bernoulli("z", 0.5, shape=3)
    observe(pm.Normal("effect", shape=3)[pm.Data("group", [1, 2, 3])] + labels)


def in_a_scan():
    k, table = pm.DiscreteUniform("k", 1, 3), pt.as_tensor(Y)
    path, _ = pytensor.scan(
        lambda last, k: last / 2 + table[k],
        outputs_info=[np.float64(0)],
        non_sequences=[k],
        n_steps=3,
    )
    observe(path)


REJECTED = {
    "a latent index in a scan": in_a_scan,
    "groups from 1": lambda: observe(pm.Normal("effect", shape=3)[pm.Data("group", [1, 2, 3])]),
    "too far back": lambda: observe(pm.Normal("effect", shape=3)[pm.Data("group", [0, 1, -4])]),
    "a sum by group": lambda: observe(
        pt.zeros(3)[pm.Data("group", [1, 2, 3])].inc(pm.Normal("effect", shape=3))
    ),
    "with labels to sum out": from_one_in_a_mixture,
    "a latent index from 1": lambda: observe(pt.as_tensor(2 * Y)[pm.DiscreteUniform("k", 1, 3)]),
    "a rounded index": lambda: observe(pt.as_tensor(Y)[pm.Uniform("u", 0, 3.5).astype(int)]),
    "lengths": lambda: observe(pm.Normal("b") * pm.Data("x", np.arange(4.0))),
    "a length of one": lambda: observe(pm.Normal("b") * pm.Data("x", np.ones(1))),
    "an assertion": lambda: observe(Assert("low")(pm.Normal("b"), pm.Data("dose", -1.0) > 0)),
}


@pytest.mark.parametrize("name", REJECTED)
def test_the_refusal_names_the_variable(name):
    with pytest.raises(marglik.EvidenceError, match="cannot evaluate the density of 'y'"):
        run(REJECTED[name])


def test_a_method_that_keeps_no_draws_refuses_too():
    with pytest.raises(marglik.EvidenceError, match="count indices from 0"):
        run(REJECTED["a latent index from 1"], "kfold")


def test_an_index_that_is_set_later_is_checked_too():
    model = build(lambda: observe(pm.Normal("effect", shape=3)[pm.Data("group", [0, 1, -1])]))
    assert_right(run(model), gaussian_evidence(np.eye(3)))
    pm.set_data({"group": [1, 2, 3]}, model=model)
    for _ in range(2):
        with pytest.raises(marglik.EvidenceError, match="count indices from 0"):
            run(model)


def test_a_varying_index_is_seen_inside_a_scan_and_a_softmax_has_none():
    point, table = pt.vector("point"), pt.as_tensor(Y)
    looked_up = pytensor.scan(lambda x: table[x.astype(int)], [point], return_updates=False)
    assert has_varying_index([looked_up], point)
    assert not has_varying_index([pt.special.softmax(point, axis=0)], point)


def test_an_index_may_leave_its_range_where_the_prior_forbids_it():
    result = run(lambda: observe(pt.as_tensor(Y)[pm.DiscreteUniform("k", 5, 7) - 5]))
    assert_right(result, special.logsumexp(stats.norm.logpdf(Y, Y[:, None]).sum(axis=1), b=1 / 3))
