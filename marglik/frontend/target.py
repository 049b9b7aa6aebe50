"""`Target`, through which an estimator gets a model's densities, prior draws and data."""

from __future__ import annotations

import copy
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph import Constant

from marglik import compat, inputs
from marglik.compat import Array, InferenceData
from marglik.errors import EvidenceError, UnreliableWarning, quoted
from marglik.frontend import closed_form, digests
from marglik.frontend.backends.jax_backend import JaxBackend, Traceable
from marglik.frontend.bambi_models import as_pymc
from marglik.frontend.closed_form import Reducer
from marglik.frontend.compiled import Compiled, compiled, forget_if_overwritten
from marglik.frontend.density import ModelDensity
from marglik.frontend.formula import formula_of
from marglik.frontend.graph.dims import lowered
from marglik.frontend.graph.naming import labelled
from marglik.frontend.graph.numpy_mode import MODE
from marglik.frontend.graph.ops import current, names
from marglik.frontend.reference_priors import typical_values
from marglik.frontend.roles import Roles
from marglik.numerics.budget import Budget
from marglik.numerics.density import Density, Masked, Normalised, by_rejection
from marglik.numerics.meter import Meter
from marglik.numerics.problem import Problem
from marglik.numerics.sampling.posterior import some_draws
from marglik.numerics.structure import Structure
from marglik.results import Check
from marglik.results.display import failure


@dataclass(frozen=True, eq=False, init=False)
class Target:
    """A PyMC model as float64 densities over a flat, unconstrained vector.

    Points are arrays shaped (n, dim). The prior includes the Jacobians of PyMC's transforms.
    The compiled functions belong to the model, so a second Target costs nothing; they follow
    ``pm.set_data``, and are rebuilt when the model gains a variable or its data change shape.

    Parameters
    ----------
    model
        Any PyMC model, which is never changed; or a Bambi model, which is built if need be.
    prior_potentials, likelihood_potentials
        As in `estimate`.

    Attributes
    ----------
    log_prior_mass
        Subtracted from PyMC's log prior. An estimator is given a copy that has it set.
    rows
        None, or a mask of the observations that count in the likelihood.
    reach
        0, unless this target was returned by `with_states_summed`.
    meter, budget, sampling_failures
        The count of evaluations, the limits, and the checks that `draw_posterior` failed. Each call
        of `estimate` has its own.
    """

    model: pm.Model
    roles: Roles
    prior_potentials: tuple[str, ...]
    meter: Meter
    sampling_failures: list[Check]
    log_prior_mass: float = 0.0
    rows: Array | None = None
    reach: int = 0
    budget: Budget | None = None

    def __init__(
        self,
        model: pm.Model,
        prior_potentials: Iterable[str] = (),
        likelihood_potentials: Iterable[str] = (),
    ) -> None:
        if not isinstance(model := as_pymc(model), pm.Model):
            raise EvidenceError(f"Expected a pm.Model, but got {type(model).__name__}.")
        roles = Roles.checked(model, prior_potentials, likelihood_potentials)
        in_prior = roles.prior_potentials(model)
        vars(self).update(model=model, roles=roles, prior_potentials=in_prior)
        vars(self).update(meter=Meter(), sampling_failures=[])
        self.refresh()

    def refresh(self) -> None:
        """Notice arrays that were overwritten in place. Each new Target or estimate does this."""
        forget_if_overwritten(self.model)

    @property
    def work(self) -> Counter[str]:
        """How many ``"values"`` and ``"gradients"`` have been evaluated, over all calls."""
        return self.meter.work

    @property
    def compiled(self) -> Compiled:
        """The graph and backend behind this target, for `marglik.frontend` alone."""
        return compiled(self.model, self.prior_potentials, reach=self.reach)

    @property
    def density(self) -> Density:
        """The `Density` that the numerical code sees, with `rows` and `log_prior_mass` applied."""
        density: Density = ModelDensity(self.compiled, self.meter)
        density = density if self.rows is None else Masked(density, self.rows)
        return Normalised(density, self.log_prior_mass) if self.log_prior_mass else density

    @property
    def structure(self) -> Structure:
        """What the graph says of the model."""
        return self.compiled.structure

    @property
    def fallback(self) -> str | None:
        """Why JAX could not run the model, if it has been tried and could not."""
        return self.compiled.fallback

    @property
    def dim(self) -> int:
        """The number of unconstrained coordinates."""
        return self.density.dim

    @property
    def n_observations(self) -> int:
        """The number of pointwise likelihood terms, over all observed variables."""
        return self.density.n_observations

    @property
    def discrete(self) -> Array:
        """A mask of the coordinates that are rounded to give a discrete variable."""
        return self.structure.discrete

    @property
    def has_gradient(self) -> bool:
        """False if the model has an Op with no gradient, or a gradient that is always NaN."""
        return self.density.has_gradient

    def improper_with(self, allowed: Iterable[str]) -> tuple[str, ...]:
        """The names of the improper priors that the user has `allowed`, or the model declares."""
        return tuple(dict.fromkeys([*allowed, *typical_values(self.model)]))

    def normalised(self, log_prior_mass: float) -> Target:
        """Return a copy whose log prior is PyMC's minus `log_prior_mass`."""
        return self._with(log_prior_mass=log_prior_mass)

    def held_to(self, budget: Budget) -> Target:
        """Return a copy for one call of `estimate`, which charges the meter of its `budget`."""
        return self._with(meter=budget.meter, budget=budget, sampling_failures=[])

    def with_rows(self, rows: Array) -> Target:
        """The target whose likelihood keeps only the observations in the mask `rows`."""
        return self._with(rows=np.asarray(rows, dtype=bool))

    def with_states_summed(self, reach: int = 1) -> Target:
        """The target in which discrete variables are also summed out by groups or along chains.

        It has the same evidence, but the rows inside those sums are no longer observations that
        can be masked or scored. The cutoff of an unbounded count is proportional to `reach`, and a
        `reach` of 0 undoes the summing. A target whose rows are masked stays as it is.
        """
        has_states = any(rv.ndim and not rv.dtype.startswith("float") for rv in self.model.free_RVs)
        return self._with(reach=reach) if has_states and self.rows is None else self

    def prior_of(self, variables: Iterable[str]) -> Density:
        """The prior of some free variables, parents included, with its Potentials as likelihood."""
        prior = compiled(self.model, self.prior_potentials, tuple(variables), self.reach)
        return ModelDensity(prior, Meter())

    def log_densities(self, points: Array) -> tuple[Array, Array]:
        """The log prior and the log likelihood, each shaped (n,). A NaN is left as it is."""
        return self.density.log_densities(self._checked(points))

    def gradients(
        self, points: Array, prior: float = 1.0, likelihood: float = 1.0
    ) -> tuple[Array, Array, Array]:
        """Log prior, log likelihood, and the gradient of their sum with the given weights."""
        return self.density.gradients(self._checked(points), prior, likelihood)

    def pointwise_log_likelihood(self, points: Array) -> Array:
        """The log likelihood shaped (n, n_observations), with the observed variables in order."""
        return self.density.pointwise(self._checked(points))

    def traceable(self) -> Traceable:
        """The density as a JAX function of one point, without `log_prior_mass` and `rows`."""
        if not isinstance(self.compiled.backend, JaxBackend):
            raise EvidenceError(
                "This method needs a model that JAX can run and differentiate, and this one has "
                f"an Op that it cannot ({self.fallback}); use method='auto'."
            )
        if not isinstance(backend := self.compiled.gradient_backend, JaxBackend):
            raise EvidenceError(
                "This method needs the model's gradient from JAX, but that gradient is NaN, or an "
                "Op has none; use method='auto'."
            )
        return Traceable(backend.parts, backend.data())

    def draw_prior(self, n: int, rng: np.random.Generator) -> Array:
        """Independent prior draws. One that under- or overflows has a non-finite coordinate."""
        if undrawable := self.structure.undrawable or sorted(self.compiled.sampler.given_up):
            raise EvidenceError(
                f"PyMC's draws do not follow the prior of {quoted(undrawable)}; use method='auto', "
                "which needs no prior draws."
            )
        if self.structure.constraints:
            return by_rejection(self.density, n, rng).points
        return self.from_named(self.compiled.sampler(n, rng), rng) if self.dim else np.empty((n, 0))

    @np.errstate(all="ignore")
    def draw_posterior(self, n_draws: int, rng: np.random.Generator, beta: float = 1.0) -> Array:
        """Draws of the posterior, with the likelihood raised to the power `beta`, shaped (n, dim).

        They come from up to 128 Markov chains, one chain after another. So neighbouring draws are
        correlated, and distant stretches are independent; take an error from the spread between
        stretches. A draw costs about 12 evaluations. Under ``max_evaluations`` there are fewer than
        `n_draws` if they would take more than four fifths of the evaluations that are left.

        If the chains fail a check, the result of `estimate` carries it. A call outside `estimate`
        warns instead.
        """
        n_draws = inputs.whole("n_draws", n_draws, 1)
        if not 0 <= (beta := float(inputs.setting("beta", beta))) <= 1:
            raise EvidenceError(f"beta is {beta:g}; pass a power from 0 to 1.")
        if beta == 0 or self.dim == 0:
            return self.draw_prior(n_draws, rng)
        problem = Problem(self.density, rng, self.budget or Budget())
        points, checks = some_draws(problem, n_draws, beta)
        failures = [check for check in checks if not check.passed]
        if self.budget:
            self.sampling_failures.extend(failures)
        elif failures:
            warnings.warn(" ".join(map(failure, failures)), UnreliableWarning, stacklevel=3)
        return points

    def to_named(self, points: Array) -> dict[str, Array]:
        """The free variables and Deterministics at each point."""
        return self.compiled.naming.to_named(self._checked(points))

    def from_named(
        self, draws: Mapping[str, Array], rng: np.random.Generator | None = None
    ) -> Array:
        """Convert named draws to points shaped (n, dim).

        With `rng`, each discrete value is spread uniformly over the interval that rounds to it.
        """
        return self.compiled.naming.from_named(draws, rng)

    def to_idata(self, points: Array, sampling: str) -> InferenceData:
        """Points shaped (chain, draw, dim) as an ArviZ posterior with the model's data.

        `sampling` is stored as an attribute, and says what the draws are: ``"resampled"``,
        ``"independent"``, ``"approximate"`` or ``"chains"``.
        """
        flat = points.reshape(points.shape[0] * points.shape[1], self.dim)
        named = self.to_named(flat) if self.dim or self.model.deterministics else {}
        draws = {name: x.reshape(*points.shape[:2], *x.shape[1:]) for name, x in named.items()}
        return self.named_to_idata(draws, sampling)

    def named_to_idata(self, draws: Mapping[str, Array], sampling: str) -> InferenceData:
        """As `to_idata`, from named draws shaped (chain, draw, ...)."""
        posterior, formula = labelled(self.model, draws, ("chain", "draw")), formula_of(self.model)
        posterior.attrs = {"sampling": sampling, **(formula.attrs if formula else {})}
        observed = labelled(self.model, self.observed, ())
        # Without constant_data, PyMC's predictive sampling assumes that the data have changed, and
        # draws the variables that depend on them again.
        constant = labelled(self.model, self.data, ())
        groups = {"posterior": posterior, "observed_data": observed, "constant_data": constant}
        return compat.container({name: group for name, group in groups.items() if group})

    @property
    def data(self) -> Mapping[str, Array]:
        """The current ``pm.Data``, by name."""
        return {v.name: current(v) for v in self.model.data_vars if isinstance(v, SharedVariable)}

    @property
    def observed(self) -> dict[str, Array]:
        """The observed values, by variable."""
        values = {rv.name: self.model.rvs_to_values[rv] for rv in self.model.observed_RVs}
        return {name: np.array(_value(v)) for name, v in values.items()}

    @property
    def likelihood_terms(self) -> list[str]:
        """The Potentials and bounds that count as likelihood, beside the observed variables."""
        potentials = (p for p in names(self.model.potentials) if p not in self.prior_potentials)
        return [*potentials, *self.roles.censored(self.model)]

    @property
    def data_id(self) -> str | None:
        """A digest of the observed values that ignores their names, order and grouping."""
        return digests.of_values(self.observed)

    @property
    def closed_form(self) -> closed_form.ClosedForm | None:
        """The closed form of the model's family, if it has one and all is as it was built."""
        return closed_form.attached(self.model) if self.rows is None else None

    @property
    def reducer(self) -> Reducer | None:
        """What integrates out all but the variances, for a Gaussian formula as it was built."""
        return closed_form.reducer_of(self.model) if self.rows is None else None

    def _with(self, **changes: Any) -> Target:
        view = copy.copy(self)
        vars(view).update(changes)
        return view

    def _checked(self, points: Array) -> Array:
        points = np.asarray(points, dtype=float)
        if points.ndim != 2 or points.shape[1] != self.dim or not len(points):
            raise EvidenceError(f"Expected points shaped (n, {self.dim}), but got {points.shape}.")
        return points


def _value(data: Any) -> Array:
    if isinstance(data, SharedVariable):
        return current(data)
    return data.data if isinstance(data, Constant) else lowered([data])[0].eval(mode=MODE)
