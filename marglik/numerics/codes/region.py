"""A model on a box of parameters, with its Fisher information."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.numerics.codes.length import WAY_OUT, Observations
from marglik.numerics.density import Density

# Points stay this far inside the box, since a transform may be infinite on its faces.
EDGE = 1e-10
# The floor under a probability or a rate. A probability cannot be closer than this to 1.
_TINY = 1e-16


def _normal(mu: Array, sigma: Array) -> tuple[Array, Array]:
    return 1 / sigma**2, 2 / sigma**2


def _binomial(n: Array | int, p: Array) -> Array:
    return n / np.maximum(p * (1 - p), _TINY)


# The information in one observation about each parameter of its distribution. In all of these it
# is diagonal, provided that the parameters marked None are fixed.
INFORMATION: dict[str, Callable[..., tuple[Array | None, ...]]] = {
    "Bernoulli": lambda p: (_binomial(1, p),),
    "Binomial": lambda n, p: (None, _binomial(n, p)),
    "Categorical": lambda p: (1 / np.maximum(p, _TINY),),
    "Exponential": lambda scale: (1 / scale**2,),
    "Gamma": lambda shape, scale: (None, shape / scale**2),
    "LogNormal": _normal,
    "NegativeBinomial": lambda n, p: (None, _binomial(n, p) / p),
    "Normal": _normal,
    "Poisson": lambda mu: (1 / np.maximum(mu, _TINY),),
    "StudentT": lambda nu, mu, sigma: (
        None,
        (nu + 1) / (nu + 3) / sigma**2,
        2 * nu / (nu + 3) / sigma**2,
    ),
}


@dataclass(frozen=True, eq=False)
class Region:
    """A model whose parameters are restricted to a box.

    The unit cube stands for the box, and the methods take its points, shaped (n, dim). `from_cube`
    maps those to the density's own coordinates.
    """

    density: Density
    observations: Observations
    from_cube: Callable[[Array], Array]

    def __post_init__(self) -> None:
        for v in self.observations.variables:
            rule = INFORMATION.get(v.distribution)
            known = rule(*np.full(len(v.free), 0.5)) if rule else ()
            if not known or any(free and k is None for free, k in zip(v.free, known, strict=True)):
                raise EvidenceError(
                    f"The Fisher information of {v.name!r} is not known: it needs one of "
                    f"{quoted(INFORMATION)}, with any shape parameter fixed; {WAY_OUT}."
                )

    @property
    def dim(self) -> int:
        """The number of parameters."""
        return self.density.dim

    def name(self, coordinate: int) -> str:
        """The variable that a coordinate belongs to."""
        return next(b.name for b in self.density.structure.blocks if coordinate < b.span.stop)

    def log_likelihood(self, cube: Array) -> Array:
        """log p(data | parameters)."""
        return self.density.log_densities(self._points(cube))[1]

    def score(self, at: Array) -> tuple[float, Array]:
        """The log likelihood at one point, and its gradient."""
        stencil, steps = _stencil(at[None])
        values = self.log_likelihood(stencil[0])
        with np.errstate(invalid="ignore"):
            return values[0], (values[1 : self.dim + 1] - values[self.dim + 1 :]) / (2 * steps[0])

    def local(self, cube: Array) -> tuple[Array, Array, Array]:
        """Return the observations' free parameters θ, their information's roots, and ∂θ/∂cube.

        The first two are shaped (n, parameter), and the last (n, parameter, dim).
        """
        stencil, steps = _stencil(cube)
        points = self._points(stencil.reshape(-1, self.dim))
        values, roots = [], []
        given = self.observations.parameters(points)
        for v, parameters in zip(self.observations.variables, given, strict=True):
            around = [x.reshape(*stencil.shape[:2], *x.shape[1:]) for x in parameters]
            with np.errstate(all="ignore"):
                information = INFORMATION[v.distribution](*(x[:, 0] for x in around))
                for x, weight in zip(around, information, strict=True):
                    if weight is not None:
                        values.append(x.reshape(*stencil.shape[:2], -1))
                        roots.append(np.sqrt(weight).reshape(len(cube), -1))
        theta, root = np.concatenate(values, axis=-1), np.concatenate(roots, axis=-1)
        if not (np.isfinite(theta).all() and np.isfinite(root).all()):
            raise EvidenceError("The likelihood is not defined everywhere in region; narrow it.")
        jacobian = (theta[:, 1 : self.dim + 1] - theta[:, self.dim + 1 :]) / (2 * steps[..., None])
        return theta[:, 0], root, jacobian.mT

    def factor(self, cube: Array) -> Array:
        """Matrices J with JᵀJ the Fisher information of the whole sample."""
        _, root, slopes = self.local(cube)
        return root[..., None] * slopes

    @np.errstate(divide="ignore")
    def log_volume_element(self, cube: Array) -> Array:
        """½ log det of the Fisher information of the whole sample."""
        size = max(1, 2_000_000 // (self.density.n_observations * (2 * self.dim + 1)))
        parts = np.split(cube, range(size, len(cube), size))
        triangles = np.concatenate([np.linalg.qr(self.factor(part), mode="r") for part in parts])
        return np.log(np.abs(triangles.diagonal(axis1=1, axis2=2))).sum(axis=1)

    def _points(self, cube: Array) -> Array:
        points = self.from_cube(cube)
        if (outside := np.flatnonzero(~np.isfinite(points).all(axis=0))).size:
            raise EvidenceError(
                f"region takes {self.name(outside[0])!r} outside its prior's support; narrow it."
            )
        return points


def _stencil(cube: Array) -> tuple[Array, Array]:
    """Each point, then a step up and a step down each axis, for central differences."""
    cube = np.clip(cube, EDGE, 1 - EDGE)
    steps = np.minimum(1e-6, 1e-3 * np.minimum(cube, 1 - cube))
    shifts = steps[:, None] * np.eye(cube.shape[1])
    # The first shift is zero, for the point itself.
    return cube[:, None] + np.concatenate([0 * shifts[:, :1], shifts, -shifts], axis=1), steps
