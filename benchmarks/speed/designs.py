"""Bayes factors for experimental designs, beside R's BayesFactor and lme4 where R is installed."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import marglik
from marglik.models import formula

from .task import OURS, Call, Contender, Facts, Suite

# The relative error that is asked of a Bayes factor.
ERROR = 0.01
SCRIPT = Path(__file__).with_name("peers.R")


class Design(NamedTuple):
    """The data, and each model's formula for marglik and lme4 and, if any, for BayesFactor."""

    table: Callable[[np.random.Generator], pd.DataFrame]
    family: str
    formulas: tuple[str, str]
    for_bayes_factor: tuple[str, ...] = ()


def _repeated_measures(rng: np.random.Generator) -> pd.DataFrame:
    """Each of 24 subjects is measured once in every cell of a 2 by 2 design."""
    subject, a, b = np.indices((24, 2, 2)).reshape(3, -1)
    y = rng.normal(rng.normal(0, 1, 24)[subject] + 0.5 * a + 0.3 * b)
    labels = np.array(["low", "high"])
    return pd.DataFrame({"y": y, "a": labels[a], "b": labels[b], "subject": subject})


def _crossed(rng: np.random.Generator, is_binary: bool = False) -> pd.DataFrame:
    """Each of 42 subjects meets 16 items, half of them in each condition."""
    subject, item = np.divmod(np.arange(42 * 16), 16)
    hard = (subject + item) % 2
    own = rng.normal(0, [0.8, 0.4], (42, 2))[subject] + rng.normal(0, [0.3, 0.2], (16, 2))[item]
    mean = own[:, 0] + (0.3 + own[:, 1]) * (hard - 0.5)
    y = rng.binomial(1, expit(1 + mean)) if is_binary else rng.normal(mean)
    a = np.array(["easy", "hard"])[hard]
    return pd.DataFrame({"y": y, "a": a, "subject": subject, "item": item})


_GROUPS = "(a||subject) + (a||item)"
_AS_INTERACTIONS = "subject + item + a:subject + a:item"
DESIGNS = {
    "repeated_measures": Design(
        _repeated_measures,
        "gaussian",
        ("y ~ a * b + (1|subject)", "y ~ a + b + (1|subject)"),
        ("y ~ a * b + subject", "y ~ a + b + subject"),
    ),
    "crossed": Design(
        _crossed,
        "gaussian",
        (f"y ~ a + {_GROUPS}", f"y ~ 1 + {_GROUPS}"),
        (f"y ~ a + {_AS_INTERACTIONS}", f"y ~ {_AS_INTERACTIONS}"),
    ),
    "crossed_binary": Design(
        partial(_crossed, is_binary=True), "bernoulli", (f"y ~ a + {_GROUPS}", f"y ~ 1 + {_GROUPS}")
    ),
}


def _ours(design: Design, table: pd.DataFrame) -> Call:
    """A binary response has no peer that gives an evidence, and is run at the default precision."""
    models = [formula(text, table, design.family) for text in design.formulas]
    target_se = ERROR / np.sqrt(2) if design.for_bayes_factor else None

    def call(seed: int) -> Facts:
        options = {"target_se": target_se, "log_likelihood": False, "progressbar": False}
        factor = marglik.bayes_factor(*models, random_seed=seed, **options)
        return {"value": factor.log_bf, "se": factor.se, "reliable": factor.reliable}

    return call


def _in_r(package: str, formulas: tuple[str, ...], family: str, table: pd.DataFrame) -> Call:
    """R reports its own time, which leaves out starting it and loading the package."""

    def call(seed: int) -> Facts:
        command = ["Rscript", str(SCRIPT), package, *formulas, family, str(ERROR), str(seed)]
        text = table.to_csv(index=False)
        done = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True)
        return dict(zip(("seconds", "value", "se"), map(float, done.stdout.split()), strict=False))

    return call


def designs(seed: int) -> Suite:
    """Each design's Bayes factor. lme4 fits the same two models, and gives no evidence."""
    suite = {}
    for name, design in DESIGNS.items():
        table = design.table(np.random.default_rng(seed))
        suite[name] = {OURS: Contender(partial(_ours, design, table), n_calls=2)}
        peers = {"BayesFactor": design.for_bayes_factor, "lme4": design.formulas}
        for package, formulas in peers.items():
            if formulas and shutil.which("Rscript"):
                suite[name][package] = Contender(
                    partial(_in_r, package, formulas, design.family, table)
                )
    return suite
