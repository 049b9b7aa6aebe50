"""The shape of every study: compute, save, then draw from what was saved.

`marglik.studies` tells how to write one.
"""

from __future__ import annotations

import sys
import time
import warnings
from argparse import ArgumentParser
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

import numpy as np
import xarray as xr

from marglik import compat, datasets
from marglik.command import add_study_options, exit_status, say
from marglik.compat import InferenceData
from marglik.errors import EvidenceError, UnreliableWarning
from marglik.plots.style import paper
from marglik.report import Plot, Report, Table, tables
from marglik.report.pages import require_writable, versions, write_report, writing_to
from marglik.seeds import keyed_rng

__all__ = ["Plot", "Report", "Results", "Settings", "Study", "Table"]

FORMAT_VERSION = 1
_BOOKKEEPING = ("format_version", "study", "seed", "quick", "seconds", "versions", "posteriors")


@dataclass(frozen=True)
class Settings:
    """How to run a study."""

    quick: bool = False
    seed: int = 0
    data: str | PathLike[str] | None = None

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
    """

    data: xr.Dataset
    posteriors: Mapping[str, InferenceData] = field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    """A question, the computation that answers it, and the report drawn from its results."""

    name: str
    question: str
    compute: Callable[[Settings], Results]
    report: Callable[[Results], Report]
    uses_images: bool = False

    def run(
        self,
        out: str | PathLike[str] = "results",
        *,
        quick: bool = False,
        seed: int = 0,
        redraw: bool = False,
        data: str | PathLike[str] | None = None,
    ) -> Report:
        """Write ``out/name/`` and print the tables. With `redraw`, use the results saved there."""
        if data is not None and not self.uses_images:
            raise EvidenceError(f"The study {self.name!r} reads no images; leave --data out.")
        folder = Path(out, self.name)
        if not redraw:
            require_writable(folder)
            say(f"{self.name}: {self.question}")
            _save(self._computed(Settings(quick, seed, data)), folder)
        results = _load(folder)
        with paper():
            report = self.report(results)
            page = write_report(folder, self.question, report, _provenance(results.data))
        for table in report.tables:
            print(f"{table.caption}\n\n{tables.as_text(table.frame)}\n")
        print(report.finding, flush=True)
        say(f"\nThe report is {page.resolve()}")
        return report

    def main(self) -> NoReturn:
        """Run with the command line's options, and exit."""
        parser = ArgumentParser(description=self.question)
        add_study_options(parser)
        options = vars(parser.parse_args())
        sys.exit(exit_status(lambda: self.run(**options)))

    def _computed(self, settings: Settings) -> Results:
        start = time.monotonic()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UnreliableWarning)  # a study reports its flags
            results = self.compute(settings)
        data = results.data.assign_attrs(
            format_version=FORMAT_VERSION,
            study=self.name,
            seed=str(settings.seed),  # a seed may be too large for netCDF's integers
            quick=int(settings.quick),
            seconds=time.monotonic() - start,
            versions=versions(),
            posteriors="\n".join(results.posteriors),
        )
        return Results(data, results.posteriors)


def _save(results: Results, folder: Path) -> None:
    """Write every file before moving any into place, so that a failure spares an earlier run."""
    files: dict[Path, xr.Dataset | xr.DataTree] = {
        Path("posteriors", f"{name}.nc"): xr.DataTree.from_dict(compat.groups(idata))
        for name, idata in results.posteriors.items()
    }
    files[Path("results.nc")] = results.data
    with writing_to(folder), TemporaryDirectory(dir=folder) as drafts:
        for number, content in enumerate(files.values()):
            content.to_netcdf(Path(drafts, str(number)), engine="h5netcdf")
        for number, path in enumerate(files):
            (folder / path).parent.mkdir(exist_ok=True)
            Path(drafts, str(number)).replace(folder / path)


def _load(folder: Path) -> Results:
    path = folder / "results.nc"
    try:
        data = xr.load_dataset(path, engine="h5netcdf")
        found = data.attrs["format_version"]
        trees = {
            name: xr.load_datatree(folder / "posteriors" / f"{name}.nc", engine="h5netcdf")
            for name in data.attrs.get("posteriors", "").splitlines()
        }
    except (OSError, ValueError, KeyError) as error:
        raise EvidenceError(
            f"{folder} holds no complete results to draw from; run the study without --redraw."
        ) from error
    if found > FORMAT_VERSION:
        raise EvidenceError(
            f"{path} has format version {found}, and this marglik reads up to {FORMAT_VERSION}; "
            "upgrade marglik."
        )
    return Results(data, {name: compat.container(compat.groups(t)) for name, t in trees.items()})


def _provenance(data: xr.Dataset) -> dict[str, object]:
    attrs = data.attrs
    settings = (
        f"{k} = {np.asarray(v).tolist()}" for k, v in attrs.items() if k not in _BOOKKEEPING
    )
    return {
        "Study": f"{attrs['study']}, {'quick' if attrs['quick'] else 'full'} run, "
        f"computed in {attrs['seconds']:.0f} s",
        "Seed": attrs["seed"],
        "Settings": "; ".join(settings) or "none",
        "Versions": attrs["versions"],
    }
