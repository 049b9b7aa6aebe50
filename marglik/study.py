"""The shape of every study: compute, save, then draw from what was saved.

`marglik.studies` tells how to write one.
"""

from __future__ import annotations

import itertools
import shutil
import sys
import time
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd
import xarray as xr

from marglik import compat, datasets
from marglik.cells import Cell, Failure, executors, run_cells
from marglik.cells.batch import Batch
from marglik.cells.labels import label_of
from marglik.cells.store import Store
from marglik.command import READING, RESEARCH, add_study_options, exit_status, say
from marglik.compat import InferenceData
from marglik.errors import EvidenceError, UnreliableWarning
from marglik.plots.style import paper
from marglik.provenance import digest, versions
from marglik.report import Plot, Report, Table, tables
from marglik.report.pages import require_writable, write_report, writing_to
from marglik.report.reproduction import to_reproduce
from marglik.research import Family, Research
from marglik.results import netcdf
from marglik.results.drafts import drafting
from marglik.results.paths import path_of
from marglik.results.storage import refuse_newer
from marglik.seeds import keyed_rng, root_seed

__all__ = ["Plot", "Report", "Results", "Settings", "Study", "Table"]

# In version 1 the network studies have one run each, and no true evidence. Up to version 2 the
# collapsed route is called "nested". `Study.upgrades` converts what changed in a single study.
FORMAT_VERSION = 3


@dataclass(frozen=True)
class Settings:
    """How to run a study. `file_name` names the file that `research` read, without its folder."""

    quick: bool = False
    seed: int = 0
    data: str | PathLike[str] | None = None
    _executor: Executor | None = field(default=None, repr=False, compare=False)
    _store: Store | None = field(default=None, repr=False, compare=False)
    research: Research | None = field(default=None, kw_only=True)
    file_name: str | None = field(default=None, kw_only=True)

    def cells(
        self,
        function: Callable[..., Any],
        keys: Iterable[Any],
        *,
        described_as: str | None = None,
        **shared: Any,
    ) -> list[Any]:
        """``function(settings, *key, **shared)`` for each key, as cells; the results, in order.

        A key is a tuple, or one value. Cells run on the study's executor and are saved as they
        finish. If some fail, the rest still run, and then the study is refused with the reason.
        The progress line of a cell is `described_as`, with the key's values in its braces.
        """
        keys = [key if isinstance(key, tuple) else (key,) for key in keys]
        labels = [label_of(function, key, described_as) for key in keys]
        call = partial(function, replace(self, _executor=None, _store=None), **shared)
        common = self._key(function, shared) if self._store else None
        cells = [Cell(partial(call, *key), common and self._key(common, key)) for key in keys]
        counts = itertools.count(1)

        def finished(number: int, resumed: bool) -> None:
            saved = " (saved earlier)" if resumed else ""
            self.progress(f"{next(counts)} of {len(keys)} done: {labels[number]}{saved}")

        outcomes = run_cells(cells, self._executor, self._store, finished)
        failed = [
            pair for pair in zip(labels, outcomes, strict=True) if isinstance(pair[1], Failure)
        ]
        if failed:
            _refuse(failed, len(keys), self._store)
        return outcomes

    @property
    def batch(self) -> Batch:
        """The study's executor and folder of cells, for work that hands out fits of its own."""
        return Batch(self._executor, self._store)

    def images(self) -> datasets.Images:
        """The IDX files in `data` if it is given; else MNIST, or small digits in a quick run."""
        if self.data is not None:
            return datasets.from_idx(self.data)
        return datasets.digits() if self.quick else datasets.mnist()

    def rng(self, *key: object) -> np.random.Generator:
        """A generator for the cell named by `key`, whatever was drawn before it."""
        return keyed_rng(self.seed, *key)

    def progress(self, message: str) -> None:
        """Say on stderr which step is starting."""
        say(f"  {message}")

    def _key(self, *work: object) -> str | None:
        """The digest of work under these settings, or None if the work cannot be resumed."""
        images = self._images_key
        try:
            return digest(self.quick, self.seed, images, self.research, *work)
        except EvidenceError as error:
            self.progress(str(error))
            return None

    @cached_property
    def _images_key(self) -> str | None:
        return None if self.data is None else digest(self.images())


@dataclass(frozen=True)
class Results:
    """All that a study computed.

    Attributes
    ----------
    data
        Saved as ``results.nc``. The report lists its attributes as the study's settings; they
        may be numbers, strings and lists of numbers.
    posteriors
        ArviZ containers by name, each saved as ``posteriors/NAME.nc``.
    retired
        What an older format held and today's report no longer draws. Only a conversion in
        `Study.upgrades` sets these tables, and they are shown after the report's diagnostics.
    """

    data: xr.Dataset
    posteriors: Mapping[str, InferenceData] = field(default_factory=dict)
    retired: Sequence[Table] = ()


class OnOwnData(NamedTuple):
    """What a study does in place of its usual work, if the user brings data, a family or methods.

    `compute` finds them in ``settings.research``, and hands out its work by `Settings.cells`.
    """

    compute: Callable[[Settings], Results]
    report: Callable[[Results], Report]


@dataclass(frozen=True)
class Study:
    """A question, the computation that answers it, and the report drawn from its results.

    With `split`, `compute` runs in this process and hands out its work by `Settings.cells`.
    Without, all of it is one cell.

    `upgrades` maps a format version to a function that converts `Results` of that version to the
    next. Older results pass through these in order when they are loaded, so `report` sees only
    the present format. A version in which the study's results did not change needs no entry.
    The saved files are never rewritten.
    """

    name: str
    question: str
    compute: Callable[[Settings], Results]
    report: Callable[[Results], Report]
    uses_images: bool = False
    split: bool = False
    upgrades: Mapping[int, Callable[[Results], Results]] = field(default_factory=dict, hash=False)
    on_own_data: OnOwnData | None = None

    def run(
        self,
        out: str | PathLike[str] = "results",
        *,
        quick: bool = False,
        seed: int = 0,
        redraw: bool = False,
        data: str | PathLike[str] | pd.DataFrame | None = None,
        executor: Executor | None = None,
        x: str | Iterable[str] | None = None,
        y: str | None = None,
        family: Family | str | None = None,
        methods: Iterable[Any] | None = None,
        reading: Mapping[str, Any] | None = None,
    ) -> Report:
        """Write ``out/name/`` and print the tables. With `redraw`, use the results saved there.

        Cells run on `executor`. Those that an interrupted run left in the folder are reused.

        `data` is a folder of images; or, with the columns `x` and `y`, a DataFrame or a file.
        `reading` says how that file is written, as in ``{"sep": ";"}``. `family` is a function that
        builds the model, and `methods` is as in `sweep`.
        """
        executors.refuse_unusable(executor)
        research, file_name = None, None
        is_table = data is not None and not (self.uses_images and _is_folder(data))
        if is_table or any(given is not None for given in (x, y, family, methods)):
            self._refuse_research(redraw)
            research = Research.of(data, x, y, family, methods, reading or {})
            file_name, data = _file_name(data), None
        folder = path_of("out", out, "results") / self.name
        if not redraw:
            require_writable(folder)
            say(f"{self.name}: {self.question}")
            store = Store(folder / "cells")
            # Absolute, since a worker may be in another folder.
            data = None if data is None else path_of("data", data, "mnist").absolute()
            settings = Settings(
                quick,
                root_seed(seed),
                data,
                executor,
                store,
                research=research,
                file_name=file_name,
            )
            _save(self._computed(settings), folder)
            shutil.rmtree(store.folder, ignore_errors=True)
        results = self._upgraded(_load(folder))
        with paper():
            own = self.on_own_data if results.data.attrs.get("on_own_data") else None
            report = (own or self).report(results)
            report = replace(report, diagnostics=[*report.diagnostics, *results.retired])
            page = write_report(folder, self.question, report, to_reproduce(results.data))
        for table in report.tables:
            print(f"{table.caption}\n\n{tables.as_text(table.frame, table.headings)}\n")
        print(report.finding, *(f"Note: {note}" for note in report.notes), sep="\n", flush=True)
        say(f"\nThe report is {page.resolve()}")
        return report

    def is_saved(self, out: str | PathLike[str], **settings: Any) -> bool:
        """Whether ``out/name/`` holds the results of this code under these `Settings`."""
        try:
            found = _load(path_of("out", out, "results") / self.name).data.attrs.get("key")
        except EvidenceError:
            return False
        return bool(found) and found == Settings(**settings)._key(self.compute)

    def run_command(self, options: Namespace) -> Report:
        """Run with parsed options, on the executor that they name."""
        settings = vars(options)
        where = () if options.redraw else (options.jobs, options.scheduler)
        with executors.opened(*where) as executor:
            own = {name: settings[name] for name in ("quick", "seed", "redraw", "data", *RESEARCH)}
            reading = {name: settings[name] for name in READING}
            return self.run(options.out, executor=executor, reading=reading, **own)

    def main(self) -> NoReturn:
        """Run with the command line's options, and exit."""
        parser = ArgumentParser(description=self.question)
        add_study_options(parser)
        options = parser.parse_args()
        sys.exit(exit_status(lambda: self.run_command(options)))

    def _refuse_research(self, redraw: bool) -> None:
        if self.on_own_data is None:
            reads = "only a folder of images" if self.uses_images else "no images and no file"
            raise EvidenceError(
                f"The study {self.name!r} reads {reads}. For your own data, family or methods, use "
                "complexity, regularization or misspecification."
            )
        if redraw:
            raise EvidenceError(
                "--redraw computes nothing; leave out the data, family and methods."
            )

    def _computed(self, settings: Settings) -> Results:
        start, key = time.monotonic(), settings._key(self.compute)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UnreliableWarning)  # a study reports its flags
            if settings.research and self.on_own_data:
                results = self.on_own_data.compute(settings)
                results = replace(results, data=results.data.assign_attrs(on_own_data=1))
            elif self.split or settings._executor is None:
                results = self.compute(settings)
            else:
                (results,) = settings.cells(self.compute, [()], described_as="the whole study")
        data = results.data.assign_attrs(
            format_version=FORMAT_VERSION,
            study=self.name,
            seed=str(settings.seed),  # a seed may be too large for netCDF's integers
            quick=int(settings.quick),
            seconds=time.monotonic() - start,
            versions=versions(),
            key=key or "",
            posteriors="\n".join(results.posteriors),
        )
        return Results(data, results.posteriors)

    def _upgraded(self, results: Results) -> Results:
        """Convert loaded results to the present format, one version at a time."""
        for version in range(int(results.data.attrs["format_version"]), FORMAT_VERSION):
            if version == 2:
                results = replace(results, data=_with_collapsed_route(results.data))
            if version in self.upgrades:
                results = self.upgrades[version](results)
            results = replace(results, data=results.data.assign_attrs(format_version=version + 1))
        return results


def _is_folder(data: object) -> bool:
    """Whether `data` is meant as a folder, as it is unless it is a table or an existing file."""
    return not isinstance(data, pd.DataFrame) and not path_of("data", data, "mnist").is_file()


def _file_name(data: object) -> str | None:
    """Return a file's name without its folder, which a shared report should not reveal."""
    if data is None or isinstance(data, pd.DataFrame):
        return None
    # A name may hold bytes that are not UTF-8, which netCDF could not save.
    return path_of("data", data, "cars.csv").name.encode(errors="replace").decode()


def _refuse(failed: list[tuple[str, Failure]], total: int, store: Store | None) -> NoReturn:
    way_out = "run again"
    if store:
        log = store.folder / "failures.txt"
        with writing_to(store.folder), drafting(store.folder) as drafts:
            entries = (f"{label}: {each.reason}\n{each.traceback}" for label, each in failed)
            (drafts / log.name).write_text("\n".join(entries), encoding="utf-8")
        way_out = f"see {log}, and run again to compute only what is missing"
    label, first = failed[0]
    raise EvidenceError(
        f"{len(failed)} of {total} cells failed. The first was {label} "
        f"({first.reason.rstrip('.')}); {way_out}."
    )


def _save(results: Results, folder: Path) -> None:
    """Write every file before moving any into place, so that a failure spares an earlier run."""
    with writing_to(folder), drafting(folder) as drafts:
        (drafts / "posteriors").mkdir()
        for name, idata in results.posteriors.items():
            netcdf.write(drafts / "posteriors" / f"{name}.nc", compat.groups(idata))
        netcdf.write(drafts / "results.nc", {netcdf.ROOT: results.data})


def _load(folder: Path) -> Results:
    path = folder / "results.nc"
    try:
        data = netcdf.read(path)[netcdf.ROOT]
        found = data.attrs["format_version"]
        posteriors = {
            name: netcdf.draws(netcdf.read(folder / "posteriors" / f"{name}.nc"))
            for name in data.attrs.get("posteriors", "").splitlines()
        }
    except netcdf.UNREADABLE as error:
        raise EvidenceError(
            f"{folder} holds no complete results to draw from; run the study without --redraw."
        ) from error
    refuse_newer(path, found, FORMAT_VERSION)
    return Results(data, posteriors)


def _with_collapsed_route(data: xr.Dataset) -> xr.Dataset:
    """Give the route that was called "nested" its present name, in any study's labels.

    The bare word is renamed only in a variable of routes, since elsewhere it may name a user's
    model. ``laplace (nested)`` is not that route, and keeps its name.
    """
    for name, variable in data.variables.items():
        if variable.dtype.kind not in "UO":
            continue
        renamed = {"auto (nested)": "auto (collapsed)"}
        if str(name).split("_")[-1] == "route":
            renamed["nested"] = "collapsed"
        labels = variable.to_numpy().astype(object)  # A fixed width would cut the longer name.
        old = {i: x for i, x in np.ndenumerate(labels) if isinstance(x, str) and x in renamed}
        for index, label in old.items():
            labels[index] = renamed[label]
        if old:
            data = data.assign({name: (variable.dims, labels, variable.attrs)})
    return data
