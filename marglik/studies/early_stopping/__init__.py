"""Whether the peak of a bound says when to stop training."""

from marglik import compat, extras
from marglik.report.chains import chain_diagnostics
from marglik.studies import _upgrades
from marglik.studies.early_stopping import lines, network
from marglik.study import Report, Results, Settings, Study


def compute(settings: Settings) -> Results:
    """Two polynomials on a line's data, and then a network."""
    extras.require("sklearn", "This study")
    data = lines.compute(settings).merge(network.compute(settings))
    (groups,) = settings.cells(
        lines.posterior, [()], described_as="the posterior draws of the line"
    )
    return Results(data, {"line": compat.container(groups)})


def report(results: Results) -> Report:
    """Where each curve peaks, and how far that is from the evidence."""
    parts = network.report(results.data), lines.report(results.data)
    return Report(
        finding="\n\n".join(part.finding for part in parts),
        plots=[plot for part in reversed(parts) for plot in part.plots],
        tables=[table for part in reversed(parts) for table in part.tables],
        diagnostics=chain_diagnostics(results.posteriors, "line"),
    )


STUDY = Study(
    "early-stopping",
    "Does the peak of a lower bound on the evidence say when to stop training?",
    compute,
    report,
    split=True,
    upgrades={1: _upgrades.early_stopping_from_1},
)
