"""Deal an index of examples into rounds and shards. Only the data and the settings decide."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa

from faast_core.errors import FaastError
from faast_core.protocols import Schedule
from faast_core.staging import size_of

_HELD_OUT_SHARE = 8
_TAPER = {1: 0.82, 2: 0.11, 4: 0.07}
"""The share of the data in shards of the full size, of half of it, and of a quarter."""
_TAPER_FROM = 128


@dataclass(frozen=True)
class Plan:
    rounds: list[list[pa.Table]]
    """Each round's shards."""
    held_out: pa.Table
    """What the step size is searched on."""
    joining: pa.Table
    """Held-out examples that are learned once the step size is known: those of a single round."""
    schedule: Schedule

    @property
    def learned(self) -> pa.Table:
        return pa.concat_tables([*chain(*self.rounds), self.joining])


def deal(
    train: pa.Table,
    validation: pa.Table | None,
    schedule: Schedule,
    shard_sizes: tuple[int, int],
    seed: int,
) -> Plan:
    """Shuffle `train` into rounds. Without `validation`, a part is held out for the search."""
    share = min(schedule.held_out, size_of(train) // _HELD_OUT_SHARE)
    aside, train = set_aside(train, share if validation is None else 0, seed)
    held_out = first(aside, share) if validation is None else validation
    if not len(train) or (schedule.held_out and size_of(held_out) < 2):
        raise FaastError("there is too little data to learn from and check on. Give more.")
    count = min(round_count(size_of(train), schedule), len(train))
    order = np.random.default_rng(seed).permutation(len(train))
    # Back in file order within a round, a shard reads few blocks.
    rounds = [shards(train.take(np.sort(p)), shard_sizes) for p in np.array_split(order, count)]
    return Plan(rounds, held_out, aside if count == 1 else aside.slice(0, 0), schedule)


def shards(index: pa.Table, shard_sizes: tuple[int, int]) -> list[pa.Table]:
    ends = np.cumsum(index["size"].to_numpy())
    cuts = np.searchsorted(ends, shard_ends(int(ends[-1]), shard_sizes)[:-1], side="right")
    return [index.take(rows) for rows in np.split(np.arange(len(index)), cuts) if len(rows)]


def shard_ends(size: int, shard_sizes: tuple[int, int]) -> np.ndarray:
    """Where to cut `size` units into shards, whose size and number both grow as its square root.

    A large job thus has shards enough for a cluster, each long enough to be worth its partial. Its
    last shards are smaller, so that the workers end a round together.
    """
    count = max(round(math.sqrt(size / shard_sizes[0])), math.ceil(size / shard_sizes[1]))
    taper = _TAPER if count >= _TAPER_FROM else {1: 1.0}
    widths = [np.full(round(count * share * by), 1 / by) for by, share in taper.items()]
    ends = np.concatenate(widths).cumsum()
    return ends * size / ends[-1]


def round_count(size: int, schedule: Schedule) -> int:
    return max(1, min(schedule.rounds, size // schedule.round_size))


def first(index: pa.Table, limit: int | None) -> pa.Table:
    """The first `limit` units, with the last example cut short if need be."""
    if limit is None:
        return index
    sizes = index["size"].to_numpy()
    allowed = np.minimum(sizes, limit - (np.cumsum(sizes) - sizes))
    return resized(index, allowed).filter(allowed > 0)


def set_aside(index: pa.Table, limit: int, seed: int) -> tuple[pa.Table, pa.Table]:
    """Whole examples drawn by the seed, of at most `limit` units, and the rest.

    If the first one drawn is over the limit, it is taken all the same.
    """
    order = np.random.default_rng([seed, len(index)]).permutation(len(index))
    fit = int(np.searchsorted(np.cumsum(index["size"].to_numpy()[order]), limit, side="right"))
    count = max(fit, min(limit, 1))
    return index.take(np.sort(order[:count])), index.take(np.sort(order[count:]))


def draw_shots(labels: Sequence[str], shots: int, episodes: int, seed: int) -> Iterator[list[int]]:
    """Rows for each episode, `shots` of each label. None depends on how many episodes follow."""
    _, index, counts = np.unique(labels, return_inverse=True, return_counts=True)
    members = np.split(index.argsort(stable=True), counts.cumsum()[:-1])
    for episode in range(episodes):
        draw = np.random.default_rng([seed, episode])
        yield [int(row) for rows in members for row in draw.permutation(rows)[:shots]]


def resized(index: pa.Table, sizes: np.ndarray) -> pa.Table:
    column = index.schema.get_field_index("size")
    return index.set_column(column, "size", pa.array(sizes.clip(0), pa.int32()))


def fingerprint(index: pa.Table) -> str:
    """A hash of the examples' content."""
    data = index["key"].to_numpy().tobytes() + index["size"].to_numpy().tobytes()
    return hashlib.sha256(data).hexdigest()[:16]
