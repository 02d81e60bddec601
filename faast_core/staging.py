"""Turn files of records into blocks of examples in a work folder, with an index of them.

Whatever the files' format and size, the blocks can be read by any worker in any order. The index
has a row for each example and none of its content, so a job can be planned from it alone.
"""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Protocol

import pyarrow as pa

from faast_core.ledger import content_key
from faast_core.protocols import Example, Record, Task
from faast_core.storage import Folder

_BLOCK_BYTES = 2**20
INDEX = pa.schema(
    {
        "piece": pa.int64(),
        "block": pa.int32(),
        "row": pa.int32(),
        "size": pa.int32(),
        "key": pa.int64(),
        "source": pa.int32(),  # the file's position in its split
        "label": pa.string(),
    }
)


class Source(Protocol):
    """A file, or a stream that stands for one."""

    @property
    def name(self) -> str: ...

    @property
    def bytes(self) -> int: ...

    def records(self) -> Iterator[Record]: ...


@dataclass(frozen=True)
class Piece:
    """Files that one worker stages in one go, by their position in the split."""

    number: int
    sources: dict[int, Source]
    limit: int | None
    """Examples beyond this many units are not needed."""


def stage(task: Task, piece: Piece, work: Folder) -> pa.Table:
    """Write the piece's blocks, and last its index, which marks it as done."""
    marker = f"examples/{piece.number}/index"
    if not work.has(marker):
        blocks, rows, total = _BlockWriter(work, piece.number), [], 0
        for position, source in piece.sources.items():
            if piece.limit is not None and total >= piece.limit:
                break
            digest, own = hashlib.sha256(), []
            records = _hashed(source.records(), digest)
            for example in task.prepare(records):
                row = {name: example.get(name) for name in ("size", "key", "label")}
                own.append(
                    row | {"source": position} | (blocks.add(example) if row["size"] else {})
                )
                total += example["size"]
                if piece.limit is not None and total >= piece.limit:
                    break
            deque(records, maxlen=0)  # the hash covers the whole file
            for number, row in enumerate(own):
                if row["key"] is None:
                    row["key"] = content_key(digest.digest(), str(number).encode())
            rows += own
        blocks.flush()
        work.write(marker, table_to_bytes(pa.Table.from_pylist(rows, INDEX)))
    return table_from_bytes(work.read(marker))


def restage(
    change: Callable[[list[Example]], Iterable[Example]], index: pa.Table, piece: int, work: Folder
) -> pa.Table:
    """Write the examples again as a new piece, each changed, and give that piece's index."""
    marker = f"examples/{piece}/index"
    if not work.has(marker):
        blocks, changed = _BlockWriter(work, piece), change(read_examples(work, index))
        rows = [row | blocks.add(e) for row, e in zip(index.to_pylist(), changed, strict=True)]
        blocks.flush()
        work.write(marker, table_to_bytes(pa.Table.from_pylist(rows, INDEX)))
    return table_from_bytes(work.read(marker))


def piece_number(split: str, which: object) -> int:
    return content_key(f"{split} {which}".encode()) % 2**63


def read_examples(work: Folder, index: pa.Table) -> list[Example]:
    """The examples that these rows of an index stand for, in their order."""
    examples = []
    for (piece, block), group in groupby(index.to_pylist(), lambda r: (r["piece"], r["block"])):
        rows = list(group)
        table = table_from_bytes(work.read(f"examples/{piece}/{block}"))
        found = table.take([row["row"] for row in rows]).to_pylist()
        examples += [e | {"size": row["size"]} for e, row in zip(found, rows, strict=True)]
    return examples


def size_of(index: pa.Table | Sequence[pa.Table]) -> int:
    tables: Any = [index] if isinstance(index, pa.Table) else index
    return sum(int(table["size"].to_numpy().sum()) for table in tables)


def table_to_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def table_from_bytes(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


def _hashed(records: Iterable[Record], digest: "hashlib._Hash") -> Iterator[Record]:
    """Pass records on while hashing their joined text, which no file name or format changes."""
    for number, record in enumerate(records):
        if number and not record.get("continues"):
            digest.update(b"\n\n")
        digest.update(record.get("text", "").encode())
        yield record


class _BlockWriter:
    def __init__(self, work: Folder, piece: int) -> None:
        self._work, self._piece = work, piece
        self._block, self._bytes = 0, 0
        self._examples: list[Example] = []

    def add(self, example: Example) -> dict[str, int]:
        """Store an example, and say where."""
        where = {"piece": self._piece, "block": self._block, "row": len(self._examples)}
        self._examples.append(example)
        self._bytes += 16 + sum(
            len(v) for v in example.values() if isinstance(v, bytes | str | list)
        )
        if self._bytes >= _BLOCK_BYTES:
            self.flush()
        return where

    def flush(self) -> None:
        if self._examples:
            data = table_to_bytes(pa.Table.from_pylist(self._examples))
            self._work.write(f"examples/{self._piece}/{self._block}", data)
            self._block, self._bytes, self._examples = self._block + 1, 0, []
