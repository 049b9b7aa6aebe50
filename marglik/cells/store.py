"""Finished cells on disk, one file each."""

from __future__ import annotations

import hashlib
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from marglik.cells.pickling import dumps
from marglik.errors import EvidenceError

# Version 1 had no checksum, so its files are never read.
FORMAT_VERSION = 2
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class Store:
    """A folder of results by key, each a checksum and a pickle. Several processes may share it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, key: str) -> tuple[Any] | None:
        """The result, alone in a tuple; None if it is missing or damaged."""
        try:
            content = self._path(key).read_bytes()
            checksum, pickled = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            return (pickle.loads(pickled),) if checksum == _checksum(key, pickled) else None
        except Exception:  # even a sound pickle may name a class that has since gone
            return None

    def write(self, key: str, result: object) -> None:
        """Save the result whole or not at all."""
        pickled = dumps(result)
        with self._writing(), TemporaryDirectory(dir=self.folder) as drafts:
            draft = Path(drafts, key)
            with draft.open("wb") as file:
                file.writelines([_checksum(key, pickled), pickled])
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path(key))

    def seed(self, fresh: int) -> int:
        """The folder's seed, which is `fresh` if it had none. Refuses an unwritable folder.

        A lost seed cannot be computed again, so it is a file's name, with no content to damage.
        """
        with self._writing(), TemporaryFile(dir=self.folder):
            stored = [
                int(path.stem) for path in self.folder.glob("*.seed") if path.stem.isdecimal()
            ]
            if not stored:
                (self.folder / f"{fresh}.seed").touch()
        return min(stored, default=fresh)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            yield
        except OSError as error:
            raise EvidenceError(
                f"Cannot save finished cells in {self.folder} ({error.strerror}); make room, or "
                "choose another folder."
            ) from error

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.v{FORMAT_VERSION}.pickle"


def _checksum(key: str, pickled: bytes) -> bytes:
    """It covers the key too, so that one cell's file cannot pass for another's."""
    return hashlib.sha256(key.encode() + pickled).digest()
