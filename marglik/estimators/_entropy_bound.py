"""The bound that `gd` and `sgld` share: mean log joint, plus an account of the entropy."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from marglik import inputs
from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.frontend import Target
from marglik.frontend.kinks import count_kinks
from marglik.frontend.minibatch import traced
from marglik.numerics.budget import Budget
from marglik.numerics.diagnostics import mixing
from marglik.numerics.proposals.affine import Affine
from marglik.numerics.variational import advi
from marglik.numerics.variational.descent import STEP_LIMITS, Descent, Run
from marglik.numerics.variational.elbo import bound_of
from marglik.numerics.variational.starts import (
    LARGEST_DENSE,
    isotropic,
    laplace_fits,
    prior_fit,
    starts_from,
)
from marglik.results import Check, Estimate

# Up to this many coordinates, the exact log-determinant is the default.
LARGEST_EXACT = 12
# At most this many runs are made to find a step size that is short enough along the whole run.
ATTEMPTS = 6
# Under max_evaluations there are only as many chains as could each take so many steps.
PLANNED_STEPS = 1000
# If that leaves fewer chains than this, their spread gives no error bar that can be trusted.
FEWEST_CHAINS = 8


@dataclass
class Ensemble:
    """The options that `gd` and `sgld` share, checked, and the runs that they describe."""

    target: Target
    rng: np.random.Generator
    budget: Budget
    noisy: bool
    n_chains: int | None
    step_size: float | None
    entropy: str | None
    whiten: bool | None
    start: str | float | None
    batch_size: int | None
    dtype: str
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        dim = self.target.dim
        self._last_step_size = 0.0
        self.large = dim > LARGEST_DENSE
        inputs.choice("whiten", self.whiten, (None, True, False))
        self.whiten = not self.large if self.whiten is None else self.whiten
        if self.entropy is None:
            self.entropy = "exact" if dim <= LARGEST_EXACT else "hutchinson"
        inputs.choice("entropy", self.entropy, STEP_LIMITS)
        if self.entropy == "exact" and self.large:
            raise EvidenceError(
                f"The exact log-determinant is limited to {LARGEST_DENSE} coordinates, and the "
                f"model has {dim}; use entropy='hutchinson'."
            )
        self.limit = STEP_LIMITS[self.entropy]
        default = 4 if self.large else 128 if dim <= 50 else 32
        per_step = 1 + 2 * (dim if self.entropy == "exact" else 1)
        paid = self.budget.within(default, 1 / (PLANNED_STEPS * per_step))
        self.size = inputs.whole("n_chains", paid if self.n_chains is None else self.n_chains, 2)
        self._too_few: tuple[Check, ...] = ()
        if self.n_chains is None and paid < (fewest := min(default, FEWEST_CHAINS)):
            advice = (
                "max_evaluations pays for too few chains to give a trustworthy standard error; "
                "raise max_evaluations."
            )
            self._too_few = (Check.at_least("chains within the budget", paid, fewest, advice),)
        if self.start is None:
            self.start = "fitted" if self.whiten else "prior"
        elif not isinstance(self.start, str):
            self.start = float(inputs.positive("start", self.start))
        elif self.start not in ("prior", "fitted"):
            raise EvidenceError(f"start is {self.start!r}; pass 'prior', 'fitted' or an sd.")
        if self.step_size is not None:
            self.step_size = float(inputs.positive("step_size", self.step_size))
        self.traced = traced(self.target, self.batch_size, self.dtype)
        affine = self.fitted if self.whiten else isotropic(dim)
        self.descent = Descent(self.traced, affine, self.entropy, self.noisy)

    @cached_property
    def fitted(self) -> Affine:
        """The Laplace approximation, or a variational fit where that is missing or poor."""
        density, rng = self.target.density, self.rng
        laplace = laplace_fits(density, rng, self.budget)
        if laplace:
            bound = bound_of(density, laplace[0], rng.standard_normal((256, density.dim)))
            if not bound.outside and bound.se < 2 * math.sqrt(density.dim / 256):
                return laplace[0]
        starts = starts_from(density, laplace, rng)
        return advi.fit(self.traced, starts, not self.large, 5000, rng, self.budget.share(0.5)).q

    def draw(self) -> tuple[Array, Array]:
        """Independent starting points, and the log density that they were drawn from."""
        target = self.target
        if self.start == "prior":
            if not target.structure.undrawable:
                points = target.draw_prior(self.size, self.rng)
                if np.isfinite(points).all():
                    return points, target.log_densities(points)[0]
            self.notes.append("The prior cannot be drawn from, so the chains started from N(0, 1).")
            self.start = 1.0
        gaussian = self.fitted if self.start == "fitted" else isotropic(target.dim, self.start)  # type: ignore[arg-type]
        z = self.rng.standard_normal((self.size, target.dim))
        return gaussian.to_x(z), gaussian.log_density(z)

    def safe_run(
        self,
        schedule: Array,
        checkpoints: Array,
        budget: Budget,
        needed: Callable[[Run], int] | None = None,
    ) -> Run:
        """A run with steps in proportion to `schedule`, shortened until they meet the condition.

        A step size that the user gave is kept; otherwise the last run's is tried first. `needed`
        says up to which step the condition matters, if not to the end.
        """
        step_size = self.step_size or self._last_step_size or self._first_step_size()
        for remaining in reversed(range(1 if self.step_size else ATTEMPTS)):
            sizes = step_size * schedule
            run = self.descent.run(self.draw(), sizes, checkpoints, self.rng, budget, remaining > 0)
            self._last_step_size = step_size
            stiffness = run.stiffness(len(schedule) if needed is None else needed(run))
            if stiffness < self.limit or budget.expired:
                break
            step_size *= float(np.clip(0.5 * self.limit / stiffness, 0.1, 0.4))
        return run

    def _first_step_size(self) -> float:
        curvature = self.descent.curvature(self.draw()[0], self.rng)
        curvature = curvature[np.isfinite(curvature)]
        if not len(curvature):
            raise EvidenceError(
                "The log density or its gradient is NaN or infinite at every start; check the "
                "data and the priors, or pass another start."
            )
        # Whitened chains need not travel, so short steps, which lose less entropy, cost little.
        aim = 0.25
        if self.whiten:
            aim = 0.1 if self.entropy == "exact" and not self.traced.batch_size else 0.02
        stiffest = max(np.median(curvature) / aim, curvature.max() / (0.5 * self.limit))
        return 1 / stiffest if stiffest > 0 else aim

    def result(
        self, method: str, run: Run, steps: slice, tightness: Check, keep_path: bool
    ) -> Estimate:
        """The mean bound over `steps`, which is called a bound only if its conditions held."""
        target, last = self.target, steps.stop
        lost, curves = run.lost(last), run.curves(last)
        with self.budget.checking():
            n_kinks = count_kinks(target, self._landmarks(run))
        conditions = (
            Check(
                "step size times curvature",
                stiffness := run.stiffness(last),
                self.limit,
                stiffness < self.limit,
                "The steps are too long for the formula that tracks the entropy of the chains, so "
                "the value may not be a lower bound; lower step_size, or use method='advi'.",
            ),
            Check.at_most(
                "kinks in the gradient",
                n_kinks,
                0,
                "The model's gradient jumps, as it does with abs, ReLU, a Laplace prior or a "
                "switch. The method cannot measure the entropy that is lost at a jump, so the "
                "value may not be a lower bound; use a smooth function such as softplus, or "
                "method='advi'.",
            ),
            Check.at_most(
                "diverged chains",
                lost.sum(),
                0,
                "Some chains overflowed or reached zero density, and were left out, so the value "
                "may not be a lower bound; lower step_size, or use method='advi'.",
            ),
        )
        by_chain = curves["bound"].sel(step=steps).to_numpy()
        with np.errstate(all="ignore"):
            value, se = (float(x[0]) for x in _mean_and_se(by_chain.mean(axis=0, keepdims=True)))
            details = curves.mean("chain", skipna=False)
            details["se"] = "step", _mean_and_se(curves["bound"].to_numpy())[1]
        usable = (~lost).sum() > 1 and math.isfinite(value) and math.isfinite(se)
        details["step_size"] = "step", np.append(run.step_sizes, np.nan)[run.evaluated]
        details["first_step"], details["last_step"] = steps.start, last
        if keep_path:
            details["position"] = ("checkpoint", "chain", "coordinate"), [*run.positions.values()]
            details.coords["checkpoint"] = list(run.positions)

        draws = [x[~lost] for step, x in run.positions.items() if steps.start <= step <= last]
        points = np.stack(draws, axis=1) if self.noisy else np.array(draws)
        sampling = "chains" if self.noisy else "approximate"
        if self.noisy and usable and (form := target.structure.singular):
            with self.budget.checking():
                r_hats = mixing.r_hats(target.density, points)
            details = details.assign(r_hats)
            if not (worst := max(r_hats.values(), default=1)) <= mixing.ROUGH_R_HAT:
                self.notes.append(
                    f"R-hat of this {form}'s log density and predictions reaches {worst:.2f}, so "
                    "the draws in idata are not yet from the posterior. The lower bound does not "
                    "require the chains to have converged."
                )
        return Estimate(
            value=value if usable else -math.inf,
            se=se if usable else None,
            kind="lower bound" if all(check.passed for check in conditions) else "approximation",
            method=method,
            checks=(*conditions, tightness, *self._too_few),
            notes=tuple(self.notes),
            idata=target.to_idata(points, sampling) if usable else None,
            details=details,
        )

    def _landmarks(self, run: Run) -> Array:
        """Points between which to look for kinks: where the chains were, and far around."""
        count = 2 if self.large else 16
        first, *_, final = (x[:count] for x in run.positions.values())
        around = prior_fit(self.target.density, self.rng, 16).to_x(
            self.rng.normal(0, 2, first.shape)
        )
        points = np.concatenate([final, first, -first, around])
        return points[np.isfinite(points).all(axis=1)]


def _mean_and_se(values: Array) -> tuple[Array, Array]:
    return values.mean(axis=1), values.std(axis=1, ddof=1) / math.sqrt(values.shape[1])
