"""Two further forms of a log density: a long sum of terms, and a function under ``jax.jit``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from marglik.compat import Array


class Terms(Protocol):
    """Terms that add up to the log joint, as functions of global θ and latent u.

    The observations come first. Derivatives are with respect to u. `latents` is shaped (draw, u).
    """

    @property
    def in_prior(self) -> Array:
        """A mask of the terms of θ's own prior."""

    @property
    def restrictions(self) -> tuple[str, ...]:
        """The names of the Potentials that `allows` tests."""

    @property
    def batch(self) -> int:
        """The number of draws that can be evaluated together in the time of a single draw."""

    def values(self, theta: Array, latents: Array) -> Array:
        """The terms, shaped (draw, term)."""

    def derivatives(self, theta: Array, u: Array, a: Array, b: Array) -> tuple[Array, Array, Array]:
        """Return each term's value, its derivative along `a`, and its second along `a` and `b`."""

    def compile_ahead(self, theta: Array, u: Array, with_gradients: bool) -> None:
        """Have another core compile `values`, and `gradients` if asked, before they are needed."""

    def passes(self, a: Array, b: Array) -> Callable[[Array, Array], tuple[Array, Array, Array]]:
        """Return `derivatives` as a function of θ and u, for all rows of `a` and `b` at once."""

    def allows(self, theta: Array, u: Array) -> bool:
        """Whether a point lies within the restrictions on the prior, which the terms leave out.

        A restriction is a single term of 0 or -inf. Without it, the rest has a smooth maximum.
        """

    def gradients(self, theta: Array, latents: Array, weights: Array | None = None) -> Array:
        """The gradient of the terms' weighted sum, shaped like `latents`."""

    def global_gradient(self, theta: Array, latents: Array, weights: Array) -> Array:
        """The gradient in θ of the sum over draws and terms, with `weights` shaped (draw, term)."""

    def expansion(self, theta: Array, u: Array) -> tuple[Array, Array, Array]:
        """Return the terms, with the gradient and the dense Hessian of their sum."""

    def to_point(self, theta: Array, u: Array) -> Array:
        """The point of the whole density. Its latent coordinates need not be u itself."""


class Loops(Protocol):
    """Runs loops over ``terms(point, data, None)``, which gives the log prior and log likelihood.

    They are in `dtype`, and `log_prior_mass` has yet to be subtracted.
    """

    dtype: str
    log_prior_mass: float

    def run(self, loop: Callable[..., Any], *arguments: Any, **static: Any) -> Any:
        """Return ``loop(terms, data, *arguments, **static)``, compiled on first use."""

    def count(self, gradients: int) -> None:
        """Add this many gradients to the record of the work done."""
