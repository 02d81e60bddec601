"""A learning job: plan, learn, evaluate, register."""

import re
import time
from dataclasses import asdict, dataclass, field, replace

from faast_core.catalog import KINDS, Recipe
from faast_core.errors import FaastError
from faast_core.learning import Settings, run_rounds
from faast_core.plan import fingerprint
from faast_core.progress import log
from faast_core.selection import select
from faast_core.staging import size_of
from faast_core.weights import Weights
from pipelines import registry
from pipelines.home import redacted
from pipelines.inputs import Inputs
from pipelines.publish import Result, publish
from pipelines.session import Compute, ray_engine
from pipelines.tracking import tracked


@dataclass(frozen=True)
class Limits:
    """In the task's unit. None is no limit."""

    train: int | None = None
    test: int | None = None


@dataclass(frozen=True, kw_only=True)
class Job:
    title: str
    task: str
    inputs: Inputs
    default_model: str
    model: str | None = None
    method: str | None = None
    name: str | None = None
    start: str | None = None
    """The URI of weights to continue from."""
    settings: Settings = field(default_factory=Settings)
    limits: Limits = field(default_factory=Limits)
    cpu_limits: Limits | None = None
    """These apply instead if there is no GPU."""
    compute: Compute = field(default_factory=Compute)


def run_job(job: Job, started: float) -> Result:
    with tracked(job.title) as run:
        splits = job.inputs.splits(KINDS[job.task].columns)
        parent, parent_uri = registry.fetch(job.start, True) if job.start else (None, None)
        recipe = _recipe(job, parent)
        name = registry.check_name(
            job.name or registry.name_in(parent_uri) or _default_name(job, recipe)
        )
        run.log_params({"job": job.title, "model": recipe.model, "method": recipe.method})
        run.log_params({"name": name, "parent": parent_uri, **asdict(job.settings)})
        run.log_params(job.inputs.arguments)
        identity = splits, job.settings, job.limits, job.cpu_limits, parent and parent.card
        with ray_engine(recipe, job.compute, identity) as (engine, shape):
            unit, limits = engine.setup.unit, job.limits
            if job.cpu_limits and not shape.gpus:
                limits = job.cpu_limits
                log.info(
                    f"No GPU and no limits given: using --max-{unit} {limits.train} "
                    f"--max-test-{unit} {limits.test}. Give `all` to read everything."
                )
            staging = time.perf_counter()
            known = parent.require_statistics().ledger if parent else None
            data = select(engine, splits, known, limits.train, limits.test, job.settings.seed)
            staging = time.perf_counter() - staging
            run.log_params(
                {
                    "revision": engine.setup.base.revision,
                    "data_fingerprint": fingerprint(data.seen),
                    f"max_{unit}": limits.train or "all",
                    f"max_test_{unit}": limits.test or "all",
                    "workers": shape.workers,
                    "device": "cuda" if shape.gpus else "cpu",
                }
            )
            learned = run_rounds(
                engine,
                data,
                job.settings,
                parent,
                lambda number, metrics: run.log_metrics(
                    {f"round_{key}": value for key, value in metrics.items()}, number
                ),
            )
            report = data.report
            report.update(learned.report)
            report.metrics[unit] = size_of(data.train)
            report.metrics[f"learn_{unit}_per_second"] = learned.size / (staging + learned.seconds)
            card = replace(
                learned.weights.card,
                data=[*(parent.card.data if parent else []), redacted(job.inputs.data or "")],
                parents=[parent_uri] if parent_uri else [],
            )
            weights = replace(learned.weights, card=card)
            return publish(run, engine, weights, report, name, data.test, started)


def _recipe(job: Job, parent: Weights | None) -> Recipe:
    if parent:
        recipe = parent.card.recipe
        if (job.task, job.method or recipe.method) != (recipe.task, recipe.method):
            raise FaastError(
                f"{job.start} was learned by `{recipe.method}` on {recipe.task}, and can only be "
                "continued in the same way."
            )
        return recipe.on(job.model)
    method = job.method or next(iter(KINDS[job.task].methods))
    return Recipe(job.task, method, "").on(job.model or job.default_model)


def _default_name(job: Job, recipe: Recipe) -> str:
    return f"{job.title}-" + re.sub(r"[^\w.]+", "-", recipe.model.rsplit("/", 1)[-1]).lower()
