"""A loaded model as `pickle` stores it."""

import os
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path

from tfport import _native
from tfport._error import Error


@dataclass(frozen=True)
class Stored:
    """Where a model is, and how it was loaded. A live model has no lasting files, so it brings their content."""

    path: str
    options: dict[str, object]
    fingerprint: str
    contents: dict[str, bytes] | None

    def load(self, owner: object) -> tuple[_native.Model, str]:
        """The model and its path. Any files that this writes last as long as `owner`."""
        path = self.path
        if self.contents is not None:
            folder = tempfile.TemporaryDirectory(prefix="tfport-")
            weakref.finalize(owner, folder.cleanup)
            path = folder.name
            for name, content in self.contents.items():
                Path(path, name).parent.mkdir(parents=True, exist_ok=True)
                Path(path, name).write_bytes(content)
        model = _native.Model(path, self.options)
        if model.fingerprint() != self.fingerprint:
            raise Error(f"{path} is not the model that was pickled: it has been changed or replaced", "file")
        return model, path


def contents_of(folder: str) -> dict[str, bytes]:
    return {os.path.relpath(file, folder): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}
