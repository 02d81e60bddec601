"""From a data argument to files, by split. No file is read here."""

import codecs
import glob
import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from faast_core.errors import FaastError, first_line
from faast_core.progress import log
from faast_core.storage import filesystem
from pipelines.columns import Column
from pipelines.home import redacted
from pipelines.records import READERS, File, format_of

_SPLITS = {"train": "train", "test": "test", "validation": "validation"} | dict.fromkeys(
    ("valid", "val", "dev"), "validation"
)
_SPLIT_NAME = re.compile(rf"(?:^|\.)({'|'.join(_SPLITS)})(?:[-_]?\d[^.]*)?(?:\.|$)", re.IGNORECASE)
_NOT_DATA = re.compile(r"(readme|licen[cs]e|dataset_infos?|dataset_dict)(\.|$)", re.IGNORECASE)
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?")
_STAMPS = ("mtime", "ino", "ETag", "etag", "LastModified", "blob_id")

Listing = dict[str, dict[str, Any]]
"""What the file system says of each URL."""


@dataclass(frozen=True)
class Data:
    """The files of one data argument."""

    train: list[File] = field(default_factory=list)
    validation: list[File] = field(default_factory=list)
    test: list[File] = field(default_factory=list)

    def for_testing(self) -> list[File]:
        return self.test or self.validation or self.train

    def for_validation(self) -> list[File]:
        return self.validation or self.train or self.test


def find(
    argument: str,
    columns: tuple[Column, ...],
    encoding: str | None = None,
    local_name: str | None = None,
) -> Data:
    """Resolve a file, folder, glob, URL or Hub id (`owner/name` or `owner/name:config`).

    What is not a path is first looked for in FAAST_DATA, under `local_name` or its own last part.
    """
    try:
        codec = codecs.lookup(encoding or "utf-8").name
    except LookupError:
        raise FaastError(f"there is no encoding named {encoding}. Try cp1252 or utf-16.") from None
    codec = "utf-8-sig" if codec == "utf-8" else codec  # the same, but for a byte-order mark
    try:
        splits = _resolve(argument, local_name)
    except (OSError, ValueError, ImportError) as error:
        raise FaastError(redacted(f"cannot read {argument}: {first_line(error)}")) from error
    return Data(
        **{
            split: [_file(url, listing[url], columns, codec) for url in sorted(listing)]
            for split, listing in splits.items()
        }
    )


def _file(url: str, info: dict[str, Any], columns: tuple[Column, ...], encoding: str) -> File:
    size = 1 if info.get("size") is None else info["size"]  # a web server need not say
    return File(url, size, str([info.get(key) for key in _STAMPS]), columns, encoding)


def _resolve(argument: str, local_name: str | None) -> dict[str, Listing]:
    if not argument.strip():
        raise FaastError("the data argument is empty. Give a file, folder, glob, URL or Hub id.")
    if "://" in argument or glob.has_magic(argument) or Path(argument).expanduser().exists():
        return _files(argument)
    name = local_name or argument.split(":")[0].rsplit("/", 1)[-1]
    if name and (copies := os.environ.get("FAAST_DATA")) and (Path(copies) / name).is_dir():
        log.info("Reading the local copy of %s in %s", argument, (Path(copies) / name).resolve())
        return _files(str(Path(copies) / name))
    if _HUB_ID.fullmatch(argument) and format_of(argument) not in READERS:
        return hub_files(*argument.split(":"))
    raise FaastError(f"there is no file or folder {Path(argument).absolute()}. Check the path.")


def hub_files(repository: str, config: str | None = None) -> dict[str, Listing]:
    """The files of a Hub data set, at its present commit, as its card assigns them to splits."""
    import datasets

    try:
        files = datasets.load_dataset_builder(repository, config).config.data_files or {}
    except (OSError, ValueError, RuntimeError) as error:
        raise FaastError(
            f"{repository} is not a path here, nor a data set that the Hub would give "
            f"({first_line(error)}). Check the name, or point --data or FAAST_DATA at a local copy."
        ) from error
    splits: dict[str, Listing] = {}
    for name, urls in files.items():
        if split := _SPLITS.get(str(name), "train" if len(files) == 1 else None):
            splits[split] = {url: filesystem(url)[0].info(filesystem(url)[1]) for url in urls}
    return splits


def _files(argument: str) -> dict[str, Listing]:
    fs, path = filesystem(argument)
    if fs.isfile(path):
        return {"train": {argument if "://" in argument else path: fs.info(path)}}
    in_folder = fs.isdir(path)
    found = fs.find(path, detail=True) if in_folder else fs.glob(path, detail=True)
    root = path if in_folder else re.split(r"[^/]*[*?[]", path)[0]
    scheme = argument.split("://")[0] + "://" if "://" in argument else ""
    splits: dict[str | None, Listing] = {}
    passed_over: Counter[str] = Counter()
    for name, info in found.items():
        parts = PurePosixPath(name.removeprefix(root).strip("/")).parts
        if info["type"] == "directory" or any(p.startswith((".", "~$", "__")) for p in parts):
            continue
        if _NOT_DATA.match(parts[-1]) or (in_folder and format_of(name) not in READERS):
            passed_over[parts[-1] if _NOT_DATA.match(parts[-1]) else f"*{format_of(name)}"] += 1
            continue
        named = next(filter(None, map(_SPLIT_NAME.search, parts)), None)
        url = name if "://" in name else scheme + name
        splits.setdefault(named and _SPLITS[named[1].lower()], {})[url] = info
    if "train" in splits and None in splits:
        passed_over["of no split, beside a train split"] = len(splits.pop(None))
    if passed_over:
        kinds = ", ".join(f"{count} {kind}" for kind, count in passed_over.most_common(8))
        log.info("Passed over in %s: %s", redacted(argument), kinds)
    if not splits:
        raise FaastError(
            f"there are no data files at {redacted(argument)}. Give parquet, JSON Lines, CSV, "
            "Excel or text files; a glob such as 'src/**/*.py' reads any other kind as text."
        )
    for split in ("validation", "test") if None in splits else ():
        if split in splits:
            names = ", ".join(redacted(url) for url in list(splits[split])[:3])
            log.info("Taken as the %s split, by name, and not learned: %s", split, names)
    return {split or "train": listing for split, listing in splits.items()}
