"""Folders on a disk or in object storage."""

import contextlib
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import fsspec
import pyarrow.fs
from fsspec.implementations.arrow import ArrowFSWrapper

_PYARROW_SCHEMES = ("s3://", "gs://", "hdfs://")  # these need no further package with pyarrow


@cache
def filesystem(url: str) -> tuple[Any, str]:
    """An fsspec file system for a path or URL, and the path within it."""
    if url.startswith(_PYARROW_SCHEMES):
        native, path = pyarrow.fs.FileSystem.from_uri(url)
        return ArrowFSWrapper(native), path
    if "://" not in url:
        return fsspec.filesystem("file"), str(Path(url).expanduser().absolute())
    return fsspec.url_to_fs(url)


@dataclass(frozen=True)
class Folder:
    """Named byte strings. A name appears only once its content is whole."""

    url: str

    def write(self, name: str, data: bytes) -> None:
        fs, path = self._locate(name)
        if "file" not in fs.protocol:  # an object appears when its upload ends
            fs.pipe_file(path, data)
            return
        target = Path(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid.uuid4().hex}")
        try:
            draft.write_bytes(data)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)

    def read(self, name: str) -> bytes:
        fs, path = self._locate(name)
        return fs.cat_file(path)

    def has(self, name: str) -> bool:
        fs, path = self._locate(name)
        return fs.exists(path)

    def remove(self, name: str = "") -> None:
        """Delete a name, all the names under it, or by default the whole folder."""
        fs, path = self._locate(name)
        with contextlib.suppress(FileNotFoundError):
            fs.rm(path, recursive=True)

    def _locate(self, name: str) -> tuple[Any, str]:
        fs, root = filesystem(self.url)
        return fs, f"{root}/{name}".rstrip("/")
