"""Finished cells on disk, one file each."""

from __future__ import annotations

import os
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle

from marglik.errors import EvidenceError

FORMAT_VERSION = 1


class Store:
    """A folder of pickled results by key. Several processes may share it."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder)

    def read(self, key: str) -> tuple[Any] | None:
        """The result, alone in a tuple; None if it is missing or damaged."""
        try:
            return (cloudpickle.loads(self._path(key).read_bytes()),)
        except Exception:  # a damaged pickle can raise anything, and is computed again
            return None

    def write(self, key: str, result: object) -> None:
        """Save the result whole or not at all."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=self.folder) as drafts:
                draft = Path(drafts, key)
                with draft.open("wb") as file:
                    cloudpickle.dump(result, file)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(self._path(key))
        except OSError as error:
            raise EvidenceError(
                f"Cannot save finished cells in {self.folder} ({error.strerror}); make room, or "
                "choose another folder."
            ) from error

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.v{FORMAT_VERSION}.pickle"
