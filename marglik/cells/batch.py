"""The several fits behind one answer, with a user's ``executor`` and ``checkpoint``."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from os import PathLike
from typing import Any, NamedTuple, TypeAlias

import pymc as pm

from marglik.cells import Cell, Failure, run_cells
from marglik.cells.executors import refuse_unusable
from marglik.cells.snapshots import Snapshot, Subject
from marglik.cells.store import Store
from marglik.errors import EvidenceError
from marglik.provenance import digest
from marglik.results.paths import path_of
from marglik.seeds import Seed, root_seed

Checkpoint: TypeAlias = str | PathLike[str] | None


class Fit(NamedTuple):
    """The call ``function(model, *arguments, **limits)``. A saved result serves any `limits`."""

    function: Callable[..., Any]
    model: pm.Model
    arguments: tuple[Any, ...]
    limits: dict[str, Any]


@dataclass(frozen=True)
class Batch:
    """Where fits run, and where they are saved as they finish."""

    executor: Executor | None = None
    store: Store | None = None

    @classmethod
    def of(cls, executor: Executor | None, checkpoint: Checkpoint) -> Batch:
        """From a user's arguments."""
        refuse_unusable(executor)
        folder = None if checkpoint is None else path_of("checkpoint", checkpoint, "cells")
        return cls(executor, Store(folder) if folder else None)

    def root(self, random_seed: Seed) -> int:
        """The seed of the work. Work that was given none resumes with the one that it drew."""
        root = root_seed(random_seed)
        if self.store:
            drawn = self.store.seed(root_seed(None))  # which also refuses a bad folder at once
            return drawn if random_seed is None else root
        return root

    def run(
        self, fits: Iterable[Fit], total: int, report: Callable[[str, float], None]
    ) -> list[Any]:
        """Each fit's result. With an executor or a store, a failure waits for the others."""
        counts = itertools.count(1)

        def finished(*_: object) -> None:
            report(f"{(done := next(counts))} of {total} fits", done / total)

        if not (self.executor or self.store):
            results = []
            for fit in fits:
                results.append(_Call(fit)())
                finished()
            return results
        results = run_cells(self._cells(fits), self.executor, self.store, finished)
        if failure := next((each for each in results if isinstance(each, Failure)), None):
            raise EvidenceError(failure.reason)
        return results

    def _cells(self, fits: Iterable[Fit]) -> Iterable[Cell]:
        for model, same in itertools.groupby(fits, lambda fit: fit.model):
            subject = Subject(model)
            for fit in same:
                key = digest(subject.key(), fit.function, fit.arguments) if self.store else None
                sent = fit._replace(model=subject.snapshot()) if self.executor else fit
                yield Cell(_Call(sent), key)


@dataclass(frozen=True)
class _Call:
    fit: Fit

    def __call__(self) -> Any:
        function, model, arguments, limits = self.fit
        return function(
            model.model() if isinstance(model, Snapshot) else model, *arguments, **limits
        )
