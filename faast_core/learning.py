"""The one loop: fade the sums, add a round's, solve."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import pyarrow as pa

from faast_core.engine import Engine
from faast_core.errors import FaastError
from faast_core.ledger import Ledger
from faast_core.plan import Plan, deal
from faast_core.progress import Progress, if_slow, log
from faast_core.protocols import Plot, Report
from faast_core.reduce import Reduction, skipped
from faast_core.selection import Selection
from faast_core.staging import size_of
from faast_core.sums import Sums
from faast_core.weights import Card, Statistics, Weights
from faast_core.worker import Update, Worker, read_sums, read_weights, write_state

_FINAL_METRICS = ("alpha", "interpolation_distance")
"""The last round's value of these is the job's."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    rounds: int | None = None
    """At most this many. By default, what the parent was given, or else the method's own."""
    decay: float | None = None
    """The factor on the old sums at each round's start. By default the method's own, or 1 if
    `rounds` is 1."""
    seed: int = 0
    skip_bad: bool = field(default=False, repr=False)
    """Whether to go on without a shard that keeps failing."""

    def __post_init__(self) -> None:
        if self.rounds is not None and self.rounds < 1:
            raise FaastError(f"rounds must be 1 or more, not {self.rounds}.")
        if self.decay is not None and not 0 <= self.decay <= 1:
            raise FaastError(f"decay must be from 0 to 1, not {self.decay}.")
        if self.seed < 0:
            raise FaastError(f"the seed must be 0 or more, not {self.seed}.")


@dataclass(frozen=True)
class Learned:
    weights: Weights
    report: Report
    seconds: float
    """From the first shard's start to the finished weights."""
    size: int
    """The units that were learned in that time: fewer than all, if the job resumed."""


def run_rounds(
    engine: Engine,
    data: Selection,
    settings: Settings,
    parent: Weights | None = None,
    on_round: Callable[[int, dict[str, float]], None] = lambda *_: None,
) -> Learned:
    """Learn from `data`, on top of `parent`. Work that the folder already holds is not repeated."""
    if parent:
        parent.card.base.check(engine.setup.base)
        settings = replace(settings, rounds=settings.rounds or parent.card.rounds)
    plan, size = _plan(engine, data, settings, parent), size_of(data.train)
    old = parent.require_statistics() if parent else Statistics(Sums(), Ledger())
    one_round, schedule = len(plan.rounds) == 1, plan.schedule
    was_exact = parent is None or parent.card.exact
    # Sums that are the frozen model's alone stay so for one more round, solved from the start.
    fresh = not schedule.adaptive or (one_round and was_exact)
    if not fresh:  # nothing is exact here, and the step was searched without them
        plan = replace(plan, joining=plan.joining.slice(0, 0))
    whole = schedule.decay == 1 or (one_round and parent is None)
    write_state(engine.work, "rounds/0", old.sums, parent.tensors if parent and not fresh else {})
    with if_slow("Preparing the model. The first job on a model can take some minutes for this"):
        engine.pool.call(Worker.warm_up, size + old.ledger.size)

    started = time.perf_counter()
    # The held-out part speaks for the new data alone, so the parent's step keeps its share.
    share = old.ledger.size / (old.ledger.size + size) if fresh else 0.0
    older = parent.card.step if parent else 0.0, share
    history, repeated = _rounds(engine, plan, older, settings.skip_bad, on_round)
    last = f"rounds/{len(plan.rounds)}"
    sums, tensors = read_sums(engine.work, last), read_weights(engine.work, last)
    seconds = time.perf_counter() - started

    step, report = history[-1]
    kept = {name: value for name, value in report.metrics.items() if name in _FINAL_METRICS}
    report = Report(
        {"rounds": len(history), **kept}, report.plots | _loss_plot(history), report.notes
    )
    if not any(taken for taken, _ in history):
        report.notes.append(
            "No step helped on held-out data, so nothing was learned. More data is needed."
        )
    rounds = [_kept(engine, plan, number) for number in range(1, len(plan.rounds) + 1)]
    taken, unit = replace(plan, rounds=rounds), engine.setup.unit
    if lost := sum(map(size_of, plan.rounds)) - sum(map(size_of, rounds)):
        shards = sum(map(len, plan.rounds)) - sum(map(len, rounds))
        report.metrics |= {"bad_shards": shards, f"bad_{unit}": lost}
        report.notes.append(f"Skipped {shards:,} shard(s) that kept failing, of {lost:,} {unit}.")
    ledger = old.ledger + ledger_of(data.seen, taken.learned, step)
    card = Card(
        recipe=engine.recipe,
        base=engine.setup.base,
        unit=engine.setup.unit,
        size=ledger.size,
        step=step,
        exact=fresh and was_exact and whole and not schedule.averages,
        rounds=settings.rounds,
    )
    return Learned(
        Weights(card, tensors, Statistics(sums, ledger)), report, seconds, size - lost - repeated
    )


def _plan(engine: Engine, data: Selection, settings: Settings, parent: Weights | None) -> Plan:
    size, unit = size_of(data.train), engine.setup.unit
    schedule = engine.pool.call(Worker.schedule, size)
    if size + (parent.card.size if parent else 0) < schedule.minimum:
        raise FaastError(
            f"there is too little data: {size:,} {unit} to learn from, and this model needs at "
            f"least {schedule.minimum:,}. Give more."
        )
    decay = 1.0 if settings.rounds == 1 else schedule.decay
    schedule = replace(
        schedule,
        rounds=settings.rounds or schedule.rounds,
        decay=decay if settings.decay is None else settings.decay,
    )
    return deal(data.train, data.validation, schedule, engine.setup.shard_sizes, settings.seed)


def _rounds(
    engine: Engine,
    plan: Plan,
    older: tuple[float, float],
    skip_bad: bool,
    on_round: Callable[[int, dict[str, float]], None],
) -> tuple[list[tuple[float, Report]], int]:
    """Each round's step and report, and how many units an earlier attempt had finished."""
    pool, work = engine.pool, engine.work
    reductions = {
        number: Reduction(pool, work, f"partials/{number}", shards)
        for number, shards in enumerate(plan.rounds, 1)
        if not work.has(f"rounds/{number}/done")
    }
    total = sum(size_of(shards) for shards in plan.rounds)
    done = total - sum(reduction.size_left for reduction in reductions.values())
    if done:
        log.info(f"Resuming: {done:,} of {total:,} {engine.setup.unit} were learned already")
    history = []
    with Progress("Learning", total, engine.setup.unit, done) as progress:
        for number in range(1, len(plan.rounds) + 1):
            before, after = f"rounds/{number - 1}", f"rounds/{number}"
            if number in reductions:
                partial = reductions[number].run(before, progress, skip_bad)
                update = Update(
                    before=before,
                    after=after,
                    partial=partial,
                    decay=plan.schedule.decay,
                    held_out=plan.held_out,
                    joining=plan.joining,
                    older=older,
                    last=number == len(plan.rounds),
                )
                step, report = pool.call(Worker.solve, update, work)
                work.write(f"{after}/done", json.dumps({"step": step, **asdict(report)}).encode())
                for spent in (f"partials/{number}", f"{before}/sums", f"{before}/weights"):
                    work.remove(spent)
            saved = json.loads(work.read(f"{after}/done"))
            report = Report(saved["metrics"], notes=saved["notes"])
            report.plots |= {name: Plot(**plot) for name, plot in saved["plots"].items()}
            history.append((saved["step"], report))
            on_round(number, saved["metrics"])
    return history, done


def _kept(engine: Engine, plan: Plan, number: int) -> list[pa.Table]:
    """A round's shards, less those that were skipped."""
    shards = plan.rounds[number - 1]
    bad = skipped(engine.work, f"partials/{number}")
    return [shard for i, shard in enumerate(shards) if i not in bad]


def _loss_plot(history: list[tuple[float, Report]]) -> dict[str, Plot]:
    metrics = [report.metrics for _, report in history]
    if "held_out_loss" not in metrics[0]:
        return {}
    losses = [metrics[0]["held_out_loss_before"], *(each["held_out_loss"] for each in metrics)]
    line = {"held-out loss": ([float(number) for number in range(len(losses))], losses)}
    return {"held_out_loss": Plot("Held-out loss by round", "round", "nats", line)}


def ledger_of(seen: pa.Table, learned: pa.Table, step: float) -> Ledger:
    """What was learned, and with size 0 what was set aside, so that no later job learns it."""
    keys, all_keys = learned["key"].to_numpy(), seen["key"].to_numpy()
    ledger = Ledger(keys, learned["size"].to_numpy(), np.full(len(keys), step, np.float32))
    aside = all_keys[ledger.find(all_keys) < 0]
    return ledger + Ledger(aside, np.zeros(len(aside), np.int32), np.zeros(len(aside), np.float32))
