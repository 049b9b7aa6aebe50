"""The priors of an Estimate that was saved before their numbers had names.

Those lines gave the inputs of PyTensor's Op by position, as in ``"mu ~ Normal(0, 1)"``. For some
distributions, these are not the numbers that the constructor takes in those positions.
"""

from __future__ import annotations

import re

CAUTION = (
    "Some priors were saved by an earlier release of marglik, which did not name their numbers or "
    "record orderings and cuts made by transforms; estimate again to have them in full."
)

# A present line has a keyword inside its brackets, if it has anything there.
_EARLIER = re.compile(r"(?P<name>.*) ~ (?P<family>\w+)\((?P<inputs>[^=]+)\)")
# The Ops of these distributions have the constructor's parameters, in the constructor's order.
# Exponential and Gamma are left out because pymc.dims variables were saved with a scale for a rate.
_IN_ORDER = {"Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Dirichlet", "Geometric"}
_IN_ORDER |= {"DiscreteUniform", "Gumbel", "HalfCauchy", "HalfStudentT", "InverseGamma", "Laplace"}
_IN_ORDER |= {"Logistic", "LogNormal", "Normal", "Pareto", "Poisson", "StudentT", "Uniform"}
_IN_ORDER |= {"HalfNormal", "TruncatedNormal", "VonMises"}
_PUBLIC_NAMES = {"_lkjcholeskycov": "LKJCholeskyCov", "_lkjcorr": "LKJCorr"}


def is_earlier(line: str) -> bool:
    """Whether a line of `Estimate.priors` has the earlier wording."""
    return _EARLIER.fullmatch(line) is not None


def shown(line: str) -> str:
    """The line, but without numbers that a reader could take for other parameters than they are."""
    if (found := _EARLIER.fullmatch(line)) is None:
        return line
    name, family, inputs = found.groups()
    # A HalfNormal of pymc.dims was saved with its Op's location of 0 in front of its sigma.
    has_location = family == "HalfNormal" and inputs.startswith("0, ")
    if family in _IN_ORDER and not has_location and "<constant>" not in inputs:
        return line
    public = _PUBLIC_NAMES.get(family.lower(), family.lstrip("_"))
    return f"{name} ~ {public}, whose parameters were not saved reliably"
