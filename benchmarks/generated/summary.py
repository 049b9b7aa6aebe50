"""The figures for a set of scores, and whether they meet the criteria."""

from __future__ import annotations

import numpy as np
import pandas as pd

from .quadrature import EVIDENCE_TOLERANCE, LOO_TOLERANCE

OUTCOMES = ("ok", "flagged", "refused", "WRONG", "CRASH")
DECLINED = ("flagged", "refused")
LARGEST_DECLINED_SHARE = 0.02


def summarise(scores: pd.DataFrame) -> tuple[str, bool]:
    """The report, and whether every criterion is met. Of repeated runs, the last counts."""
    scores = scores.drop_duplicates(["pymc", "seed", "method"], keep="last")
    models = scores.drop_duplicates(["pymc", "seed"])
    rows = {method: _row(method, runs) for method, runs in scores.groupby("method", sort=False)}
    table = pd.DataFrame.from_dict(rows, orient="index")
    wrong, crashed = table["WRONG"].sum(), table["CRASH"].sum()
    criteria = {
        f"no result marked reliable is wrong: {wrong} found": wrong == 0,
        f"no traceback: {crashed} found": crashed == 0,
    }
    evidences = scores[(scores["method"] == "auto") & (scores["density"] != "wrong")]
    if len(evidences):
        declined = evidences["outcome"].isin(DECLINED)
        criterion = (
            f"at most {LARGEST_DECLINED_SHARE:.0%} of auto's evidences are flagged or refused "
            "where PyMC's density is right: "
            f"{declined.sum()} of {len(declined)}, {declined.mean():.1%}"
        )
        criteria[criterion] = declined.mean() <= LARGEST_DECLINED_SHARE
    lines = [
        f"{len(models)} models; {models['redraws'].sum()} more were redrawn for want of a truth",
        table.to_string(float_format="{:.2f}".format, na_rep="-"),
        *(f"{'met' if met else 'MISSED':7}{text}" for text, met in criteria.items()),
    ]
    return "\n".join(lines), all(criteria.values())


def _row(method: str, runs: pd.DataFrame) -> dict[str, float]:
    """The counts, and the calibration where the se is larger than the truth's own error."""
    trusted = runs[
        runs["outcome"].isin(["ok", "WRONG"])
        & runs["kind"].isin(["consistent", "predictive score"])
        & (runs["se"] > (LOO_TOLERANCE if method == "loo" else EVIDENCE_TOLERANCE) / 10)
    ]
    z = trusted["error"] / trusted["se"]
    return {
        **{outcome: (runs["outcome"] == outcome).sum() for outcome in OUTCOMES},
        "PyMC wrong": (runs["density"] == "wrong").sum(),
        "within 2 se": (z.abs() <= 2).mean(),
        "rms error/se": np.sqrt((z**2).mean()),
        "median s": runs["seconds"].median(),
    }
