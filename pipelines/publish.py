"""Score new weights, register them, and decide who is champion."""

import time
from dataclasses import dataclass, field, replace

import pyarrow as pa
from filelock import FileLock
from mlflow.entities.model_registry import ModelVersion

from faast_core.engine import Engine
from faast_core.errors import FaastError
from faast_core.protocols import Report
from faast_core.weights import Weights
from pipelines import registry
from pipelines.home import faast_home
from pipelines.plots import draw
from pipelines.tracking import Run


@dataclass(frozen=True, kw_only=True)
class Result:
    """What a job or a command did."""

    run_id: str | None = None
    model_uri: str
    store: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def publish(
    run: Run,
    engine: Engine,
    weights: Weights,
    report: Report,
    name: str,
    test: pa.Table | None,
    started: float,
    replaces: str | None = None,
) -> Result:
    """`report` is what learning had to tell, and `started` the job's start by `time.monotonic`.

    If the version `replaces` is a champion, the new one is too, whatever its score.
    """
    rival, rival_score = None, None
    if test is not None:
        rival = registry.champion_of(name)
        rivals = _comparable(engine, rival)
        own, *theirs = engine.evaluate(test, [weights.tensors, *(w.tensors for w in rivals)])
        report.update(own)
        rival_score = theirs[0].metrics[engine.recipe.kind.metric] if theirs else None
    for file, plot in report.plots.items():
        run.store.client.log_figure(run.id, draw(plot), f"plots/{file}.png")
    weights = replace(weights, card=replace(weights.card, metrics=report.metrics))
    run.log_metrics(report.metrics)
    version = registry.register(run, weights, name)
    if replaces and _succeeds(version, replaces):
        report.notes.append(_crown(version))
    elif test is not None:
        report.notes.append(_contest(engine, version, report, test, rival, rival_score))
    run.log_metrics({"seconds": time.monotonic() - started})
    return Result(
        run_id=run.id,
        model_uri=registry.uri_of(version),
        store=run.store.name,
        metrics=run.metrics,
        notes=report.notes,
    )


def _comparable(engine: Engine, rival: ModelVersion | None) -> list[Weights]:
    """The rival's weights, if there are any that this engine can score."""
    try:
        weights = registry.fetch(registry.uri_of(rival))[0] if rival else None
        if weights:
            engine.setup.base.check(weights.card.base)
    except FaastError:
        return []
    return [weights] if weights and weights.card.recipe.task == engine.recipe.task else []


def _contest(
    engine: Engine,
    version: ModelVersion,
    report: Report,
    test: pa.Table,
    rival: ModelVersion | None,
    rival_score: float | None,
) -> str:
    """Move the alias if the version beats the base and the champion, and say what happened."""
    kind = engine.recipe.kind
    score = report.metrics[kind.metric]
    if not kind.beats(score, report.metrics[f"base_{kind.metric}"]):
        return "These weights do not beat the base model, so they are not the champion."
    with FileLock(faast_home() / f"champion-{version.name}.lock"):
        present = registry.champion_of(version.name)
        if present and (rival is None or present.version != rival.version):  # it moved meanwhile
            scored = [engine.evaluate(test, [w.tensors])[0] for w in _comparable(engine, present)]
            rival_score = scored[0].metrics[kind.metric] if scored else None
        if present and rival_score is None:
            return (
                f"The champion stays version {present.version}, which cannot be rescored here: it "
                "is of another base model or task, or does not open."
            )
        if present and rival_score is not None and not kind.beats(score, rival_score):
            return (
                f"The champion stays version {present.version}, whose {kind.metric} on this test "
                f"data is {rival_score:.4g}."
            )
        return _crown(version)


def _succeeds(version: ModelVersion, replaced: str) -> bool:
    """Whether `replaced` is the champion here or, if there is none, of the model it is in."""
    champion = registry.champion_of(version.name)
    champion = champion or registry.champion_of(registry.name_in(replaced) or version.name)
    return champion is not None and registry.uri_of(champion) == replaced


def _crown(version: ModelVersion) -> str:
    registry.crown(version)
    return f"This version is now models:/{version.name}@{registry.CHAMPION}."
