"""Continue, merge and forget, against learning from the pooled data."""

import pytest
import torch

import faast_core
from faast_core import FaastError, combine
from faast_core.api import Texts
from faast_core.engine import local_engine
from faast_core.learning import Settings, run_rounds
from faast_core.recipe import Recipe
from faast_core.selection import Splits, select
from tests import tiny

A, B, C = (
    Texts(n, tiny.text(i, size))
    for i, (n, size) in enumerate([("a", 30000), ("b", 9000), ("c", 9000)])
)
ROUNDING = 2e-3  # of bfloat16, where a CPU has it


@pytest.fixture(scope="module")
def on_engine(tiny_model):
    def call(function, *args):
        with local_engine(Recipe("text", "residual", tiny_model)) as engine:
            return function(engine, *args)

    return call


@pytest.fixture(scope="module")
def learn(on_engine):
    def learn(*sources, rounds=1, validation=(), limit=None, test=None):
        def run(engine):
            splits = Splits(train=sources, validation=validation, test=test)
            return run_rounds(engine, select(engine, splits, limit=limit), Settings(rounds=rounds))

        return on_engine(run).weights

    return learn


@pytest.fixture(scope="module")
def a(learn):
    return learn(A)


@pytest.fixture(scope="module")
def b(learn):
    return learn(B)


def assert_same(left, right):
    assert left.card.size == right.card.size
    for name, value in right.statistics.sums.items():
        assert tiny.distance(left.statistics.sums[name], value) < ROUNDING, name
    assert tiny.distance(left.tensors["head"], right.tensors["head"]) < 10 * ROUNDING


def test_a_merge_is_one_job_on_both(on_engine, learn, a, b):
    merged, report = on_engine(combine.merge, [a, b], [C])
    assert_same(merged, learn(A, B, validation=[C]))
    assert "searched" in report.notes[-1]


def test_without_validation_the_step_is_the_count_weighted_mean(a, b):
    mean = (a.card.step * a.card.size + b.card.step * b.card.size) / (a.card.size + b.card.size)
    assert (a + b).card.step == pytest.approx(mean)


def test_forgetting_a_parent_gives_back_the_other(on_engine, a, b):
    assert_same(on_engine(combine.forget, a + b, [Texts("renamed", B.texts)])[0], a)
    assert_same((a + b) - b, a)


def test_forgetting_within_one_job_says_that_the_step_was_kept(on_engine, learn, a):
    both = learn(A, B)
    rest, report, _ = on_engine(combine.forget, both, [B])
    assert rest.card.step == both.card.step
    assert "was kept" in report.notes[-1]
    assert tiny.distance(rest.statistics.sums["G"], a.statistics.sums["G"]) < ROUNDING


def test_a_file_that_was_cut_short_or_partly_tested_on_is_forgotten_exactly(on_engine, learn, a):
    assert_same(on_engine(combine.forget, a + learn(B, limit=2000, test=[]), [B])[0], a)


def test_other_weights_merge_by_interpolation_and_refuse_to_forget(on_engine, learn, b):
    many = learn(A, rounds=2)
    merged, report = on_engine(combine.merge, [many, b])
    share = b.card.size / (many.card.size + b.card.size)
    expected = torch.lerp(many.tensors["head"], b.tensors["head"], share)
    assert tiny.distance(merged.tensors["head"], expected) < 1e-6
    assert "approximate" in report.notes[0]
    with pytest.raises(FaastError, match="would not be exact"):
        merged - b


def test_refusals(on_engine, a, b):
    with pytest.raises(FaastError, match="count twice"):
        (a + b) + b
    with pytest.raises(FaastError, match="never learned edited"):
        on_engine(combine.forget, a + b, [B, Texts("edited", A.texts + ".")])
    with pytest.raises(FaastError, match="never learned"):
        a - b
    with pytest.raises(FaastError, match="all the data"):
        a - a


def test_continuing_in_one_round_stays_exact_unless_it_decays(a, b):
    continued = faast_core.learn(B.texts, start=a)
    assert continued.card.exact
    assert tiny.distance(continued.statistics.sums["G"], (a + b).statistics.sums["G"]) < ROUNDING
    faded = faast_core.learn(B.texts, start=a, decay=0.25)
    assert not faded.card.exact
    assert faded.statistics.sums["n"] == a.statistics.sums["n"] / 4 + b.statistics.sums["n"]
    with pytest.raises(FaastError, match="already"):
        faast_core.learn(A.texts, start=continued)


def test_a_little_new_data_does_not_decide_the_step_of_much_old_data(a):
    continued = faast_core.learn("0123456789 " * 40, start=a)
    assert continued.card.step == pytest.approx(a.card.step, abs=0.05)
    with pytest.raises(FaastError, match="too little data"):
        faast_core.learn("Hello.", start=a)


def test_notes_that_were_held_out_do_not_stop_their_folder_being_forgotten(on_engine, learn, a):
    notes = [Texts(str(i), B.texts[i : i + 200]) for i in range(0, 6000, 200)]
    assert_same(on_engine(combine.forget, a + learn(*notes, test=[]), notes)[0], a)


def test_copies_that_remain_are_reported(on_engine, learn):
    assert "further copies" in on_engine(combine.forget, learn(B, B), [B])[1].notes[-1]


def test_continuing_in_rounds_improves_on_the_new_text(tiny_model):
    shouted = tiny.text(3).upper()
    first = faast_core.learn(A.texts, tiny_model)
    second = faast_core.learn(shouted[:25_000], start=first)
    model, scores = tiny.load(tiny_model), []
    for weights in (first, second):
        with weights.attach(model):
            scores.append(tiny.perplexity(model, shouted[25_000:]))
    assert scores[1] < 0.9 * scores[0]
