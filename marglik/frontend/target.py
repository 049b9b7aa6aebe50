"""What an estimator sees of a model."""

from __future__ import annotations

import copy
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph import Constant

from marglik import compat
from marglik.compat import Array, InferenceData
from marglik.errors import EvidenceError, quoted
from marglik.frontend import closed_form
from marglik.frontend.backends.base import by_name, current
from marglik.frontend.backends.jax_backend import JaxBackend, Traceable
from marglik.frontend.compiled import Compiled, compiled
from marglik.frontend.graph.naming import labelled
from marglik.frontend.graph.numpy_mode import MODE
from marglik.frontend.structure.audit import refuse_unknown


class Target:
    """A PyMC model as float64 densities over a flat, unconstrained vector.

    Points are arrays shaped (n, dim). The prior includes the Jacobians of PyMC's transforms.
    The compiled functions belong to the model, so a second Target costs nothing; they follow
    ``pm.set_data``, and are rebuilt when the model gains a variable or its data change shape.

    Parameters
    ----------
    model
        Any PyMC model. It is never changed.
    prior_potentials
        Names of the Potentials that belong to the prior. The others are likelihood.

    Attributes
    ----------
    log_prior_mass
        Subtracted from PyMC's log prior. `marglik.estimate` sets it from the prior audit
        before it calls an estimator.
    ceiling
        If set, the prior counts as zero above it. The search for modes sets it to keep
        samplers out of a far tail where the density is rounding error.
    work
        How many ``"values"`` and ``"gradients"`` have been evaluated.
    """

    def __init__(self, model: pm.Model, prior_potentials: Iterable[str] = ()) -> None:
        if not isinstance(model, pm.Model):
            raise EvidenceError(f"Expected a pm.Model, but got {type(model).__name__}.")
        self.model = model
        self.prior_potentials = tuple(sorted(prior_potentials))
        refuse_unknown("prior_potentials", self.prior_potentials, model.potentials)
        self.log_prior_mass = 0.0
        self.work: Counter[str] = Counter()
        self.rows: Array | None = None
        self.ceiling: Array | None = None
        self._only: tuple[str, ...] | None = None

    @property
    def compiled(self) -> Compiled:
        """The graph, backend and audit behind this target. Internal to marglik."""
        return compiled(self.model, self.prior_potentials, self._only)

    @property
    def dim(self) -> int:
        """The number of unconstrained coordinates."""
        return self.compiled.graph.dim

    @property
    def n_observations(self) -> int:
        """The number of pointwise likelihood terms, over all observed variables."""
        return self.compiled.graph.n_rows

    @property
    def discrete(self) -> Array:
        """A mask of the coordinates that are rounded to give a discrete variable."""
        mask = np.zeros(self.dim, dtype=bool)
        for block in self.compiled.graph.blocks:
            mask[block.span] = block.discrete
        return mask

    @property
    def has_gradient(self) -> bool:
        """False if the model has an Op with no gradient."""
        return self.compiled.backend.has_gradient

    def with_rows(self, rows: Array) -> Target:
        """The target whose likelihood keeps only the observations in the mask `rows`."""
        view = copy.copy(self)
        view.rows = np.asarray(rows, dtype=bool)
        return view

    def prior_of(self, variables: Iterable[str]) -> Target:
        """The prior of some free variables, parents included, as a target with likelihood 1."""
        view = Target(self.model, self.prior_potentials)
        view._only = tuple(variables)
        return view

    def log_densities(self, points: Array) -> tuple[Array, Array]:
        """Log prior and log likelihood. NaN is passed on as it came."""
        self.work["values"] += len(points)
        both = self.compiled.backend.values(self._checked(points), self.rows)
        return self._log_prior(points, both[:, 0]), both[:, 1]

    def gradients(
        self, points: Array, prior: float = 1.0, likelihood: float = 1.0
    ) -> tuple[Array, Array, Array]:
        """Log prior, log likelihood, and the gradient of their sum with the given weights."""
        if not self.has_gradient:
            raise EvidenceError("The model has an Op with no gradient; use method='auto'.")
        self.work["gradients"] += len(points)
        out = self.compiled.backend.gradients(self._checked(points), (prior, likelihood), self.rows)
        return self._log_prior(points, out[:, 0]), out[:, 1], out[:, 2:]

    def pointwise_log_likelihood(self, points: Array) -> Array:
        """One column per observation, with the observed variables side by side."""
        return self.compiled.backend.pointwise(self._checked(points))

    def traceable(self) -> Traceable:
        """The density as a JAX function of one point, without `log_prior_mass` and `rows`."""
        backend = self.compiled.backend
        if not isinstance(backend, JaxBackend):
            raise EvidenceError(
                "This method needs a model that JAX can run and differentiate, and this one has "
                "an Op that it cannot; use method='auto'."
            )
        return backend.traceable()

    def draw_prior(self, n: int, rng: np.random.Generator) -> Array:
        """Independent prior draws. One that under- or overflows has a non-finite coordinate."""
        audit = self.compiled.audit
        if not audit.draws_follow_prior:
            raise EvidenceError(
                "PyMC's draws do not follow the prior of "
                f"{quoted([*audit.improper, *audit.suspects, *audit.imputed])}; "
                "use method='auto', which needs none."
            )
        if self.dim == 0:
            return np.empty((n, 0))
        return self.from_named(self.compiled.sampler(n, rng), rng)

    def to_named(self, points: Array) -> dict[str, Array]:
        """The free variables and Deterministics at each point."""
        return self.compiled.naming.to_named(self._checked(points))

    def from_named(
        self, draws: Mapping[str, Array], rng: np.random.Generator | None = None
    ) -> Array:
        """The points of named draws. With `rng`, discrete values are spread over their cells."""
        points = self.compiled.naming.from_named(draws)
        if rng is not None:
            discrete = self.discrete
            points[:, discrete] += rng.uniform(-0.5, 0.5, (len(points), discrete.sum()))
        return points

    def to_idata(self, points: Array, sampling: str) -> InferenceData:
        """Points shaped (chain, draw, dim) as an ArviZ posterior with the observed data.

        `sampling` is stored as an attribute, and says what the draws are: ``"resampled"``,
        ``"independent"``, ``"approximate"`` or ``"chains"``.
        """
        named = self.to_named(points.reshape(-1, self.dim)) if self.dim else {}
        draws = {name: x.reshape(*points.shape[:2], *x.shape[1:]) for name, x in named.items()}
        return self.named_to_idata(draws, sampling)

    def named_to_idata(self, draws: Mapping[str, Array], sampling: str) -> InferenceData:
        """As `to_idata`, from named draws shaped (chain, draw, ...)."""
        posterior = labelled(self.model, draws, ("chain", "draw")).assign_attrs(sampling=sampling)
        observed = labelled(self.model, self.observed, ())
        groups = {"posterior": posterior, "observed_data": observed}
        return compat.container({name: group for name, group in groups.items() if group})

    @property
    def data(self) -> Mapping[str, Array]:
        """The current ``pm.Data``, by name."""
        return by_name([v for v in self.model.data_vars if isinstance(v, SharedVariable)])

    @property
    def observed(self) -> dict[str, Array]:
        """The observed values, by variable."""

        def array(value: object) -> Array:
            if isinstance(value, SharedVariable):
                return current(value)
            return value.data if isinstance(value, Constant) else value.eval(mode=MODE)  # type: ignore[attr-defined]

        values = self.model.rvs_to_values
        return {rv.name: np.array(array(values[rv])) for rv in self.model.observed_RVs}

    @property
    def data_id(self) -> str | None:
        """A digest of the observed values that ignores their names, order and grouping."""
        values = [x.astype(float).ravel() for x in self.observed.values()]
        if not values:
            return None
        ordered = np.sort(np.concatenate(values)) + 0.0  # adding 0 turns -0.0 into 0.0
        return hashlib.sha256(ordered.tobytes()).hexdigest()[:16]

    @property
    def closed_form(self) -> closed_form.ClosedForm | None:
        """The closed form of the model's family, if it has one and the model is unchanged."""
        return closed_form.attached(self.model)

    def _log_prior(self, points: Array, raw: Array) -> Array:
        if self.ceiling is not None:
            raw = np.where((points > self.ceiling).any(axis=1), -np.inf, raw)
        return raw - self.log_prior_mass

    def _checked(self, points: Array) -> Array:
        points = np.asarray(points, dtype=float)
        if points.ndim != 2 or points.shape[1] != self.dim or not len(points):
            raise EvidenceError(f"Expected points shaped (n, {self.dim}), but got {points.shape}.")
        return points
