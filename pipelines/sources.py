"""From a data argument to files, by split."""

import glob
import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from faast_core.errors import FaastError, first_line
from faast_core.hub import UNREACHABLE, hub_answers
from faast_core.progress import log
from faast_core.storage import filesystem, sibling_url
from pipelines.columns import Missing
from pipelines.files import Reading, format_of
from pipelines.formats import PHOTO_SUFFIXES, TABLES, TEXT_SUFFIXES
from pipelines.home import redacted
from pipelines.records import DataFile

_SPLITS = {"train": "train", "test": "test", "validation": "validation"} | dict.fromkeys(
    ("valid", "val", "dev"), "validation"
)
_SPLIT_NAME = re.compile(rf"(?:^|\.)({'|'.join(_SPLITS)})(?:[-_]?\d[^.]*)?(?:\.|$)", re.IGNORECASE)
_NOT_DATA = re.compile(r"(readme|licen[cs]e|dataset_infos?|dataset_dict)(\.|$)", re.IGNORECASE)
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+(:[\w.-]+)?")
_HIDDEN = (".", "~$", "__MACOSX", "__pycache__")
_STAMPS = ("mtime", "ino", "ETag", "etag", "LastModified", "blob_id")

Splits = dict[str, list[DataFile]]


@dataclass(frozen=True)
class Data:
    """The files of one data argument."""

    train: list[DataFile] = field(default_factory=list)
    validation: list[DataFile] = field(default_factory=list)
    test: list[DataFile] = field(default_factory=list)

    def for_testing(self) -> list[DataFile]:
        return self.test or self.validation or self.train

    def for_validation(self) -> list[DataFile]:
        return self.validation or self.train or self.test


def find(argument: str, reading: Reading, local_name: str | None = None) -> Data:
    """Resolve a file, folder, glob, URL or Hub id (`owner/name` or `owner/name:config`).

    What is not a path is first looked for in FAAST_DATA, under `local_name` or its own last part.
    """
    try:
        return Data(**_resolve(argument, reading, local_name))
    except (*UNREACHABLE, ValueError, ImportError) as error:
        raise FaastError(redacted(f"cannot read {argument}: {first_line(error)}")) from error


def _resolve(argument: str, reading: Reading, local_name: str | None) -> Splits:
    if not argument.strip():
        raise FaastError("the data argument is empty. Give a file, folder, glob, URL or Hub id.")
    if "://" in argument or glob.has_magic(argument) or Path(argument).expanduser().exists():
        return _files(argument, reading)
    name = local_name or argument.split(":")[0].rsplit("/", 1)[-1]
    if name and (copies := os.environ.get("FAAST_DATA")) and (Path(copies) / name).is_dir():
        _say(f"Reading the local copy of {argument} in {(Path(copies) / name).resolve()}")
        return _files(str(Path(copies) / name), reading)
    if _HUB_ID.fullmatch(argument) and format_of(argument) not in (*TABLES, *TEXT_SUFFIXES):
        if not hub_answers(argument.split(":")[0], "dataset"):
            raise FaastError(
                f"{argument} is not a path here, and the Hub cannot be reached. Connect to it, or "
                "point --data or FAAST_DATA at a local copy."
            )
        return hub_files(reading, *argument.split(":"))
    raise FaastError(f"there is no file or folder {Path(argument).absolute()}. Check the path.")


def hub_files(reading: Reading, repository: str, config: str | None = None) -> Splits:
    """The files of a Hub data set, at its present commit, as its card assigns them to splits."""
    import datasets

    try:
        files = datasets.load_dataset_builder(repository, config).config.data_files or {}
    except (*UNREACHABLE, ValueError, RuntimeError) as error:
        raise FaastError(
            f"{repository} is not a path here, nor a data set that the Hub would give "
            f"({first_line(error)}). Check the name, or point --data or FAAST_DATA at a local copy."
        ) from error
    splits: Splits = {}
    for name, urls in files.items():
        if split := _SPLITS.get(str(name), "train" if len(files) == 1 else None):
            splits[split] = [_one_file(url, reading) for url in urls]
    if not splits:
        raise FaastError(
            f"{repository} gave no train, validation or test split"
            f" (it has: {', '.join(map(str, files)) or 'none'}). "
            f"Name its files with a glob such as 'hf://datasets/{repository}/data/train*'."
        )
    return splits


def _one_file(url: str, reading: Reading) -> DataFile:
    fs, path = filesystem(url)
    photo = format_of(path) in PHOTO_SUFFIXES and reading.wants("image")
    label = PurePosixPath(path).parent.name if photo else None
    return _file(url if "://" in url else path, fs.info(path), reading, label)


def _file(url: str, info: dict[str, Any], reading: Reading, label: str | None) -> DataFile:
    size = 1 if info.get("size") is None else info["size"]  # a web server need not say
    return DataFile(url, size, str([info.get(key) for key in _STAMPS]), reading, label)


def _files(argument: str, reading: Reading) -> Splits:
    fs, path = filesystem(argument)
    if fs.isfile(path):
        return {"train": [_one_file(argument, reading)]}
    in_folder = fs.isdir(path)
    found = fs.find(path, detail=True) if in_folder else fs.glob(path, detail=True)
    root = path if in_folder else re.split(r"[^/]*[*?[]", path)[0]
    paths = {
        name: PurePosixPath(name.removeprefix(root).strip("/")).parts
        for name, info in sorted(found.items())
        if info["type"] != "directory"
    }
    visible = [n for n, parts in paths.items() if not any(p.startswith(_HIDDEN) for p in parts)]

    def file(name: str, label: str | None = None) -> DataFile:
        return _file(sibling_url(argument, name), found[name], reading, label)

    chosen, whole = _chosen(visible, reading, in_folder, file)
    # Class folders are under splits only if every top folder is one: a class may be called "train".
    tops = {paths[name][0] for name in chosen if len(paths[name]) > 1}
    in_splits = all(map(_SPLIT_NAME.search, tops))
    splits: dict[str | None, list[DataFile]] = {}
    for name in chosen:
        split, label = _member(paths[name], in_splits) if whole else (_split(paths[name]), None)
        if whole and not tops:  # the folder is itself one class
            label = PurePosixPath(name).parent.name
        splits.setdefault(split, []).append(file(name, label))
    if not splits:
        raise Missing(
            f"there are no data files at {redacted(argument)}. Give parquet, JSON Lines, CSV, "
            "Excel or text files; a glob such as 'src/**/*.py' reads any other kind as text.",
            reading.columns[0].role,
        )
    others = Counter(f"*{format_of(name)}" for name in set(visible) - set(chosen))
    if "train" in splits and None in splits:
        others["of no split, beside a train split"] = len(splits.pop(None))
    if others:
        kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(others.items()))
        _say(f"Passed over in {redacted(argument)}: {kinds}")
    for split in {"validation", "test"} & splits.keys() if None in splits else ():
        names = ", ".join(file.name for file in splits[split][:3])
        _say(f"Taken as the {split} split, by name, and not learned: {names}")
    return {split or "train": files for split, files in splits.items()}


def _chosen(
    names: list[str], reading: Reading, in_folder: bool, file: Callable[[str], DataFile]
) -> tuple[list[str], bool]:
    """The files that hold the data, and whether each is one whole record."""
    names = [name for name in names if not _NOT_DATA.match(PurePosixPath(name).name)]
    tables = [name for name in names if format_of(name) in TABLES]
    if reading.wants("image"):
        others = [name for name in names if format_of(name) in PHOTO_SUFFIXES]
    elif in_folder:
        others = [name for name in names if format_of(name) in TEXT_SUFFIXES]
    else:
        others = [name for name in names if format_of(name) not in TABLES]
    if not reading.by_row:
        return sorted(tables + others), False
    # A table that has the columns is the data, and photos beside it are read through its paths.
    if tables and (not others or any(_has_columns(file(name)) for name in tables)):
        return tables, False
    return others, True


def _has_columns(file: DataFile) -> bool:
    try:
        return next(file.records(), None) is not None
    except Missing as missing:
        return missing.role != file.reading.columns[0].role
    except FaastError:
        return format_of(file.name) != ".json"  # such a file is often no table at all


def _split(parts: tuple[str, ...]) -> str | None:
    named = next(filter(None, map(_SPLIT_NAME.search, parts)), None)
    return _SPLITS[named[1].lower()] if named else None


def _member(parts: tuple[str, ...], in_splits: bool) -> tuple[str | None, str]:
    """The split and the class of a file that is one whole record."""
    folders = parts[:-1]
    if in_splits:
        return _split(folders[:1]), "".join(folders[1:2])
    return None, "".join(folders[:1])


@cache
def _say(line: str) -> None:
    """Once, though an argument may be resolved for more than one kind of task."""
    log.info(line)
