import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faast_core.plan import deal, first, shard_ends
from faast_core.protocols import Schedule
from faast_core.staging import size_of

SCHEDULE = Schedule(rounds=8, round_size=4096, decay=0.5, held_out=4096)
sizes = st.lists(st.integers(8, 1024), min_size=2, max_size=200)


def index(of):
    return pa.table({"key": np.arange(len(of)), "size": pa.array(of, pa.int32())})


@given(sizes, st.integers(0, 3))
def test_each_example_is_dealt_once_and_at_most_an_eighth_is_held_out(of, seed):
    plan = deal(index(of), None, SCHEDULE, (4096, 2**22), seed)
    dealt = [key for shards in plan.rounds for shard in shards for key in shard["key"].to_pylist()]
    assert sorted(dealt + plan.held_out["key"].to_pylist()) == list(range(len(of)))
    assert 0 < size_of(plan.held_out) <= min(4096, sum(of) // 8)
    if len(plan.rounds) == 1:
        assert size_of(plan.learned) == sum(of)


def test_there_are_eight_rounds_unless_one_would_be_too_small():
    counts = [
        len(deal(index([1024] * n), None, SCHEDULE, (4096, 2**22), 0).rounds) for n in (5, 16, 900)
    ]
    assert counts == [1, 3, 8]


def test_a_large_round_ends_on_small_shards():
    widths = np.diff(shard_ends(2 * 10**9, (4096, 2**22)), prepend=0)
    assert widths.sum() == pytest.approx(2e9)
    assert widths.max() < 2**22
    assert widths[-128:] == pytest.approx(widths[0] / 4)


@given(sizes, st.integers(1, 300_000))
def test_a_budget_takes_exactly_the_first_tokens(of, limit):
    taken = first(index(of), limit)["size"].to_pylist()
    assert sum(taken) == min(limit, sum(of))
    assert taken[:-1] == of[: len(taken) - 1]
