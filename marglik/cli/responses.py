"""Whether a file's columns suit a formula and its family, where Bambi would not say."""

from __future__ import annotations

import pandas as pd

from marglik.cli.parsing import described
from marglik.errors import EvidenceError

ORDINAL = ("cumulative", "sratio")


def suited(frame: pd.DataFrame, formula: str, family: str) -> pd.DataFrame:
    """The rows, with the response as levels if the family wants that."""
    model = described(formula)
    read = model.response.var_names & set(frame)
    trials = read if len(read) > 1 else set()  # as in p(k, n), where n may well be constant
    for name in sorted(model.var_names & set(frame) - trials):
        if frame[name].nunique() == 1:
            raise EvidenceError(f"Column {name!r} is constant; choose one that varies.")
    if (name := model.response.term.name) not in frame:
        return frame
    response = frame[name]
    is_text, n_levels = not pd.api.types.is_numeric_dtype(response), response.nunique()
    if family in ORDINAL and is_text:
        raise EvidenceError(
            f"Column {name!r} is text, whose order is unknown; number its levels from low to high."
        )
    if family == "bernoulli" and n_levels != 2:
        raise EvidenceError(f"Column {name!r} has {n_levels} values; --family bernoulli takes two.")
    if is_text and family not in ("bernoulli", "categorical"):
        raise EvidenceError(
            f"Column {name!r} is text, with {n_levels} levels; pass --family "
            f"{'bernoulli' if n_levels == 2 else 'categorical'}."
        )
    if family in (*ORDINAL, "categorical"):
        return frame.assign(**{name: pd.Categorical(response, ordered=True)})
    return frame
