"""A model as plain data, from which come both the PyMC model and SciPy's densities."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm

from .laws import Law
from .quadrature import Axis, Truth, integrate
from .terms import Values


@dataclass(frozen=True)
class Parameter:
    """A free variable, with one axis for each entry.

    If it is ordered, its axes are the first entry and then the gaps, a map whose Jacobian is 1.
    """

    name: str
    prior: Law
    axes: tuple[Axis | np.ndarray, ...]
    ordered_start: np.ndarray | None = None
    log_mass: float = 0.0  # of the prior, over the values that the model allows

    @property
    def ordered(self) -> bool:
        return self.ordered_start is not None

    def __str__(self) -> str:
        size = f"[{len(self.axes)}]" if len(self.axes) > 1 else ""
        return f"{self.name}{size} ~ {'ordered ' * self.ordered}{self.prior}"


@dataclass(frozen=True)
class Recipe:
    parameters: tuple[Parameter, ...]
    likelihood: Law
    y: np.ndarray
    missing: np.ndarray
    traits: tuple[str, ...]

    def __str__(self) -> str:
        parts = "; ".join(map(str, [*self.parameters, f"y[{len(self.y)}] ~ {self.likelihood}"]))
        return f"[{', '.join(self.traits)}] {parts}"

    def build(self, *, complete: bool = False) -> pm.Model:
        """The PyMC model; if `complete`, with the values that had gone missing."""
        observed = self.y
        if self.missing.any() and not complete:
            observed = np.where(self.missing, np.nan, self.y)
        values: Values = {}
        with pm.Model() as model, warnings.catch_warnings(), np.errstate(invalid="ignore"):
            warnings.simplefilter("ignore", pm.exceptions.ImputationWarning)
            for parameter in self.parameters:
                options = {"shape": len(parameter.axes)} if len(parameter.axes) > 1 else {}
                if parameter.ordered:
                    ordered = pm.distributions.transforms.ordered
                    options |= {"transform": ordered, "initval": parameter.ordered_start}
                values[parameter.name] = parameter.prior.build(parameter.name, values, **options)
            self.likelihood.build("y", values, observed=observed)
        return model

    def values(self, points: np.ndarray) -> Values:
        """The parameters at points shaped (n, axes)."""
        ends = np.cumsum([len(parameter.axes) for parameter in self.parameters])
        blocks = np.split(points, ends[:-1], axis=1)
        return {
            parameter.name: block.cumsum(axis=1) if parameter.ordered else block
            for parameter, block in zip(self.parameters, blocks, strict=True)
        }

    def log_densities(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log prior before it is normalised, and the log likelihood of the complete rows."""
        values = self.values(points)
        log_prior = sum(p.prior.log_density(values[p.name], values).sum(1) for p in self.parameters)
        return log_prior, self.likelihood.log_density(self.y, values)

    def truth(self) -> Truth:
        """The evidence of the normalised prior, and exact LOO over the rows that are present."""

        def present(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            log_prior, rows = self.log_densities(points)
            return log_prior, rows[:, ~self.missing]

        axes = [axis for parameter in self.parameters for axis in parameter.axes]
        truth = integrate(axes, present, int(np.sum(~self.missing)))
        log_mass = sum(parameter.log_mass for parameter in self.parameters)
        return replace(truth, log_evidence=truth.log_evidence - log_mass)
