"""Kernel estimates, Gaussian mixtures and frequencies, and their divergences from the truth."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, xlogy
from threadpoolctl import threadpool_limits

from marglik import extras
from marglik.compat import Array
from marglik.divergence import Categorical, PlanarMixture, expectation, kl
from marglik.study import Results, Settings

TRUTH = PlanarMixture([(0.4, -0.1, 0.3, 0.5, 0.1, 0.8), (0.6, 0.1, -0.3, 0.4, 0.2, -0.8)])
N = 400
BANDWIDTHS = (0.03, 0.04, 0.05, 0.06, 0.07, 0.085, 0.1, 0.125, 0.15, 0.2, 0.3)
SIZES = (50, 100, 200, 400, 800, 1600)
DENSITIES = ["joint", "conditional"]
MODELS = ["kernel", "one Gaussian", "two Gaussians"]
N_NODES, FINE_NODES = 64, 96  # the narrowest kernels need the finer grid

SYMBOLS = 1 / np.arange(1, 21) / np.sum(1 / np.arange(1, 21))  # Zipf's law
DRAWS = (10, 30, 100, 300, 1000, 3000, 10_000)
PSEUDOCOUNTS = (0.0, 0.5, 1.0)


class Kernels:
    """A round Gaussian with sd `bandwidth` on each pair. Its marginal is the same estimate of x."""

    def __init__(self, x: Array, y: Array, bandwidth: float) -> None:
        from sklearn.neighbors import KernelDensity  # It is an extra, so it is imported late.

        # One leaf: a deeper tree subtracts bounds from each other, and loses the far tails.
        self._joint, self._marginal = (
            KernelDensity(bandwidth=bandwidth, leaf_size=len(x)).fit(np.column_stack(columns))
            for columns in ([x, y], [x])
        )

    def log_densities(self, x: Array, y: Array) -> Array:
        """log q(x, y) and log q(y | x)."""
        joint = self._joint.score_samples(np.column_stack([x, y]))
        distinct, places = np.unique(x, return_inverse=True)
        return np.array([joint, joint - self._marginal.score_samples(distinct[:, None])[places]])


def leave_one_out(x: Array, y: Array) -> Array:
    """At each of the `BANDWIDTHS`, the mean log density of a pair under the others' kernels."""
    pairs = np.column_stack([x, y])
    squares = cdist(pairs, pairs, "sqeuclidean")
    np.fill_diagonal(squares, np.inf)
    sums = [logsumexp(squares / (-2 * h**2), axis=1).mean() for h in BANDWIDTHS]
    return sums - np.log(2 * np.pi * np.square(BANDWIDTHS) * (len(x) - 1))


def divergences(x: Array, y: Array, bandwidths: Sequence[float]) -> xr.Dataset:
    """The joint and conditional KL of one sample's kernel estimates."""
    estimates = [Kernels(x, y, bandwidth) for bandwidth in bandwidths]
    found = expectation(
        TRUTH,
        lambda x, y: _true_densities(x, y) - [each.log_densities(x, y) for each in estimates],
        n_nodes=FINE_NODES,
    )
    dims = ("bandwidth", "density")
    return xr.Dataset(
        {"kl": (dims, found.value), "grid_error": (dims, found.grid_error)},
        {"bandwidth": list(bandwidths), "density": DENSITIES},
    )


def compute(settings: Settings) -> Results:
    """Run every part."""
    extras.require("sklearn", "This study")
    replicates = range(5 if settings.quick else 32)
    rows = settings.cells(
        _replicate, replicates, described_as="the density estimates from sample {}"
    )
    parts = [xr.concat(rows, "replicate"), _pictures(settings), frequencies(settings)]
    data = xr.merge(parts, compat="equals", join="exact")
    return Results(data.assign_attrs(n_pairs=N, n_symbols=len(SYMBOLS)))


def _replicate(settings: Settings, replicate: int) -> xr.Dataset:
    """Every bandwidth on the first `N` pairs of a sample, and every model as the sample grows."""
    rng = settings.rng("sample", replicate)
    x, y = TRUTH.sample(SIZES[-1], rng)
    growing = xr.concat([_rivals(x[:n], y[:n], rng) for n in SIZES], "n")
    return divergences(x[:N], y[:N], BANDWIDTHS).assign(growing)


def _rivals(x: Array, y: Array, rng: np.random.Generator) -> xr.Dataset:
    """The joint KL of each of the `MODELS`, with the bandwidth that leave-one-out chooses."""
    from sklearn.mixture import GaussianMixture  # It is an extra, so it is imported late.

    chosen = _chosen(x, y)
    mixtures = [
        GaussianMixture(size, n_init=3, tol=1e-5, random_state=int(rng.integers(2**31)))
        for size in (1, 2)
    ]
    with threadpool_limits(1):  # on matrices this small, threads only wait for each other
        fits = [mixture.fit(np.column_stack([x, y])) for mixture in mixtures]
    kernels = Kernels(x, y, chosen)

    def log_q(x: Array, y: Array) -> list[Array]:
        others = [fit.score_samples(np.column_stack([x, y])) for fit in fits]
        return [kernels.log_densities(x, y)[0], *others]

    return xr.Dataset(
        {"model_kl": ("model", kl(TRUTH, log_q, n_nodes=N_NODES).value), "chosen": chosen},
        {"model": MODELS, "n": len(x)},
    )


def _pictures(settings: Settings) -> xr.Dataset:
    """The true and estimated densities on a grid, for the first replicate."""
    x, y = (v[:N] for v in TRUTH.sample(SIZES[-1], settings.rng("sample", 0)))
    axes = {"x": np.linspace(-1.6, 1.6, 129), "y": np.linspace(-1.1, 0.9, 81)}
    at = [values.ravel() for values in np.meshgrid(*axes.values())]
    both = np.exp([_true_densities(*at), Kernels(x, y, _chosen(x, y)).log_densities(*at)])
    picture = both.reshape(2, len(DENSITIES), len(axes["y"]), len(axes["x"]))
    return xr.Dataset(
        {
            "picture": (("source", "density", "y", "x"), picture),
            "pairs": (("coordinate", "observation"), [x, y]),
        },
        {"source": ["true", "estimated"], "density": DENSITIES, **axes},
    )


def frequencies(settings: Settings) -> xr.Dataset:
    """The KL of symbol frequencies, after adding each of the `PSEUDOCOUNTS` to every count."""
    trials, added = 200 if settings.quick else 2000, np.reshape(PSEUDOCOUNTS, (-1, 1, 1))
    counts = [settings.rng("symbols", n).multinomial(n, SYMBOLS, trials) + added for n in DRAWS]
    log_q = xlogy(1, counts / np.sum(counts, axis=-1, keepdims=True))
    found = kl(Categorical(SYMBOLS), lambda x, y: log_q[..., y]).value
    return xr.Dataset(
        {"symbol_kl": (("draws", "pseudocount", "trial"), found)},
        {"draws": list(DRAWS), "pseudocount": list(PSEUDOCOUNTS)},
    )


def _chosen(x: Array, y: Array) -> float:
    return BANDWIDTHS[leave_one_out(x, y).argmax()]


def _true_densities(x: Array, y: Array) -> Array:
    return np.array([TRUTH.log_density(x, y), TRUTH.log_conditional(x, y)])
