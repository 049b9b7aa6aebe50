"""A model on a box of parameters, with its Fisher information."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from marglik import inputs
from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.frontend import Target
from marglik.frontend.backends.base import in_chunks
from marglik.frontend.structure.observations import WAY_OUT, Observations

MOST_PARAMETERS = 20
EDGE = 1e-10  # a transform may be infinite on the box's faces, so we stay this far inside
_TINY = 1e-16  # a probability cannot be closer to 1


def _normal(mu: Array, sigma: Array) -> tuple[Array, Array]:
    return 1 / sigma**2, 2 / sigma**2


def _binomial(n: Array | int, p: Array) -> Array:
    return n / np.maximum(p * (1 - p), _TINY)


# The information in one observation about each parameter of its distribution. In all of these it
# is diagonal, provided that the parameters marked None are fixed.
_INFORMATION: dict[str, Callable[..., tuple[Array | None, ...]]] = {
    "Bernoulli": lambda p: (_binomial(1, p),),
    "Binomial": lambda n, p: (None, _binomial(n, p)),
    "Categorical": lambda p: (1 / np.maximum(p, _TINY),),
    "Exponential": lambda scale: (1 / scale**2,),
    "Gamma": lambda shape, scale: (None, shape / scale**2),
    "LogNormal": _normal,
    "NegBinomial": lambda n, p: (None, _binomial(n, p) / p),
    "Normal": _normal,
    "Poisson": lambda mu: (1 / np.maximum(mu, _TINY),),
    "StudentT": lambda nu, mu, sigma: (
        None,
        (nu + 1) / (nu + 3) / sigma**2,
        2 * nu / (nu + 3) / sigma**2,
    ),
}


class Region:
    """Every function takes points of the unit cube, shaped (n, dim), which stands for the box."""

    def __init__(self, target: Target, code: str, bounds: Any) -> None:
        self._target, self.dim = target, target.dim
        self._observations = Observations(target, code)
        for v in self._observations.variables:
            rule = _INFORMATION.get(v.distribution)
            known = rule(*np.full(len(v.free), 0.5)) if rule else ()
            if not known or any(free and k is None for free, k in zip(v.free, known, strict=True)):
                raise EvidenceError(
                    f"The Fisher information of {v.name!r} is not known: it needs one of "
                    f"{quoted(_INFORMATION)}, with any shape parameter fixed; {WAY_OUT}."
                )
        if not 0 < self.dim <= MOST_PARAMETERS:
            raise EvidenceError(
                f"code={code!r} takes 1 to {MOST_PARAMETERS} parameters, and the model has "
                f"{self.dim}; {WAY_OUT}."
            )
        self._blocks = target.compiled.graph.blocks
        self._low, self._high = self._corners(bounds)
        self._chunk = max(1, 2_000_000 // (target.n_observations * (2 * self.dim + 1)))

    def name(self, coordinate: int) -> str:
        """The variable that a coordinate belongs to."""
        return next(block.name for block in self._blocks if coordinate < block.span.stop)

    def log_likelihood(self, cube: Array) -> Array:
        """log p(data | parameters)."""
        return self._target.log_densities(self._points(cube))[1]

    def score(self, at: Array) -> tuple[float, Array]:
        """The log likelihood at one point, and its gradient."""
        stencil, steps = _stencil(at[None])
        values = self.log_likelihood(stencil[0])
        with np.errstate(invalid="ignore"):
            return values[0], (values[1 : self.dim + 1] - values[self.dim + 1 :]) / (2 * steps[0])

    def local(self, cube: Array) -> tuple[Array, Array, Array]:
        """The observations' free parameters θ, the roots of their information, and ∂θ/∂cube."""
        stencil, steps = _stencil(cube)
        points = self._points(stencil.reshape(-1, self.dim))
        values, roots = [], []
        given = self._observations.parameters(points)
        for v, parameters in zip(self._observations.variables, given, strict=True):
            around = [x.reshape(*stencil.shape[:2], *x.shape[1:]) for x in parameters]
            with np.errstate(all="ignore"):
                information = _INFORMATION[v.distribution](*(x[:, 0] for x in around))
                for x, weight in zip(around, information, strict=True):
                    if weight is not None:
                        values.append(x.reshape(*stencil.shape[:2], -1))
                        roots.append(np.sqrt(weight).reshape(len(cube), -1))
        theta, root = np.concatenate(values, axis=-1), np.concatenate(roots, axis=-1)
        if not (np.isfinite(theta).all() and np.isfinite(root).all()):
            raise EvidenceError("The likelihood is not defined everywhere in region; narrow it.")
        slopes = (theta[:, 1 : self.dim + 1] - theta[:, self.dim + 1 :]) / (2 * steps[..., None])
        return theta[:, 0], root, slopes.mT

    def factor(self, cube: Array) -> Array:
        """Matrices J with JᵀJ the Fisher information of the whole sample."""
        _, root, slopes = self.local(cube)
        return root[..., None] * slopes

    def log_volume_element(self, cube: Array) -> Array:
        """½ log det of the Fisher information of the whole sample."""

        def chunk(part: Array) -> Array:
            diagonal = np.linalg.qr(self.factor(part), mode="r").diagonal(axis1=1, axis2=2)
            with np.errstate(divide="ignore"):
                return np.log(np.abs(diagonal)).sum(axis=1)

        return in_chunks(chunk, cube, self._chunk)

    def _points(self, cube: Array) -> Array:
        box = self._low + (self._high - self._low) * cube
        named = {b.name: box[:, b.span].reshape(len(box), *b.shape) for b in self._blocks}
        points = self._target.from_named(named)
        if (outside := np.flatnonzero(~np.isfinite(points).all(axis=0))).size:
            raise EvidenceError(
                f"region takes {self.name(outside[0])!r} outside its prior's support; narrow it."
            )
        return points

    def _corners(self, bounds: Any) -> tuple[Array, Array]:
        wanted = [block.name for block in self._blocks]
        if not isinstance(bounds, Mapping) or set(bounds) != set(wanted):
            raise EvidenceError(
                f"region must map each of {quoted(wanted)}, and nothing else, to (low, high)."
            )
        corners = []
        for block in self._blocks:
            if self._target.compiled.graph.shapes[block.name] != block.shape:
                raise EvidenceError(
                    f"The entries of {block.name!r} are tied, so no box bounds them; {WAY_OUT}."
                )
            label, pair = f"region[{block.name!r}]", bounds[block.name]
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise EvidenceError(f"{label} is {pair!r}; pass (low, high).")
            size = math.prod(block.shape)
            ends = (inputs.finite(label, end).ravel().squeeze() for end in pair)
            low, high = (np.broadcast_to(inputs.setting(label, x, size), size) for x in ends)
            if not (low < high).all():
                raise EvidenceError(f"{label} is empty; pass (low, high) with low below high.")
            corners.append([low, high])
        low, high = np.concatenate(corners, axis=1)
        return low, high


def _stencil(cube: Array) -> tuple[Array, Array]:
    """Each point, then a step up and a step down each axis, for central differences."""
    cube = np.clip(cube, EDGE, 1 - EDGE)
    steps = np.minimum(1e-6, 1e-3 * np.minimum(cube, 1 - cube))
    shifts = steps[:, None] * np.eye(cube.shape[1])
    return cube[:, None] + np.concatenate([0 * shifts[:, :1], shifts, -shifts], axis=1), steps
