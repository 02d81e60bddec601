"""Stream the records of one file."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import PurePosixPath
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from faast_core.errors import FaastError, first_line
from faast_core.protocols import Record
from faast_core.storage import filesystem
from pipelines.columns import Column, positions
from pipelines.home import redacted

RECORD_LIMIT = 2**26
"""Characters in one line or cell."""
_JSON_LIMIT = 2**30
_TEXT_CHUNK = 2**20
_ROWS_ABOVE_HEADER = 20
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".zstd": "zstd"}
TEXT_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst", ".org", ".tex", ".raw", ".tokens")

Rows = Iterator[tuple[str, dict[str, Any]]]
"""For each row, its place in the file and its cells by role."""


@dataclass(frozen=True)
class File:
    """A file, and how to read it. It can be sent to any worker."""

    url: str
    bytes: int
    stamp: str
    """Changes whenever the content does."""
    columns: tuple[Column, ...]
    encoding: str = "utf-8-sig"

    @property
    def name(self) -> str:
        return redacted(self.url)

    def records(self) -> Iterator[Record]:
        read = READERS.get(format_of(self.name), _plain_text)
        try:
            for where, cells in read(self) if self.bytes else ():
                place = f"{self.name}, {where}"
                yield {role: _cell(value, role, place) for role, value in cells.items()} | {
                    "place": place,
                    "continues": where.startswith("part"),
                }
        except UnicodeError as error:
            raise FaastError(
                f"{self.name} is not {self.encoding.removesuffix('-sig')} text. Save it as UTF-8, "
                "or name its encoding, for example --encoding cp1252 or --encoding utf-16."
            ) from error
        except (OSError, pa.ArrowException, CalamineError) as error:
            raise FaastError(
                f"{self.name} cannot be read: {redacted(first_line(error))}"
            ) from error

    @contextmanager
    def open(self) -> Iterator[Any]:
        fs, path = filesystem(self.url)
        codec = _CODECS.get(PurePosixPath(self.name).suffix.lower())
        with fs.open(path, "rb") as raw:
            yield pa.CompressedInputStream(raw, codec) if codec else raw

    @contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        with self.open() as stream:
            yield io.TextIOWrapper(stream, self.encoding)


def format_of(name: str) -> str:
    """The suffix that tells the format, under any that tells the compression."""
    path = PurePosixPath(name.lower())
    return (path.with_suffix("") if path.suffix in _CODECS else path).suffix


def _cell(value: Any, role: str, place: str) -> str:
    if isinstance(value, list | dict | bytes):
        raise FaastError(
            f"{place}: the {role} is of type {type(value).__name__}, not text. "
            f"Name a column of text with --{role}-column."
        )
    if isinstance(value, float) and value.is_integer():  # a workbook has no whole numbers
        value = int(value)
    return "" if value is None else str(value)


def _plain_text(file: File) -> Rows:
    if [column.role for column in file.columns] == ["text"]:
        with file.open_text() as stream:
            for number, chunk in enumerate(iter(lambda: stream.read(_TEXT_CHUNK), "")):
                yield f"part {number + 1}" if number else "start", {"text": _checked(chunk, file)}
    elif len(file.columns) == 1:  # inputs for a prediction, one a line
        for number, line in enumerate(_lines(file), 1):
            yield f"line {number}", {file.columns[0].role: line.removesuffix("\n")}
    else:
        raise FaastError(f"{file.name} has no columns. Use parquet, CSV or JSON Lines.")


def _checked(text: str, file: File) -> str:
    if "\0" in text:
        raise FaastError(
            f"{file.name} holds NUL bytes, so it is not UTF-8 text. If it is UTF-16, say so with "
            "--encoding utf-16."
        )
    return text


def _lines(file: File) -> Iterator[str]:
    with file.open_text() as stream:
        for number, line in enumerate(iter(lambda: stream.readline(RECORD_LIMIT + 1), ""), 1):
            if len(line) > RECORD_LIMIT:
                raise FaastError(
                    f"{file.name}, line {number} is over {RECORD_LIMIT:,} characters. Split it."
                )
            yield _checked(line, file)


def _parquet(file: File) -> Rows:
    with file.open() as stream:
        table = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        header = table.schema_arrow.names
        names = {role: header[i] for role, i in positions(file.columns, header, file.name).items()}
        batches = table.iter_batches(256, columns=sorted(set(names.values())), use_threads=False)
        for number, row in enumerate(chain.from_iterable(b.to_pylist() for b in batches), 1):
            yield f"row {number}", {role: row[name] for role, name in names.items()}


def _json(file: File) -> Rows:
    """JSON Lines, or one array of objects: both go by the name .json."""
    lines = ((f"line {n}", line) for n, line in enumerate(_lines(file), 1) if line.strip())
    with file.open_text() as stream:
        start = stream.read(4096)
        if start.lstrip().startswith("["):
            if len(text := start + stream.read(_JSON_LIMIT)) > _JSON_LIMIT:
                raise FaastError(f"{file.name} is too large for one array. Use JSON Lines.")
            items = ((f"item {n}", v) for n, v in enumerate(_parsed(text, file.name), 1))
        else:
            items = ((where, _parsed(line, f"{file.name}, {where}")) for where, line in lines)

    @lru_cache(maxsize=64)
    def layout(keys: tuple[str, ...]) -> dict[str, str]:
        found = positions(file.columns, keys, f"{file.name}, {where}")
        return {role: keys[i] for role, i in found.items()}

    for where, item in items:
        if not isinstance(item, dict):
            raise FaastError(f'{file.name}, {where} is not a JSON object, such as {{"text": ...}}.')
        cells = {role: item[key] for role, key in layout(tuple(item)).items()}
        try:
            "".join(value for value in cells.values() if isinstance(value, str)).encode()
        except UnicodeError:
            raise FaastError(f"{file.name}, {where} holds half a surrogate pair. Fix it.") from None
        yield where, cells


def _parsed(text: str, place: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise FaastError(f"{place} is nested too deeply. Flatten it.") from None
    except ValueError as error:
        raise FaastError(
            f"{place} is not valid JSON ({error}). Give one object a line, or one array of them."
        ) from None


def _delimited(file: File) -> Rows:
    csv.field_size_limit(RECORD_LIMIT)
    lines = _lines(file)
    top = list(islice(lines, _ROWS_ABOVE_HEADER))

    def width(separator: str) -> tuple[bool, int]:
        rows = [next(csv.reader([line], delimiter=separator), []) for line in top]
        number = _header_row(file.columns, rows)
        return number is not None, max(map(len, rows[number or 0 :][:1]), default=0)

    separator = max("\t,;|" if format_of(file.name) == ".tsv" else ",;\t|", key=width)
    reader = csv.reader(chain(top, lines), delimiter=separator, strict=True, skipinitialspace=False)
    try:
        yield from _table(file, reader)
    except csv.Error as error:
        raise FaastError(
            f"{file.name}, line {reader.line_num}: {error}. Put a cell that holds quotes in quotes, "
            "and double those inside it."
        ) from None


def _workbook(file: File) -> Rows:
    with file.open() as stream:
        book = CalamineWorkbook.from_filelike(stream, load_merged_cells=False)
    sheets = {name: book.get_sheet_by_name(name).to_python(False) for name in book.sheet_names}
    filled = [rows for rows in sheets.values() if rows]
    usable = [rows for rows in filled if _header_row(file.columns, rows) is not None]
    if len(usable) > 1:
        raise FaastError(f"{file.name} has data on {len(usable)} sheets. Save each on its own.")
    yield from _table(file, next(iter(usable or filled), []))


def _header_row(columns: Sequence[Column], rows: Sequence[Sequence[Any]]) -> int | None:
    """The first row that names the columns, if what stands above it can only be a title."""
    widths = [sum(bool(str(cell).strip()) for cell in row) for row in rows[:_ROWS_ABOVE_HEADER]]
    for number, width in enumerate(widths):
        named = all(column.find([str(cell) for cell in rows[number]]) for column in columns)
        if named and (max(widths[:number], default=0) < width or not widths[number - 1]):
            return number
    return None


def _table(file: File, table: Iterable[Sequence[Any]]) -> Rows:
    rows = iter(table)
    if not any(map(any, top := list(islice(rows, _ROWS_ABOVE_HEADER)))) and not any(map(any, rows)):
        return
    start = _header_row(file.columns, top)
    if start is None:  # `positions` will say what is missing
        start = next((number for number, row in enumerate(top) if any(row)), 0)
    header = [str(cell) for cell in top[start]]
    found = positions(file.columns, header, file.name)
    for number, row in enumerate(chain(top[start + 1 :], rows), start + 2):
        if not any(str(cell).strip() for cell in row) or row == top[start]:
            continue
        if any(row[len(header) :]) or len(row) <= max(found.values()):
            raise FaastError(
                f"{file.name}, row {number} has {len(row)} cell(s) and the header has "
                f"{len(header)}. Put quotes around a cell that holds the separator or a line break."
            )
        yield f"row {number}", {role: row[i] for role, i in found.items()}


READERS: dict[str, Callable[[File], Rows]] = {
    ".parquet": _parquet,
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json),
    **dict.fromkeys((".csv", ".tsv"), _delimited),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), _workbook),
    **dict.fromkeys(TEXT_SUFFIXES, _plain_text),
}
