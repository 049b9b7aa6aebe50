"""What a sweep keeps of each result."""

from __future__ import annotations

import math
from typing import NamedTuple

from marglik.comparison.rules import improper_shapes
from marglik.frontend.digests import NO_BOUNDS, SOME_BOUNDS
from marglik.results import Estimate
from marglik.results.display import failure
from marglik.results.storage import PERHAPS_WEIGHTED


class Record(NamedTuple):
    """One method at one point. The defaults are those of a cell without a result."""

    value: float = math.nan
    se: float = math.nan
    reliable: bool = False
    kind: str = ""
    route: str = ""
    reason: str = ""
    notes: str = ""
    data_id: str = ""
    improper: str = ""

    @classmethod
    def of(cls, result: Estimate) -> Record:
        """The result without its draws."""
        improper = improper_shapes({"": result})[""]
        weights_id = None if result.weights_id == PERHAPS_WEIGHTED else result.weights_id
        has_limits = result.data_id and result.bounds_id not in (NO_BOUNDS, SOME_BOUNDS)
        bounds_id = result.bounds_id if has_limits else None
        return cls(
            value=result.value,
            se=math.nan if result.se is None else result.se,
            reliable=result.reliable,
            kind=result.kind,
            route=result.method,
            reason=" ".join(failure(check) for check in result.checks if not check.passed),
            notes=" ".join(result.notes),
            data_id=" ".join(filter(None, (result.data_id, weights_id, bounds_id))),
            improper=", ".join(f"{name}{shape or ''}" for name, shape in improper.items()),
        )
