"""The bound that `gd` and `sgld` share: mean log joint, plus an account of the entropy."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import xarray as xr

from marglik import inputs
from marglik.compat import Array
from marglik.errors import EvidenceError
from marglik.frontend import Target
from marglik.frontend.backends.minibatch import Density
from marglik.frontend.structure.kinks import count_kinks
from marglik.frontend.structure.singular import singular_form
from marglik.numerics import predictive
from marglik.numerics.budget import Budget
from marglik.numerics.variational import advi as variational
from marglik.numerics.variational.descent import STEP_LIMITS, Mover, Path
from marglik.numerics.variational.starts import (
    LARGEST_DENSE,
    Gaussian,
    isotropic,
    laplace_fits,
    prior_fit,
)
from marglik.results import Check, Estimate

LARGEST_EXACT = 12  # coordinates, up to which the exact log-determinant is the default
ATTEMPTS = 6  # at finding a step size that meets the condition along the whole run


@dataclass(frozen=True)
class Run:
    """A path, with the entropy of its start as one term per chain, −log q₀, in its own frame."""

    path: Path
    initial_entropy: Array
    mover: Mover

    def lost(self, last: int) -> Array:
        """A mask of the chains that met a non-finite value by step `last`."""
        path = self.path
        values = path.log_joint[: last + 1][path.evaluated[: last + 1]]
        return ~(np.isfinite(values).all(axis=0) & np.isfinite(path.log_volume[:last]).all(axis=0))

    def stiffness(self, last: int) -> float:
        """The largest step size times curvature that was seen before step `last`."""
        seen = self.path.stiffness[:last]
        return float(np.where(np.isnan(seen), np.inf, seen).max(initial=0))

    def entropy(self, chains: Array) -> Array:
        """One term per step and chain, whose mean over the chains bounds the entropy.

        Noise adds entropy by the entropy-power inequality. That recursion is convex, so it is
        applied to the mean; each chain's term is the mean plus its influence, to first order,
        which is what a standard error needs.
        """
        path, dim = self.path, len(self.mover.frame.center)
        terms = [self.initial_entropy[chains]]
        for step_size, change in zip(path.step_sizes, path.log_volume[:, chains], strict=True):
            term = terms[-1] + change
            if self.mover.noisy:
                before = 2 * term.mean() / dim
                after = np.logaddexp(before, math.log(4 * math.pi * math.e * step_size))
                term = dim / 2 * after + np.exp(before - after) * (term - term.mean())
            terms.append(term)
        return np.array(terms) + self.mover.frame.log_volume

    def curves(self, last: int = 0) -> xr.Dataset:
        """The bound and its parts by step and chain, without the chains lost by step `last`."""
        path, chains = self.path, ~self.lost(last)
        chains = chains if chains.sum() > 1 else np.ones_like(chains)
        with np.errstate(all="ignore"):
            entropy = self.entropy(chains)[path.evaluated]
            log_joint = path.log_joint[path.evaluated][:, chains]
            parts = {"bound": log_joint + entropy, "entropy": entropy, "log_joint": log_joint}
        return xr.Dataset(
            {name: (("step", "chain"), values) for name, values in parts.items()},
            {"step": np.flatnonzero(path.evaluated)},
        )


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
        if self.whiten not in (None, True, False):
            raise EvidenceError(f"whiten is {self.whiten!r}; pass True or False.")
        self.whiten = not self.large if self.whiten is None else self.whiten
        if self.entropy is None:
            self.entropy = "exact" if dim <= LARGEST_EXACT else "hutchinson"
        if self.entropy not in tuple(STEP_LIMITS):
            raise EvidenceError(f"entropy is {self.entropy!r}; choose 'exact' or 'hutchinson'.")
        if self.entropy == "exact" and self.large:
            raise EvidenceError(
                f"The exact log-determinant is limited to {LARGEST_DENSE} coordinates, and the "
                f"model has {dim}; use entropy='hutchinson'."
            )
        self.limit = STEP_LIMITS[self.entropy]
        default = 4 if self.large else 128 if dim <= 50 else 32
        self.size = inputs.whole("n_chains", default if self.n_chains is None else self.n_chains, 2)
        if self.start is None:
            self.start = "fitted" if self.whiten else "prior"
        elif not isinstance(self.start, str):
            self.start = float(inputs.positive("start", self.start))
        elif self.start not in ("prior", "fitted"):
            raise EvidenceError(f"start is {self.start!r}; pass 'prior', 'fitted' or an sd.")
        if self.step_size is not None:
            self.step_size = float(inputs.positive("step_size", self.step_size))
        if self.batch_size is not None:
            inputs.whole("batch_size", self.batch_size, 1)
        self.density = Density(self.target, self.batch_size, self.dtype)
        frame = self.fitted if self.whiten else isotropic(dim)
        self.mover = Mover(self.density, frame, self.entropy, self.noisy)

    @cached_property
    def fitted(self) -> Gaussian:
        """The Laplace approximation, or a variational fit where that is missing or poor."""
        target, rng = self.target, self.rng
        laplace = laplace_fits(target, rng, self.budget)
        if laplace:
            z = rng.standard_normal((256, target.dim))
            ratios = np.subtract(*variational.log_densities(target, laplace[0], z))
            if np.isfinite(ratios).all() and ratios.std() < 2 * math.sqrt(target.dim):
                return laplace[0]
        starts = variational.starts_from(target, laplace, rng)
        return variational.fit(
            self.density, starts, not self.large, 5000, rng, self.budget.share(0.5)
        ).q

    def draw(self) -> tuple[Array, Array]:
        """Independent starting points, and the log density that they were drawn from."""
        target = self.target
        if self.start == "prior":
            if target.compiled.audit.draws_follow_prior:
                points = target.draw_prior(self.size, self.rng)
                if np.isfinite(points).all():
                    return points, target.log_densities(points)[0]
            self.notes.append("The prior cannot be drawn from, so the chains started from N(0, 1).")
            self.start = 1.0
        gaussian = self.fitted if self.start == "fitted" else isotropic(target.dim, self.start)  # type: ignore[arg-type]
        z = self.rng.standard_normal((self.size, target.dim))
        return gaussian.place(z), gaussian.log_density(z)

    def _run(self, step_sizes: Array, checkpoints: Array, budget: Budget, give_up: bool) -> Run:
        """One run from fresh starts."""
        points, log_q = self.draw()
        path = self.mover.run(points, step_sizes, checkpoints, self.rng, budget, give_up)
        return Run(path, -log_q - self.mover.frame.log_volume, self.mover)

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
        if self.step_size is not None:
            return self._run(self.step_size * schedule, checkpoints, budget, give_up=False)
        step_size = self._last_step_size or self._first_step_size()
        for remaining in reversed(range(ATTEMPTS)):
            run = self._run(step_size * schedule, checkpoints, budget, give_up=remaining > 0)
            self._last_step_size = step_size
            stiffness = run.stiffness(len(schedule) if needed is None else needed(run))
            if stiffness < self.limit or budget.expired:
                break
            step_size *= float(np.clip(0.5 * self.limit / stiffness, 0.1, 0.4))
        return run

    def _first_step_size(self) -> float:
        curvature = self.mover.curvature(self.draw()[0], self.rng)
        curvature = curvature[np.isfinite(curvature)]
        if not len(curvature):
            raise EvidenceError(
                "The log density or its gradient is NaN or infinite at every start; check the "
                "data and the priors, or pass another start."
            )
        # Whitened chains need not travel, so short steps, which lose less entropy, cost little.
        aim = 0.25
        if self.whiten:
            aim = 0.1 if self.entropy == "exact" and not self.density.batch_size else 0.02
        stiffest = max(np.median(curvature) / aim, curvature.max() / (0.5 * self.limit))
        return 1 / stiffest if stiffest > 0 else aim

    def result(
        self, method: str, run: Run, steps: slice, tightness: Check, keep_path: bool
    ) -> Estimate:
        """The mean bound over `steps`, which is called a bound only if its conditions held."""
        target, path, last = self.target, run.path, steps.stop
        lost, curves = run.lost(last), run.curves(last)
        conditions = (
            Check(
                "step size times curvature",
                stiffness := run.stiffness(last),
                self.limit,
                stiffness < self.limit,
                "Steps this long can fold space, so the value is no bound; lower step_size, or "
                "use method='advi'.",
            ),
            Check.at_most(
                "kinks in the gradient",
                count_kinks(target, self._landmarks(path)),
                0,
                "abs, ReLU, a Laplace prior or a switch collapses volume unseen, so the value is "
                "no bound; use a smooth function such as softplus, or method='advi'.",
            ),
            Check.at_most(
                "diverged chains",
                lost.sum(),
                0,
                "These chains overflowed or reached zero density, and were left out, so the value "
                "is no bound; lower step_size, or use method='advi'.",
            ),
        )
        by_chain = curves["bound"].sel(step=steps).to_numpy()
        with np.errstate(all="ignore"):
            value, se = (float(x[0]) for x in _mean_and_se(by_chain.mean(axis=0, keepdims=True)))
            details = curves.mean("chain", skipna=False)
            details["se"] = "step", _mean_and_se(curves["bound"].to_numpy())[1]
        usable = (~lost).sum() > 1 and math.isfinite(value) and math.isfinite(se)
        details["step_size"] = "step", np.append(path.step_sizes, np.nan)[path.evaluated]
        details["first_step"], details["last_step"] = steps.start, last
        if keep_path:
            details["position"] = ("checkpoint", "chain", "coordinate"), [*path.positions.values()]
            details.coords["checkpoint"] = list(path.positions)

        draws = [x[~lost] for step, x in path.positions.items() if steps.start <= step <= last]
        points = np.stack(draws, axis=1) if self.noisy else np.array(draws)
        sampling = "chains" if self.noisy else "approximate"
        if self.noisy and usable and (form := singular_form(target.model)):
            r_hats = predictive.r_hats(target, points)
            details = details.assign(r_hats)
            if not (worst := max(r_hats.values(), default=1)) <= predictive.R_HAT:
                self.notes.append(
                    f"R-hat of this {form}'s log density and predictions reaches {worst:.2f}, so "
                    "idata is not yet its posterior. A bound does not need it to be."
                )
        return Estimate(
            value=value if usable else -math.inf,
            se=se if usable else None,
            kind="lower bound" if all(check.passed for check in conditions) else "approximation",
            method=method,
            checks=(*conditions, tightness),
            notes=tuple(self.notes),
            idata=target.to_idata(points, sampling) if usable else None,
            details=details,
        )

    def _landmarks(self, path: Path) -> Array:
        """Points between which to look for kinks: where the chains were, and far around."""
        count = 2 if self.large else 16
        first, *_, final = (x[:count] for x in path.positions.values())
        around = prior_fit(self.target, self.rng, 16).place(self.rng.normal(0, 2, first.shape))
        points = np.concatenate([final, first, -first, around])
        return points[np.isfinite(points).all(axis=1)]


def _mean_and_se(values: Array) -> tuple[Array, Array]:
    return values.mean(axis=1), values.std(axis=1, ddof=1) / math.sqrt(values.shape[1])
