"""A model with its known evidence, and the catalogue's recipe for one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from marglik.errors import EvidenceError

if TYPE_CHECKING:
    import pymc as pm

# The uncertainty of a reference from quadrature. A finer and wider grid changes it by less.
QUADRATURE_ERROR = 1e-5


@dataclass(frozen=True)
class Problem:
    """A model whose log evidence is known, against which an estimator's error is measured.

    Parameters
    ----------
    name
        What tables and figures call the problem.
    model
        The PyMC model.
    log_evidence
        The reference value, as a natural logarithm.
    uncertainty
        The standard error of the reference, or a bound on its numerical error, in nats. It is zero
        for a closed form.
    source
        What the model is, and how the reference was computed.
    tags
        Labels by which to group problems: a sequence of strings, or one string. They are stored as
        a tuple, whose first item is the problem's kind.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc as pm
    >>> from marglik.problems import Problem
    >>> with pm.Model() as model:
    ...     y = pm.Binomial("y", 12, pm.Uniform("p"), observed=3)
    >>> Problem("coin", model, -np.log(13), tags="constrained").tags
    ('constrained',)
    """

    name: str
    model: pm.Model
    log_evidence: float
    uncertainty: float = 0.0
    source: str = ""
    tags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise EvidenceError(f"A problem's name is {self.name!r}; pass a non-empty string.")
        for field in ("log_evidence", "uncertainty"):
            object.__setattr__(self, field, self._finite(field))
        if self.uncertainty < 0:
            raise EvidenceError(
                f"The uncertainty of {self.name!r} is {self.uncertainty}; pass zero or more."
            )
        object.__setattr__(self, "tags", self._tags_as_tuple())

    def _finite(self, field: str) -> float:
        """The value of a field as a float, which must be finite."""
        given = getattr(self, field)
        try:
            number = math.nan if isinstance(given, str | bool) else float(given)
        except (TypeError, ValueError):
            number = math.nan
        if not math.isfinite(number):
            raise EvidenceError(
                f"The {field} of {self.name!r} is {given!r}; pass one finite number."
            )
        return number

    def _tags_as_tuple(self) -> tuple[str, ...]:
        """The tags, however they were given, as a tuple of strings."""
        given: Any = self.tags
        is_several = isinstance(given, Iterable) and not isinstance(given, str)
        tags = tuple(given) if is_several else (given,)
        if not all(isinstance(tag, str) and tag for tag in tags):
            raise EvidenceError(
                f"The tags of {self.name!r} are {given!r}; pass a non-empty string, or a list of "
                "such strings."
            )
        return tags


@dataclass(frozen=True)
class Entry:
    """What the catalogue stores of a `Problem`: its facts, and a function that builds its model."""

    name: str
    build: Callable[[], pm.Model]
    n_parameters: int
    tags: tuple[str, ...]
    log_evidence: float
    uncertainty: float
    source: str
