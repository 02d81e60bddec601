"""The loop: arrival order, interruptions and too little data."""

import random
from dataclasses import replace

import pytest
import torch

import faast_core
from faast_core import FaastError
from faast_core.api import Texts
from faast_core.engine import local_engine
from faast_core.learning import Settings, run_rounds
from faast_core.recipe import Recipe
from faast_core.selection import Splits, select
from faast_core.worker import Worker
from tests import tiny


class Unruly:
    """A pool that works in a random order, and may stop dead before its n-th call."""

    size = 3

    def __init__(self, pool, stop_at=None):
        self.pool, self.stop_at, self.calls, self.measured = pool, stop_at, 0, []

    def call(self, method, *args):
        self.calls += 1
        if self.calls == self.stop_at:
            raise KeyboardInterrupt
        if method is Worker.measure:
            self.measured.append(args[0][0])
        return self.pool.call(method, *args)

    def map(self, method, items, *args):
        for i in random.Random(self.stop_at).sample(range(len(items)), len(items)):
            yield i, self.call(method, items[i], *args)


def learn(engine, pool=None):
    # Small shards, so that the tree of partials has two levels.
    engine = replace(
        engine, pool=pool or engine.pool, setup=replace(engine.setup, shard_sizes=(32, 4096))
    )
    data = select(engine, Splits(train=[Texts("t", tiny.text(0, 40_000))]))
    return run_rounds(engine, data, Settings(rounds=2)).weights


@pytest.fixture(scope="module")
def undisturbed(tiny_model):
    with local_engine(Recipe("text", "residual", tiny_model)) as engine:
        return learn(engine)


@pytest.mark.parametrize("stop_at", [6, 14, 22, 25, 38])
def test_order_and_interruption_change_nothing_and_repeat_no_shard(undisturbed, stop_at):
    with local_engine(undisturbed.card.recipe) as engine:
        first, second = Unruly(engine.pool, stop_at), Unruly(engine.pool, -1)
        with pytest.raises(KeyboardInterrupt):
            learn(engine, first)
        resumed = learn(engine, second)
        assert not engine.work.has("partials/2")
    assert not set(first.measured) & set(second.measured)
    assert torch.equal(resumed.tensors["head"], undisturbed.tensors["head"])
    assert resumed.statistics.sums["N"] == undisturbed.statistics.sums["N"]


def test_one_round_learns_every_position_of_a_stream(tiny_model):
    weights = faast_core.learn(iter(tiny.text(0).split("\n\n")), tiny_model, rounds=1)
    tokens = len(tiny.tokenizer()(tiny.text(0)).input_ids)
    assert weights.card.size == tokens
    assert weights.statistics.sums["N"] == tokens - -(-tokens // tiny.WINDOW)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ([], {}, "empty"),
        (["A few words."], {}, "too little data"),
        (["Words.", None], {}, "item 1 of `texts` is of type NoneType"),
        (["Words."], {"rounds": 0}, "rounds must be"),
        (["Words."], {"decay": 2}, "decay must be"),
    ],
)
def test_bad_input_is_named(tiny_model, texts, options, message):
    with pytest.raises(FaastError, match=message):
        faast_core.learn(texts, tiny_model, **options)
