"""Three fits to the noisy XOR, and the change in their loss when their weights are moved."""

from __future__ import annotations

import jax
import numpy as np
import xarray as xr
from jax.flatten_util import ravel_pytree
from scipy.optimize import minimize

from marglik.compat import Array
from marglik.divergence import NoisyXor, conditional_entropy, cross_entropy, expectation
from marglik.divergence.integration import PairFunction, weighted_nodes
from marglik.studies._xor import Classifier, Weights, classifier, stacked
from marglik.study import Results, Settings

TRUTH = NoisyXor("A")
N_TRAIN, N_TEST = 100, 10_000
FITS = ["trained network", "convex model", "population optimum"]
JUDGES = ["quadrature", "one shared test set", "a fresh test set each"]
EPSILONS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
RATES = (1e-3, 5e-4, 2e-4, 1e-4, 5e-5, 2e-5, 1e-5, 5e-6, 2e-6, 1e-6)
STAGE, MAX_EPOCHS = 1000, 500_000
AXIS = np.linspace(-3, 3, 121)


def compute(settings: Settings) -> Results:
    """Fit all three, then perturb each."""
    x, y = TRUTH.sample(N_TRAIN, settings.rng("training"))
    network, convex = classifier(), classifier(convex=True)
    trained, epochs = train(network, network.start(settings.rng("start")), x, y)
    fits = {
        FITS[0]: trained,
        FITS[1]: minimum(convex, convex.start(settings.rng("convex")), x, y),
        FITS[2]: minimum(network, trained, *weighted_nodes(TRUTH)),
    }
    trials = 50 if settings.quick else 300
    data = xr.concat(
        settings.cells(
            _examined, FITS, described_as="the random changes to the {}", fits=fits, trials=trials
        ),
        "fit",
    )
    data = data.assign(
        entropy=conditional_entropy(TRUTH).value,
        true_probability=(("x2", "x1"), _on_square(TRUTH.log_conditional)),
        x=(("observation", "feature"), x),
        y=("observation", y),
    )
    return Results(data.assign_attrs(n_train=N_TRAIN, n_test=N_TEST, epochs=epochs))


def train(model: Classifier, weights: Weights, x: Array, y: Array) -> tuple[Weights, int]:
    """Full-batch descent; the weights and the number of epochs.

    Each `STAGE` that leaves the loss less than 1% below the last such success moves on to the
    next of the `RATES`.
    """
    loss = jax.jit(model.loss)
    accepted, failures, epochs = loss(weights, x, y), 0, 0
    while failures < len(RATES) and epochs < MAX_EPOCHS:
        weights = model.descend(weights, x, y, len(y), RATES[failures], STAGE, batch=len(y))
        epochs += STAGE
        if (now := loss(weights, x, y)) <= 0.99 * accepted:
            accepted = now
        else:
            failures += 1
    return [np.asarray(block) for block in weights], epochs


def minimum(
    model: Classifier, start: Weights, x: Array, y: Array, shares: Array | None = None
) -> Weights:
    """A local minimum of the loss. On a truth's weighted nodes, it is one of the true loss."""
    flat, unravel = ravel_pytree(start)
    slope = jax.jit(jax.value_and_grad(lambda w, *pairs: model.loss(unravel(w), *pairs)))
    pairs = jax.device_put((x, y, shares))
    found = minimize(slope, flat, pairs, "BFGS", jac=True, options={"gtol": 1e-8, "maxiter": 1000})
    return [np.asarray(block) for block in unravel(found.x)]


def perturbed(weights: Weights, epsilon: float, trials: int, rng: np.random.Generator) -> Weights:
    """Copies with each block moved by `epsilon` times its norm, in a uniformly random direction."""
    moved = []
    for block in weights:
        steps = rng.normal(size=(trials, block.size))
        steps *= epsilon * np.linalg.norm(block) / np.linalg.norm(steps, axis=1, keepdims=True)
        moved.append(block + steps.reshape(trials, *block.shape))
    return moved


def changes(
    model: Classifier,
    weights: Weights,
    moved: Weights,
    shared: tuple[Array, Array],
    rng: np.random.Generator,
) -> xr.Dataset:
    """The rise in loss from `weights` to each of `moved`, as each of the `JUDGES` sees it."""
    before, after = model.log_q(stacked(weights)), model.log_q(moved)
    exact = expectation(TRUTH, lambda x, y: before(x, y) - after(x, y))
    fresh = [
        before(*TRUTH.sample(N_TEST, rng)).mean()
        - model.log_q(stacked(list(one)))(*TRUTH.sample(N_TEST, rng)).mean()
        for one in zip(*moved, strict=True)
    ]
    judged = [exact.value, np.mean(before(*shared) - after(*shared), axis=-1), fresh]
    return xr.Dataset(
        {"change": (("judge", "trial"), judged), "grid_error": ("trial", exact.grid_error)},
        {"judge": JUDGES},
    )


def _examined(settings: Settings, fit: str, fits: dict[str, Weights], trials: int) -> xr.Dataset:
    """One fit's true loss, its class probabilities, and its changes at every ε."""
    model, weights = classifier(convex=fit == FITS[1]), fits[fit]
    shared, rng = TRUTH.sample(N_TEST, settings.rng("test")), settings.rng(fit)
    moves = (perturbed(weights, epsilon, trials, rng) for epsilon in EPSILONS)
    data = xr.concat([changes(model, weights, each, shared, rng) for each in moves], "epsilon")
    log_q = model.log_q(stacked(weights))
    slope = jax.jit(jax.grad(model.loss))(weights, *weighted_nodes(TRUTH))
    return data.assign(
        cross_entropy=cross_entropy(TRUTH, log_q).value[0],
        true_gradient=float(np.linalg.norm(ravel_pytree(slope)[0])),
        probability=(("x2", "x1"), _on_square(log_q)),
    ).assign_coords(fit=fit, epsilon=list(EPSILONS), x1=AXIS, x2=AXIS)


def _on_square(log_q: PairFunction) -> Array:
    """The probability of class 1 at each point of a square."""
    x = np.stack(np.meshgrid(AXIS, AXIS), axis=-1).reshape(-1, 2)
    return np.exp(log_q(x, np.ones(len(x), dtype=int))).reshape(len(AXIS), len(AXIS))
