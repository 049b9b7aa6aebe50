"""Bayes factors on the scale of Kass and Raftery (1995)."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from marglik.plots.results import dots, new_axes, wrapped
from marglik.plots.style import GREY, literal, log_beyond

GRADES = (3, 20, 150)  # the factors at which evidence is positive, strong and very strong


def plot_factors(
    names: Iterable[Any],
    log_bf: Any,
    se: Any,
    reliable: Any,
    sides: tuple[str, str],
    ax: Axes | None,
) -> Axes:
    """A row for each log Bayes factor. `sides` says what each sign speaks for, positive first."""
    log_bf, se = (pd.Series(np.array(x, dtype=float)) for x in (log_bf, se))
    ax, rows, edges = ax or new_axes(6.4, 1.7 + 0.4 * len(se)), np.arange(len(se)), np.log(GRADES)
    reach = 1.15 * np.nanmax([edges[-1], *(abs(log_bf) + 2 * se.fillna(0))[np.isfinite(log_bf)]])
    is_long = reach > 2 * edges[-1]
    reach *= 1 + 0.3 * is_long
    above: dict[str, Any] = {
        "transform": ax.get_xaxis_transform(),
        "ha": "center",
        "fontsize": "small",
    }
    for grade, edge in zip(GRADES, edges, strict=True):
        for sign, text in ((-1, f"1/{grade}"), (1, str(grade))):
            ax.text(sign * edge, 1.02, text, **above)
            ax.axvspan(sign * edge, sign * reach, color=GREY, alpha=0.07, linewidth=0)
    ax.axvline(0, color=GREY, linewidth=0.8)
    dots(ax, log_bf.clip(-reach, reach), rows, se, np.array(reliable), "", {})
    label = f"Log Bayes factor (nats)\n← {literal(sides[1])}      {literal(sides[0])} →"
    if is_long:
        log_beyond(ax.xaxis, edges[-1], linscale=1.5 + np.log10(reach / edges[-1]))
        powers = 10.0 ** np.arange(1, np.log10(reach), 1 + np.log10(reach) // 3)
        ax.set_xticks([*-powers, -3, 0, 3, *powers])
        ax.set_xticks([], minor=True)
    ax.set_yticks(rows, [literal(wrapped(name)) for name in names])
    ax.set(xlabel=label, xlim=(-reach, reach), ylim=(len(rows) - 0.5, -0.5))
    ax.set_title("Bayes factor", loc="center", fontsize="medium", pad=16)
    return ax
