"""The words that the reports share: what each method is, and what common marks and columns mean."""

from __future__ import annotations

from collections.abc import Iterable

# What each method is, by its label in a study. Each phrase can follow "LABEL is".
METHODS = {
    "auto": "marglik's default method",
    "importance": "adaptive importance sampling",
    "bridge": "bridge sampling",
    "chib": "the estimator of Chib and Jeliazkov",
    "thames": "the truncated harmonic mean estimator",
    "harmonic_mean": "the harmonic mean of the likelihood",
    "prior_mc": "the mean likelihood of draws from the prior",
    "smc": "sequential Monte Carlo",
    "pm.sample_smc": "PyMC's own sequential Monte Carlo",
    "stepping_stone": "stepping-stone sampling from the prior",
    "stepping_stone (generalised)": "stepping-stone sampling from a fit to the posterior",
    "thermodynamic": "thermodynamic integration",
    "nested_sampling": "nested sampling",
    "ais": "annealed importance sampling",
    "annealed_langevin": "annealed importance sampling with Langevin steps",
    "path": "the evidence traced from its slope",
    "laplace": "the Laplace approximation",
    "laplace (draws)": "the Laplace approximation fitted to posterior draws",
    "laplace (ggn)": "the Laplace approximation with the generalised Gauss–Newton matrix",
    "laplace (kfac)": "the Laplace approximation with Kronecker-factored curvature",
    "bic": "the Bayesian information criterion",
    "wbic": "the widely applicable Bayesian information criterion",
    "advi": "a lower bound from automatic differentiation variational inference",
    "advi (fullrank)": "a variational lower bound that allows for correlations",
    "sgld": "a lower bound from stochastic gradient Langevin dynamics",
    "gd": "a lower bound from gradient descent",
    "loo": "leave-one-out cross-validation",
    "kfold": "k-fold cross-validation",
    "waic": "the widely applicable information criterion",
    "mdl": "minimum description length",
    "mdl (prequential)": "the description length from predicting each row from the earlier rows",
}
BARS = "Bars are ±2 standard errors."
HOLLOW = "A hollow marker is a result that failed a check."
# The headings of the columns that several studies record for each run.
HEADINGS = {
    "se": "standard error",
    "reliable": "passed checks",
    "cpu_seconds": "processor seconds",
    "prior_sd": "prior sd",
    "dataset": "data set",
    "data_set": "data set",
    "reverse": "reverse estimate",
    "flagged": "runs flagged",
    "refused": "runs refused",
}


def explained(labels: Iterable[object]) -> str:
    """Say what each of these methods is, in one sentence. A user's own methods are left out."""
    known = [label for label in dict.fromkeys(map(str, labels)) if label in METHODS]
    if not known:
        return ""
    *others, last = (f"{label} is {METHODS[label]}" for label in known)
    separator = "; " if len(others) > 1 else ", "
    return f"Here {separator.join([*others, f'and {last}']) if others else last}."


def named(label: object) -> str:
    """Return a method's label, followed in brackets by what the method is."""
    return f"{label} ({METHODS[str(label)]})" if str(label) in METHODS else str(label)


def counted(number: int, noun: str) -> str:
    """Return a count with its noun, as in "no runs", "1 run" or "2,000 runs"."""
    if not number:
        return f"no {noun}s"
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
