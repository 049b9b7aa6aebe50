"""The result of an estimator: a number with its standing."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from os import PathLike
from typing import Literal, get_args

import xarray as xr

from marglik.compat import InferenceData
from marglik.errors import EvidenceError, quoted
from marglik.results import display, storage

Kind = Literal[
    "exact", "consistent", "lower bound", "approximation", "code length", "predictive score"
]
EVIDENCE_KINDS = ("exact", "consistent", "lower bound", "approximation")


@dataclass(frozen=True)
class Check:
    """One test of whether a result can be trusted, and what to do if it fails."""

    name: str
    value: float
    threshold: float
    passed: bool
    advice: str

    @classmethod
    def at_most(cls, name: str, value: float, threshold: float, advice: str) -> Check:
        """A check that passes when ``value <= threshold``; NaN fails."""
        return cls(name, float(value), float(threshold), bool(value <= threshold), advice)

    @classmethod
    def at_least(cls, name: str, value: float, threshold: float, advice: str) -> Check:
        """A check that passes when ``value >= threshold``; NaN fails."""
        return cls(name, float(value), float(threshold), bool(value >= threshold), advice)

    def __repr__(self) -> str:
        """Show the advice only if the check failed, since it describes the failure."""
        shown = ["name", "value", "threshold", "passed"]
        if not self.passed:
            shown.append("advice")
        return f"Check({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimate:
    """A model's score, which quantity it is, and whether to trust it.

    Attributes
    ----------
    value
        Nats, larger is better. A code length is stored negated.
    se
        Monte Carlo standard error of `value`, or None when it has none.
    kind
        Which quantity `value` is, and how it relates to the log evidence.
    method
        What ran. ``auto`` reports the route that it took.
    checks
        The result is `reliable` when all of them passed.
    notes
        What the reader should know but that fails no check.
    idata
        The draws, in the installed ArviZ's container, or None if the method makes none.
    details
        What only this method has, such as pointwise scores or a bound by step.
    data_id
        A digest of the observed values, by which `compare` tells data sets apart.
        None if the data enter only through Potentials.
    allow_improper
        The variables whose improper priors were let through.
    order_id, mass_id
        Digests of the observed values' order, and of those among them that the model gives a
        probability and not a density. None where that is unknown.
    weights_id
        A digest of the observations' weights, or None if each observation counts once.
    censoring_id
        A digest of the values that are censored at limits of their own, and on which side.
        None where that is unknown, or where all rows share their limits.
    bounds_id
        A digest of the limits of the bounds that count as data, such as those listed in
        ``likelihood_potentials``. None where that is unknown, or where a limit is a parameter.
    model_id
        A digest that is the same for two ways to write one Bambi model. None for other models.
    priors, versions
        For a report: each prior in words, and the software that computed the result.
    """

    value: float
    se: float | None = None
    kind: Kind
    method: str
    checks: tuple[Check, ...] = ()
    notes: tuple[str, ...] = ()
    idata: InferenceData | None = None
    details: xr.Dataset = field(default_factory=xr.Dataset)
    data_id: str | None = None
    allow_improper: tuple[str, ...] = ()
    order_id: str | None = None
    mass_id: str | None = None
    weights_id: str | None = None
    censoring_id: str | None = None
    bounds_id: str | None = None
    model_id: str | None = None
    priors: tuple[str, ...] = ()
    versions: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise EvidenceError(f"Unknown kind {self.kind!r}; use one of {quoted(get_args(Kind))}.")
        object.__setattr__(self, "value", float(self.value))
        object.__setattr__(self, "se", None if self.se is None else float(self.se))
        for name in ("checks", "notes", "allow_improper", "priors"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @property
    def log_evidence(self) -> float:
        """`value`, when it estimates or bounds the log evidence."""
        if self.kind not in EVIDENCE_KINDS:
            raise EvidenceError(
                f"{self.method!r} gives a {self.kind}, not a log evidence; read `value` instead."
            )
        return self.value

    @property
    def reliable(self) -> bool:
        """Whether every check passed."""
        return all(check.passed for check in self.checks)

    def to_netcdf(self, path: str | PathLike[str]) -> None:
        """Save to a file that `marglik.load` restores and ``arviz.from_netcdf`` opens."""
        plain = (name for name in self.__dataclass_fields__ if name not in ("details", "idata"))
        fields = {name: getattr(self, name) for name in plain}
        fields["checks"] = [asdict(check) for check in self.checks]
        storage.write(path, fields, self.details, self.idata)

    def __repr__(self) -> str:
        return display.as_text(self)

    def _repr_html_(self) -> str:
        return display.as_html(self)


def load(path: str | PathLike[str]) -> Estimate:
    """Open a file written by `Estimate.to_netcdf`."""
    fields, details, idata = storage.read(path)
    fields["checks"] = [Check(**check) for check in fields["checks"]]
    return Estimate(**fields, details=details, idata=idata)
