"""One question a file: its grid, its computation and its figures.

To add a study, write ``studies/NAME.py``, which defines ``STUDY``. The module's name is the
study's, with hyphens for underscores: ``prior_sensitivity.py`` is ``prior-sensitivity``::

    import numpy as np
    import xarray as xr

    from marglik.plots.style import new_figure
    from marglik.study import Plot, Report, Results, Settings, Study, Table


    def compute(settings: Settings) -> Results:
        n = np.arange(1, 100 if settings.quick else 1000)
        settings.progress("tossing coins")
        heads = settings.rng("tosses").integers(2, size=len(n)).cumsum()
        return Results(xr.Dataset({"share": ("n", heads / n)}, {"n": n}, attrs={"p": 0.5}))


    def report(results: Results) -> Report:
        share = results.data["share"]
        figure, ax = new_figure()
        ax.plot(share["n"], share)
        ax.set(xlabel="Tosses", ylabel="Share of heads")
        return Report(
            finding=f"The share of heads ends at {float(share[-1]):.3f}.",
            plots=[Plot("share", figure, "The share of heads so far.")],
            tables=[Table("last", share[-5:].to_dataframe(), "The last five tosses.")],
        )


    STUDY = Study("coins", "Does the share of heads settle?", compute, report)

    if __name__ == "__main__":
        STUDY.main()

``compute`` does all the slow and random work. ``report`` sees only the results as they are read
back from disk, so ``--redraw`` can run it alone. It runs inside the reports' Matplotlib style;
`marglik.plots.style` has each method's colour and marker, and draws curves with error bars.
Failed checks raise no warning in a study: keep ``reliable`` in the results and show it.

Every study runs under ``--jobs`` and ``--scheduler``; the one above as a single cell. To run in
parallel and to resume after an interruption, pass ``split=True`` and hand out the slow work::

    def toss(settings: Settings, n: int, replicate: int, p: float) -> float:
        return settings.rng("tosses", n, replicate).binomial(n, p) / n


    def compute(settings: Settings) -> Results:
        keys = [(n, replicate) for n in (10, 1000) for replicate in range(3)]
        shares = settings.cells(toss, keys, p=0.5)  # a list, in the order of the keys
        return Results(xr.Dataset({"share": (("n", "replicate"), np.reshape(shares, (2, 3)))}))


    STUDY = Study("coins", "Does the share of heads settle?", compute, report, split=True)

A cell may run in another process, in any order, or have been saved by an earlier run. So:

- It takes its randomness from ``settings.rng`` with its own key, and changes nothing outside it.
- Its key, the shared keywords and its result are plain data that pickle, such as numbers, arrays
  and Datasets. It builds its own models; let one cell do all that shares a compiled model.
- A line of progress is printed when it ends, so it needs no ``settings.progress``. To word that
  line yourself, pass a template for the key, as in ``described_as="{} tosses, replicate {}"``.

What ``compute`` does outside cells is done again by every run, so keep that cheap.

``report`` need know only the present shape of the results. When that shape changes in a built-in
study, raise `marglik.study.FORMAT_VERSION` and pass ``upgrades={old_version: convert}`` to its
``Study``. ``convert`` takes `Results` of that version and returns those of the next, with NaN for
what was not computed. The conversions run in order on loading; ``_upgrades.py`` has examples.

A study too long for one file is a package, with ``STUDY`` in its ``__init__.py`` and
``STUDY.main()`` in its ``__main__.py``. Modules whose names start with an underscore are not
studies. The same file works outside marglik too, run as a script.
"""

from __future__ import annotations

import pkgutil
from importlib import import_module
from typing import TYPE_CHECKING

from marglik.errors import EvidenceError, quoted

if TYPE_CHECKING:
    from marglik.study import Study

__all__ = ["load", "names"]


def names() -> list[str]:
    """The built-in studies."""
    modules = (module.name for module in pkgutil.iter_modules(__path__))
    return [name.replace("_", "-") for name in modules if not name.startswith("_")]


def load(name: str) -> Study:
    """The built-in study of this name."""
    if name.replace("_", "-") not in names():
        raise EvidenceError(f"Unknown study {name!r}; choose one of {quoted(names())}.")
    return import_module(f"{__name__}.{name.replace('-', '_')}").STUDY
