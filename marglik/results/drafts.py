"""Writing files whole or not at all, so that a failure spares the earlier ones."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, whose files move to the same places in `folder` once all are written.

    If anything fails before then, `folder` is left as it was.
    """
    with TemporaryDirectory(dir=folder) as name:
        yield (drafts := Path(name))
        # Files in subfolders move first, since a file above them may list them.
        files = sorted(filter(Path.is_file, drafts.rglob("*")), key=lambda x: -len(x.parts))
        places = [folder / draft.relative_to(drafts) for draft in files]
        for draft, place in zip(files, places, strict=True):
            with draft.open("rb+") as file:
                os.fsync(file.fileno())  # Some file systems report a full disk only now.
            place.parent.mkdir(parents=True, exist_ok=True)
        for draft, place in zip(files, places, strict=True):
            draft.replace(place)
