"""Merge weights, and take data out of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from faast_core.correction import blend
from faast_core.engine import Engine
from faast_core.errors import FaastError
from faast_core.ledger import Ledger
from faast_core.parts import Source
from faast_core.plan import resized, shards
from faast_core.progress import Progress
from faast_core.protocols import Report
from faast_core.reduce import Reduction
from faast_core.staging import read_examples, size_of
from faast_core.sums import Sums
from faast_core.weights import Card, Statistics, Weights
from faast_core.worker import Update, Worker, read_sums, read_weights, write_state


def check_mergeable(parents: Sequence[Weights]) -> Ledger:
    """The parents' joint ledger, if they are of one kind and share no data."""
    ledger = Ledger()
    for number, parent in enumerate(parents, 1):
        _check_alike(parents[0].card, parent.card)
        own = parent.require_statistics().ledger
        if shared := int(np.isin(own.learned.keys, ledger.learned.keys).sum()):
            raise FaastError(
                f"weights number {number} share {shared:,} example(s) with those before them, "
                "which a merge would count twice. Forget that data from one side first, or "
                "continue with --from, which skips it."
            )
        ledger += own
    return ledger


def merge(
    engine: Engine, parents: Sequence[Weights], validation: Sequence[Source] = (), seed: int = 0
) -> tuple[Weights, Report]:
    """Add the parents' sums and solve again or, if any is not exact, interpolate their weights."""
    ledger, cards = check_mergeable(parents), [parent.card for parent in parents]
    statistics = Statistics(Sums.total(p.require_statistics().sums for p in parents), ledger)
    step = float(np.average([card.step for card in cards], weights=[card.size for card in cards]))
    schedule = engine.pool.call(Worker.schedule, ledger.size)
    if (exact := all(card.exact for card in cards)) or not schedule.adaptive:
        card, how = replace(cards[0], exact=exact), "is the parents' count-weighted mean"
        weights, report = _solved(engine, card, statistics, step, how, validation, seed)
        sums = "those of the pooled data" if exact else "added with the decay that they had"
        note = f"Merged exactly: the sums are {sums}."
        report.notes.insert(0, "Merged by interpolation." if schedule.averages else note)
        return weights, report
    tensors = blend([p.tensors for p in parents], [card.size / ledger.size for card in cards])
    card = _derived(cards[0], size=ledger.size, step=step, exact=False, rounds=None)
    note = (
        "This merge is approximate: a count-weighted mean of the weights, with no step size to "
        "search. Only weights learned with --rounds 1 merge exactly."
    )
    return Weights(card, tensors, statistics), Report(notes=[note])


def check_exact(weights: Weights) -> Statistics:
    if not weights.card.exact:
        raise FaastError(
            "forgetting would not be exact, since these weights come from several rounds, a decay, "
            "interpolation or an approximate merge. Learn again without that data; --rounds 1 "
            "lets you forget."
        )
    return weights.require_statistics()


def forget(
    engine: Engine,
    weights: Weights,
    sources: Sequence[Source],
    validation: Sequence[Source] = (),
    seed: int = 0,
) -> tuple[Weights, Report, Ledger]:
    """Encode the sources again and subtract their sums. Also returns what was taken out."""
    ledger = check_exact(weights).ledger
    weights.card.base.check(engine.setup.base)
    index = engine.stage("forgotten", sources)
    entries = ledger.find(index["key"].to_numpy())
    # A budget may have cut a file short, so only as much as was learned comes out.
    sizes = np.where(entries >= 0, ledger.sizes[entries], 0)
    learned = resized(index, sizes).filter(sizes > 0)
    if engine.recipe.kind.by_row:
        _check_rows(engine, index.filter(entries < 0))
    _check_files(index, index.filter(entries >= 0), sources)
    if not len(learned):
        raise FaastError("that data was held out to test on and never learned: nothing to forget.")
    write_state(engine.work, "frozen", Sums(), {})
    parts = shards(learned, engine.setup.shard_sizes)
    with Progress("Forgetting", size_of(learned), engine.setup.unit) as progress:
        total = Reduction(engine.pool, engine.work, "forgotten", parts).run("frozen", progress)
    sums, entries = Sums.from_bytes(engine.work.read(total)), entries[entries >= 0]
    result, report = _without(engine, weights, sums, entries, validation, seed)
    if len(entries) < len(index):
        report.notes.append(
            f"{len(index) - len(entries):,} of its {len(index):,} windows are not in the weights. "
            "They lay beyond a limit, or in a part of a long file that has changed since."
        )
    return result, report, ledger.select(entries)


def subtract(engine: Engine, weights: Weights, other: Weights) -> tuple[Weights, Report]:
    """Take out the data that `other` learned, without reading it again."""
    _check_alike(weights.card, other.card)
    ledger, theirs = check_exact(weights).ledger, check_exact(other)
    learned = theirs.ledger.learned
    entries = ledger.find(learned.keys)
    if (entries < 0).any() or ledger.sizes[entries].sum() != learned.size:
        raise FaastError("the weights to subtract hold data that these weights never learned.")
    entries = ledger.find(theirs.ledger.keys)
    return _without(engine, weights, theirs.sums, entries[entries >= 0], (), 0)


def _check_rows(engine: Engine, unknown: pa.Table) -> None:
    if len(unknown):
        (example,) = read_examples(engine.work, unknown.slice(0, 1))
        raise FaastError(
            f"these weights never learned {example['place']} ({len(unknown):,} row(s) in all). "
            "A row is recognised by its content and its label, so give it as it was when learned."
        )


def _check_files(index: pa.Table, known: pa.Table, sources: Sequence[Source]) -> None:
    if len(unknown := np.setdiff1d(index["source"], known["source"])):
        raise FaastError(
            f"these weights never learned {sources[unknown[0]].name} ({len(unknown):,} file(s) in "
            "all). A file is recognised by its whole text, so give it as it was when learned."
        )


def _without(
    engine: Engine,
    weights: Weights,
    sums: Sums,
    entries: np.ndarray,
    validation: Sequence[Source],
    seed: int,
) -> tuple[Weights, Report]:
    old = weights.require_statistics()
    ledger = old.ledger.without(entries)
    if not ledger.size:
        raise FaastError("that is all the data that these weights hold. Delete them instead.")
    step, how = weights.card.step, "was kept, though the forgotten data had a say in it"
    gone = old.ledger.select(entries).learned
    if not np.isin(ledger.learned.steps, gone.steps).all():
        step = float(np.average(ledger.steps, weights=ledger.sizes))
        how = "comes from the remaining parents"
    statistics = Statistics(old.sums - sums, ledger)
    result, report = _solved(engine, weights.card, statistics, step, how, validation, seed)
    if copies := int(np.isin(ledger.learned.keys, gone.keys).sum()):
        report.notes.append(
            f"{copies:,} further copies of that data were learned, and remain. Forget it again, "
            "or give it as many times as it was learned."
        )
    if "readout" in weights.card.recipe.settings:
        report.notes.append(
            "The readout stays as it is. If it was trained on that data, train another."
        )
    report.metrics[f"forgotten_{weights.card.unit}"] = gone.size
    return result, report


def _solved(
    engine: Engine,
    card: Card,
    statistics: Statistics,
    step: float,
    how: str,
    validation: Sequence[Source],
    seed: int,
) -> tuple[Weights, Report]:
    card.base.check(engine.setup.base)
    size = statistics.ledger.size
    held_out = engine.held_out(validation, size, seed)
    if held_out is not None:
        how = "was searched on the validation data"
    write_state(engine.work, "pooled", statistics.sums, {})
    update = Update(
        before="pooled", after="solved", held_out=held_out, step=step if held_out is None else None
    )
    step, report = engine.pool.call(Worker.solve, update, engine.work)
    if "step" in report.metrics:
        report.notes.append(f"The step size, {step:.3g}, {how}.")
    card = _derived(card, size=size, step=step)
    statistics = replace(statistics, sums=read_sums(engine.work, "solved"))
    return Weights(card, read_weights(engine.work, "solved"), statistics), report


def _derived(card: Card, **changes: object) -> Card:
    return replace(card, data=[], parents=[], metrics={}, **changes)


def _check_alike(card: Card, other: Card) -> None:
    card.base.check(other.base)
    for name in ("task", "method", "learning_options", "settings"):
        if (mine := getattr(card.recipe, name)) != (theirs := getattr(other.recipe, name)):
            raise FaastError(
                f"these weights differ in their {name.rpartition('_')[2]}: {mine} and {theirs}."
            )
