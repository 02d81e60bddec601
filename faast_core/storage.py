"""File systems by URL, and writes that are whole or absent."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import fsspec
import pyarrow.fs
from fsspec.implementations.arrow import ArrowFSWrapper

_PYARROW_SCHEMES = ("s3://", "gs://", "hdfs://")  # these need no further package with pyarrow


@lru_cache(maxsize=256)
def filesystem(url: str) -> tuple[Any, str]:
    """An fsspec file system for a path or URL, and the path within it."""
    if url.startswith(_PYARROW_SCHEMES):
        native, path = pyarrow.fs.FileSystem.from_uri(url)
        return ArrowFSWrapper(native), path
    if "://" not in url:
        return fsspec.filesystem("file"), str(Path(url).expanduser().absolute())
    return fsspec.url_to_fs(url)


def sibling_url(url: str, path: str) -> str:
    """The URL of another path in the same file system, with the same host, login and query."""
    if "://" not in url or "://" in path:
        return path
    address, mark, query = url.partition("?") if "=" in url.partition("?")[2] else (url, "", "")
    own = filesystem(url)[1].rstrip("/")
    return address.rstrip("/").removesuffix(own) + path + mark + query


@dataclass(frozen=True)
class Folder:
    """Named byte strings on disk. A name appears only once its content is whole."""

    path: Path

    def write(self, name: str, data: bytes) -> None:
        with replacing(self.path / name) as draft:
            draft.write_bytes(data)

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def remove(self, name: str = "") -> None:
        """Delete a name, all the names under it, or by default the whole folder."""
        _remove(self.path / name)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write a file or folder at, which becomes `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        yield draft
        draft.replace(path)
    finally:
        _remove(draft)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
