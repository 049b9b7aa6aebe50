"""From a formula and a table to the columns of each term.

A term's effect has an entry for every combination of its factors' levels, in the data's units. Its
`basis` maps a shorter vector of free coefficients to those entries, so that they sum to zero over
the levels of each factor.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulae.categorical import ENCODINGS, CategoricalBox
from formulae.environment import Environment
from formulae.transforms import TRANSFORMS
from scipy.linalg import helmert

from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.models._latent import coordinates
from marglik.parsing import Parsed, Term

# What a formula may name besides the data's columns.
NAMES = {"np": np, "np.pi": np.pi} | {
    name: getattr(np, name) for name in ("abs", "exp", "exp2", "log", "log2", "log10", "sqrt")
}
# The spread of a covariate, as a fraction of its size, below which it varies by rounding alone.
ROUNDING = 1e-13
# The most entries in the columns of one term, which then take 400 MB.
MOST_ENTRIES = 50_000_000


@dataclass(frozen=True, eq=False)
class Factor:
    """A predictor whose values are labels."""

    text: str
    levels: pd.Index
    spread = 1.0

    @property
    def labels(self) -> list[Hashable] | None:
        """The coordinates of an effect along this predictor."""
        return coordinates(self.levels)

    @property
    def basis(self) -> Array:
        """Orthonormal sum-to-zero contrasts. For two levels, it is the second minus the first."""
        return -helmert(len(self.levels)).T

    def columns(self, values: Any) -> Array:
        """A column of 0 and 1 for each level."""
        codes = self.levels.get_indexer(values)
        if (codes < 0).any():
            raise EvidenceError(
                f"{self.text!r} has the level {np.asarray(values)[codes < 0].tolist()[0]!r}, which "
                f"the model has not seen; use one of {quoted(self.levels[:20].tolist())}."
            )
        return np.eye(len(self.levels))[codes]


@dataclass(frozen=True, eq=False)
class Covariate:
    """A numeric predictor, with its mean and its sd. A spline has several columns."""

    text: str
    mean: Array
    spread: float

    @property
    def labels(self) -> list[Hashable] | None:
        """The coordinates of an effect along this predictor, or None for a single column."""
        return list(range(len(self.mean))) if len(self.mean) > 1 else None

    @property
    def basis(self) -> Array:
        """Every column has a coefficient of its own."""
        return np.eye(len(self.mean))

    def columns(self, values: Any) -> Array:
        """The values less the mean that they had when the model was built."""
        return _numbers(self.text, values) - self.mean


@dataclass(frozen=True, eq=False)
class Design:
    """A formula, and what it has learnt from its data: the levels, the means and the groups."""

    parsed: Parsed
    predictors: Mapping[str, Factor | Covariate]
    groups: Mapping[tuple[str, ...], pd.Index]
    offsets: tuple[str, ...]

    @classmethod
    def of(cls, parsed: Parsed, data: pd.DataFrame) -> Design:
        """Learn from the data, and refuse a predictor that cannot have an effect."""
        texts = dict.fromkeys(text for term in parsed.terms for text in term.predictors)
        offsets = tuple(text for text in texts if parsed.callee(text) == "offset")
        for term in parsed.terms:
            if set(term.predictors) & set(offsets) and term != Term(term.predictors[:1]):
                raise EvidenceError(
                    f"{term.name!r} multiplies an offset; add the offset by itself."
                )
        predictors = {x: _learnt(x, evaluate(parsed, x, data)) for x in texts if x not in offsets}
        groups = {}
        for group in dict.fromkeys(term.group for term in parsed.terms if term.group):
            groups[group] = _levels(":".join(group), _members(parsed, group, data))
        common = tuple(term for term in parsed.common if term.predictors[0] not in offsets)
        design = cls(parsed._replace(common=common), predictors, groups, offsets)
        for term in design.parsed.terms:
            if len(data) * (width := design.width(term)) > MOST_ENTRIES:
                raise EvidenceError(
                    f"{term.name!r} has {width:,} columns of {len(data):,} rows, and the limit is "
                    f"{MOST_ENTRIES:,} entries; write a factor of many levels as a group, (1|g)."
                )
        return design

    def of_term(self, term: Term) -> list[Factor | Covariate]:
        """The predictors that a term multiplies."""
        return [self.predictors[text] for text in term.predictors]

    def width(self, term: Term) -> int:
        """The number of entries in a term's effect, for one group if it has groups."""
        return int(np.prod([len(x.labels or [None]) for x in self.of_term(term)], dtype=float))

    def has_covariate(self, term: Term) -> bool:
        """Whether any of a term's predictors is numeric."""
        return any(isinstance(predictor, Covariate) for predictor in self.of_term(term))

    def basis(self, term: Term) -> Array:
        """The matrix that takes a term's free coefficients to the entries of its effect."""
        factors = [x.basis for x in self.of_term(term)]
        return reduce(np.kron, factors) if factors else np.ones((1, 1))

    def spread(self, term: Term) -> float:
        """The product of the sds of a term's covariates."""
        return float(np.prod([predictor.spread for predictor in self.of_term(term)]))

    def columns(self, term: Term, data: pd.DataFrame) -> Array:
        """The matrix that takes the entries of a term's effect to its part of the predictor."""
        matrix = np.ones((len(data), 1))
        for predictor in self.of_term(term):
            own = predictor.columns(evaluate(self.parsed, predictor.text, data))
            matrix = (matrix[:, :, None] * own[:, None]).reshape(len(data), -1)
        return matrix

    def members(self, group: tuple[str, ...], data: pd.DataFrame) -> pd.Index:
        """The label of each row's group."""
        return _members(self.parsed, group, data)

    def offset(self, data: pd.DataFrame) -> Array:
        """The sum of the offsets, which have no coefficient."""
        total = np.zeros(len(data))
        for text in self.offsets:
            total += _numbers(text, evaluate(self.parsed, text, data).x)[:, 0]
        return total


def evaluate(parsed: Parsed, text: str, data: pd.DataFrame) -> Any:
    """The values of a predictor or of the response. A factor's are a ``pd.Categorical``."""
    for name in sorted(parsed.columns([text])):
        _refuse_unusable(data, name)
    try:
        with np.errstate(all="ignore"):
            environment = Environment([{**TRANSFORMS, **ENCODINGS}, NAMES])
            values = parsed.expressions[text].eval(data, environment)
    except Exception as error:  # A formula may call any of NumPy's functions.
        raise EvidenceError(
            f"Cannot compute {text} ({type(error).__name__}: {error}); write NumPy's functions as "
            "in np.log(x) and a factor as in C(g), or compute it as a column of the data."
        ) from error
    if isinstance(values, CategoricalBox):
        values = pd.Categorical(values.data, values.levels)
    elif not hasattr(values, "dtype") or values.dtype.kind in "iuf":
        return values
    elif values.dtype.kind in "Mm":
        raise EvidenceError(
            f"{text!r} holds dates or durations; convert them to numbers, such as days, or write "
            f"C({text}) if they are labels."
        )
    elif pd.api.types.infer_dtype(values) in ("floating", "integer", "mixed-integer-float"):
        return np.asarray(values, dtype=float)  # These are numbers in a column of objects.
    if (labels := pd.Categorical(values)).isna().any():
        raise EvidenceError(f"{text} is missing in some rows; drop those rows from the data.")
    return labels


def _refuse_unusable(data: pd.DataFrame, name: str) -> None:
    if (count := list(data.columns).count(name)) > 1:
        raise EvidenceError(f"The data have {count} columns called {name!r}; keep one of them.")
    if not count:
        raise EvidenceError(
            f"The data have no column {name!r}; choose from {quoted(data.columns)}."
        )
    if n_missing := data[name].isna().sum():
        raise EvidenceError(
            f"Column {name!r} is missing in {n_missing} of {len(data)} rows; drop those rows for "
            f"every model that you compare, with data.dropna(subset=[{name!r}])."
        )


def _numbers(text: str, values: Any) -> Array:
    """Finite values with a row for each row of the data."""
    if isinstance(values, pd.Categorical):
        raise EvidenceError(f"{text!r} was numeric when the model was built; give it numbers.")
    numbers = np.atleast_1d(np.asarray(values, dtype=float))
    if not np.isfinite(numbers).all():
        raise EvidenceError(
            f"{text} is NaN or infinite in some rows; drop those rows, or change it."
        )
    return numbers.reshape(len(numbers), -1)


def _learnt(text: str, values: Any) -> Factor | Covariate:
    if isinstance(values, pd.Categorical):
        return Factor(text, _levels(text, values))
    if not hasattr(values, "dtype"):
        raise EvidenceError(f"{text} is not a column of numbers or labels; leave it out.")
    numbers = _numbers(text, values)
    if np.any(numbers.std(axis=0) <= ROUNDING * np.abs(numbers).max(axis=0)):
        raise EvidenceError(f"{text!r} is constant, so it can have no effect; leave it out.")
    return Covariate(text, numbers.mean(axis=0), float(np.sqrt(numbers.var(axis=0).mean())))


def _levels(text: str, values: Any) -> pd.Index:
    levels = pd.Categorical(values).remove_unused_categories().categories
    if len(levels) < 2:
        raise EvidenceError(f"{text!r} has only one level, so it can have no effect; leave it out.")
    return levels


def _members(parsed: Parsed, group: Sequence[str], data: pd.DataFrame) -> pd.Index:
    parts = [np.asarray(evaluate(parsed, text, data)).tolist() for text in group]
    return pd.Index(
        parts[0] if len(parts) == 1 else list(zip(*parts, strict=True)), tupleize_cols=False
    )
