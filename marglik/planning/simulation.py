"""`simulate`: the Bayes factors that a design would give, on data drawn from known truths."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from html import escape
from itertools import product
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import softmax

from marglik import inputs
from marglik.cells.batch import Batch, Checkpoint, Fit
from marglik.cells.borrowing import borrowed
from marglik.comparison.scoring import naming
from marglik.compat import Array
from marglik.errors import EvidenceError, quoted
from marglik.estimation import Method
from marglik.frontend import Target
from marglik.frontend.bambi_models import as_pymc
from marglik.frontend.roles import Roles
from marglik.planning._scoring import FORMAT_VERSION, comparable, gathered, record
from marglik.planning.calibration import calibration_check, mean_probability_check
from marglik.planning.datasets import (
    draw_datasets,
    observe,
    refuse_unless_rows,
    with_replaceable_data,
)
from marglik.plots.planning import plot_simulation
from marglik.progress import progress_bar
from marglik.results import Check
from marglik.results.display import failure
from marglik.results.storage import refuse_newer
from marglik.seeds import Seed, keyed_rng
from marglik.sweeps.grid import MAX_CELLS
from marglik.sweeps.records import Record

# The default error of each evidence. It is far below their spread between data sets.
TARGET_SE = 0.05
UNDECIDED = "undecided"


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """Each model's evidence on each simulated data set.

    ``Simulation(xarray.load_dataset(path))`` opens one that `to_netcdf` saved.

    Attributes
    ----------
    data
        Over ``truth``, ``dataset`` and ``model``: ``log_evidence``, ``se``, ``reliable``, and the
        ``reason`` for a failed check or a refusal. A refused evidence is NaN.
    """

    data: xr.Dataset

    def __post_init__(self) -> None:
        if not isinstance(self.data, xr.Dataset) or "truths_are_models" not in self.data.attrs:
            raise EvidenceError("This is not the data of a simulation; pass what simulate saved.")
        refuse_newer("The simulation", self.data.attrs["format_version"], FORMAT_VERSION)

    def rates(self, threshold: float = 10) -> pd.DataFrame:
        """For each truth, the share of data sets in which each model wins, and ``undecided``.

        A model wins if its Bayes factor against every other is at least `threshold`. A data set
        with a refused evidence is undecided, and a flagged evidence counts as it is.
        """
        if (factor := float(inputs.positive("threshold", threshold))) < 1:
            raise EvidenceError(f"threshold is a Bayes factor of at least 1, but is {factor:g}.")
        values = self._values
        with np.errstate(invalid="ignore"):
            margin = np.diff(np.sort(values)[..., -2:])  # It is NaN if an evidence was refused.
        wins = (margin >= math.log(factor)) & (margin > 0) & (values == values.max(-1)[..., None])
        table = pd.DataFrame(
            wins.mean(axis=1), self.data.indexes["truth"], self.data.indexes["model"]
        )
        return table.assign(**{UNDECIDED: 1 - wins.any(axis=-1).mean(axis=1)})

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        """Whether the models' probabilities are calibrated. There are none for other truths."""
        if not self.data.attrs["truths_are_models"]:
            return ()
        # A data set that some model could not score says nothing about the models.
        with np.errstate(invalid="ignore"):
            probabilities = np.nan_to_num(softmax(self._values, axis=-1), nan=1 / len(self._values))
        return mean_probability_check(probabilities), calibration_check(probabilities)

    def plot(self, axes: Any = None, *, threshold: float = 10) -> Any:
        """Draw the Bayes factors under each truth and, if there are `checks`, their calibration.

        `axes` are one or two Matplotlib axes to match. The axes that were drawn on are returned.
        """
        return plot_simulation(self.data, axes, float(inputs.positive("threshold", threshold)))

    def to_netcdf(self, path: str | PathLike[str]) -> None:
        """Save `data`, which holds everything."""
        self.data.to_netcdf(path, engine="h5netcdf")

    @property
    def _values(self) -> Array:
        return self.data["log_evidence"].transpose("truth", "dataset", "model").to_numpy()

    def __repr__(self) -> str:
        headline, *rest = self._lines()
        return "\n".join([headline, self.rates().to_string(float_format="{:.3f}".format), *rest])

    def _repr_html_(self) -> str:
        headline, *rest = (f"<p>{escape(line)}</p>" for line in self._lines())
        return "".join([headline, self.rates().to_html(float_format="{:.3f}".format), *rest])

    def _lines(self) -> Iterator[str]:
        n, reliable = self.data.sizes["dataset"], self.data["reliable"]
        yield f"The fraction of {n:,} data sets in which each model wins by a Bayes factor of 10:"
        yield f"Each fraction has a standard error of at most {0.5 / math.sqrt(n):.3f}."
        if n_flagged := int((~reliable).sum()):
            yield f"{n_flagged:,} of {reliable.size:,} evidences were refused or failed a check."
        if failed := [failure(check) for check in self.checks if not check.passed]:
            yield f"NOT CALIBRATED. {' '.join(failed)}"
        elif self.checks:
            yield "The models' probabilities passed both checks of calibration."


def simulate(
    models: Mapping[Any, pm.Model],
    n_datasets: int = 200,
    *,
    truths: Mapping[Any, pm.Model] | None = None,
    values: Mapping[str, Any] | None = None,
    method: Method = "auto",
    random_seed: Seed = None,
    progressbar: bool = True,
    executor: Executor | None = None,
    checkpoint: Checkpoint = None,
    **options: Any,
) -> Simulation:
    """Draw data sets from each truth, and score every one under every model.

    The result says how often a design gives compelling evidence, and how often that misleads. Where
    the truths are the models, it also tests whether the Bayes factors are calibrated, which needs
    no known answer. Each model is compiled once.

    The data sets have the shape of the observed data, and the same predictors. So a predictor must
    not be computed from the response, as a lagged value is.

    Parameters
    ----------
    models
        Two or more PyMC or Bambi models of the same data, by name.
    n_datasets
        How many data sets to draw from each truth.
    truths
        The models to draw from, by name; by default the `models`. Their parameters are drawn from
        their priors, so fix an effect of interest with ``pm.do``.
    values
        The values of the truths' parameters that have improper priors, by name. A model from
        `models.formula` has its own, which are the mean and the sd of its response.
    executor, checkpoint
        As in `sweep`.
    method, random_seed, progressbar, **options
        As in `estimate`, except that ``target_se`` is 0.05 by default.

    References
    ----------
    Schönbrodt and Wagenmakers (2018), Bayes factor design analysis. Schad, Nicenboim, Bürkner,
    Betancourt and Vasishth (2023), Workflow techniques for the robust use of Bayes factors.

    Examples
    --------
    >>> import marglik, numpy as np, pymc as pm
    >>> with pm.Model() as effect:
    ...     y = pm.Normal("y", pm.Normal("mu"), 1, observed=np.zeros(50))
    >>> models = {"effect": effect, "null": pm.do(effect, {"mu": 0.0})}
    >>> large = {"mu = 2": pm.do(effect, {"mu": 2.0})}
    >>> marglik.simulate(models, 10, truths=large, random_seed=0).rates().values.tolist()
    [[1.0, 0.0, 0.0]]
    """
    n_datasets = inputs.whole("n_datasets", n_datasets, 1)
    targets = comparable(models, method, options)
    if len(targets) < 2 or UNDECIDED in targets:
        raise EvidenceError(f"Pass at least two models, none of which is called {UNDECIDED!r}.")
    sources = targets if truths is None else _truths(truths, targets)
    if (total := len(targets) * len(sources) * n_datasets) > MAX_CELLS:
        raise EvidenceError(f"That would take {total:,} evidences; keep it to {MAX_CELLS:,}.")
    fixed = _checked_values(values, sources)
    for name, target in targets.items():
        with naming(name):
            refuse_unless_rows(target)
    pairs = {(a, b): _paired(a, sources[a], b, targets[b]) for a in sources for b in targets}
    batch, options = Batch.of(executor, checkpoint), {"target_se": TARGET_SE, **options}
    root, drawn = batch.root(random_seed), {}
    for truth, source in sources.items():
        with naming(truth):
            drawn[truth] = draw_datasets(source, fixed, n_datasets, keyed_rng(root, truth))

    def fits() -> Iterator[Fit]:
        for name, target in targets.items():
            model = with_replaceable_data(target.model)
            for truth, i in product(sources, range(n_datasets)):
                dataset = {own: drawn[truth][x][i] for own, x in pairs[truth, name].items()}
                seeded = {**options, "random_seed": keyed_rng(root, truth, i, name)}
                yield Fit(_score, model, (name, target.roles, dataset, method, seeded), {})

    with progress_bar(progressbar) as report:
        records = batch.run(fits(), total, report)
    axes: dict[str, list[Any]] = {
        "model": list(targets),
        "truth": list(sources),
        "dataset": list(range(n_datasets)),
    }
    are_models = [(n, x.model) for n, x in sources.items()] == [
        (n, x.model) for n, x in targets.items()
    ]
    return Simulation(gathered(records, axes, root).assign_attrs(truths_are_models=int(are_models)))


def _score(
    model: pm.Model,
    name: str,
    roles: Roles,
    dataset: Mapping[str, Array],
    method: Method,
    options: Mapping[str, Any],
) -> Record:
    def target() -> Target:
        observe(model, dataset)
        return Target(model, *roles)

    with borrowed(model):
        return record(name, target, method, options)


def _truths(truths: object, targets: Mapping[str, Target]) -> dict[str, Target]:
    """The truths, in which a Potential has the role that it has in the models."""
    if not isinstance(truths, Mapping) or not truths:
        raise EvidenceError("Pass the truths by name, as in {'small effect': pm.do(model, ...)}.")
    in_prior = {name for target in targets.values() for name in target.roles.prior}
    named = {str(name): as_pymc(model) for name, model in truths.items()}
    if len(named) < len(truths) or not all(isinstance(x, pm.Model) for x in named.values()):
        raise EvidenceError("Each truth must be a PyMC or Bambi model, under a name of its own.")
    return {name: Target(x, in_prior & set(x.named_vars)) for name, x in named.items()}


def _checked_values(values: object, sources: Mapping[str, Target]) -> dict[str, Array]:
    if not isinstance(values := {} if values is None else values, Mapping):
        raise EvidenceError("values must map names to numbers, as in {'mean': 0.0}.")
    improper = {name for source in sources.values() for name in source.structure.improper}
    if proper := [name for name in values if name not in improper]:
        raise EvidenceError(
            f"values is for improper priors, and no truth has one for {quoted(proper)}; the truths "
            f"have {quoted(sorted(improper)) or 'none'}. Fix any other parameter with pm.do."
        )
    return {name: inputs.finite(f"values[{name!r}]", value) for name, value in values.items()}


def _paired(truth: str, source: Target, name: str, target: Target) -> dict[str, str]:
    """For each observed variable of a model, the truth's variable that stands for it."""
    drawn, wanted = ({x: y.shape for x, y in each.observed.items()} for each in (source, target))
    if len(drawn) == 1 and list(drawn.values()) == list(wanted.values()):
        return dict(zip(wanted, drawn, strict=True))
    if drawn != wanted:
        raise EvidenceError(
            f"The truth {truth!r} observes the shapes {drawn}, and the model {name!r} observes "
            f"{wanted}; give both the same observed variables, of the same shapes."
        )
    return {variable: variable for variable in wanted}
