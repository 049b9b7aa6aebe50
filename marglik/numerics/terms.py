"""A log density as a long sum, in which the structure of its latent variables can be seen."""

from __future__ import annotations

from typing import Protocol

from marglik.compat import Array


class Terms(Protocol):
    """Terms that add up to the log joint, as functions of global θ and latent u.

    The observations come first, and the mask `in_prior` has those of θ's own prior. Derivatives
    are with respect to u. `latents` is shaped (draw, u), and `batch` draws cost no more than one.
    """

    in_prior: Array
    batch: int

    def values(self, theta: Array, latents: Array) -> Array:
        """The terms, shaped (draw, term)."""

    def derivatives(self, theta: Array, u: Array, a: Array, b: Array) -> tuple[Array, Array, Array]:
        """Each term, its slope along `a`, and that slope's own slope along `b`."""

    def gradients(self, theta: Array, latents: Array, weights: Array | None = None) -> Array:
        """The gradient of the terms' weighted sum, shaped like `latents`."""

    def global_gradient(self, theta: Array, latents: Array, weights: Array) -> Array:
        """The gradient in θ of the sum over draws and terms, with `weights` shaped (draw, term)."""

    def hessian(self, theta: Array, u: Array) -> Array:
        """The dense Hessian of their sum."""

    def to_point(self, theta: Array, u: Array) -> Array:
        """The point of the whole density. Its latent coordinates need not be u itself."""
