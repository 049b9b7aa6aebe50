"""What a report says of how an estimate came about, as plain data that a table can carry."""

from __future__ import annotations

from typing import NamedTuple

from marglik.frontend.bambi_models import SCALED
from marglik.frontend.formula import DEFAULT_PRIORS
from marglik.frontend.priors import FORMULA, RESPONSE
from marglik.results import Estimate
from marglik.results.display import shortfall


class Provenance(NamedTuple):
    """An estimate without its numbers and draws. `cautions` are whole sentences.

    Only a model from `models.formula` has a `formula`, and a `response` that names its family.
    """

    method: str
    priors: tuple[str, ...]
    improper: tuple[str, ...]
    failed: tuple[str, ...]
    cautions: tuple[str, ...]
    versions: str | None
    formula: str | None = None
    response: str | None = None


def provenance_of(result: Estimate, loo: Estimate | None = None) -> Provenance:
    """That of a result, with the failures of its LOO if it has one."""
    failed = [shortfall(check) for check in result.checks if not check.passed]
    own = [check for check in loo.checks if check not in result.checks] if loo else []
    failed += [f"in its LOO, {shortfall(check)}" for check in own if not check.passed]
    cautions = {
        "Bambi's default priors were scaled by the data.": SCALED in result.notes,
        "The ± does not include the error of the approximation.": result.kind == "approximation",
        "A lower bound may lie far below the evidence.": result.kind == "lower bound",
    }
    said = tuple(note for note in result.notes if note.startswith(DEFAULT_PRIORS))
    said += tuple(text for text, applies in cautions.items() if applies)
    if "fold" in result.details:
        fold, units = result.details["fold"], "groups" if "group" in result.details else "rows"
        said += (f"The {fold.size} {units} were left out in {int(fold.max()) + 1} folds.",)
    if "min_rows" in result.details:
        said += (f"The first {int(result.details['min_rows'])} rows were not scored.",)
    return Provenance(
        method=result.method,
        priors=tuple(line for line in result.priors if not line.startswith((FORMULA, RESPONSE))),
        improper=result.allow_improper,
        failed=tuple(failed),
        cautions=said,
        versions=result.versions,
        formula=_after(FORMULA, result.priors),
        response=_after(RESPONSE, result.priors),
    )


def _after(opening: str, lines: tuple[str, ...]) -> str | None:
    """The rest of the line that has this opening, or None if no line has it."""
    return next((line.removeprefix(opening) for line in lines if line.startswith(opening)), None)
