"""Restoring the files of a run whose directory is moved or deleted while it trains."""

import shutil
from pathlib import Path
from typing import BinaryIO

from refinedet_gluon.runtime.files import write_atomically


class RunBackup:
    """Keeps files open, since an open file stays readable when its path is gone."""

    def __init__(self, *paths: Path) -> None:
        self._paths, self._files = paths, dict[Path, BinaryIO]()

    def reopen_files(self) -> None:
        """Call it after any of the files has been replaced."""
        for path in filter(Path.exists, self._paths):
            if path in self._files:
                self._files[path].close()
            self._files[path] = path.open("rb")

    def restore_files(self) -> None:
        for path, file in self._files.items():
            if not path.exists():
                file.seek(0)
                with write_atomically(path) as temporary_path, open(temporary_path, "wb") as copy:
                    shutil.copyfileobj(file, copy)

    def close(self) -> None:
        for file in self._files.values():
            file.close()
