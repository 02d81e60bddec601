"""Learning in this process, with no Ray."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from faast_core.engine import local_engine
from faast_core.errors import FaastError
from faast_core.learning import Settings, run_rounds
from faast_core.progress import log
from faast_core.protocols import Record
from faast_core.recipe import Recipe
from faast_core.selection import Splits, select
from faast_core.weights import Weights


@dataclass(frozen=True)
class Texts:
    """Texts in memory or on their way, which count as one file."""

    name: str
    texts: Iterable[str]
    bytes = 0

    def records(self) -> Iterator[Record]:
        for number, text in enumerate([self.texts] if isinstance(self.texts, str) else self.texts):
            if not isinstance(text, str):
                kind = type(text).__name__
                raise FaastError(f"item {number} of {self.name} is of type {kind}, not a string.")
            yield {"text": text}


def learn(
    texts: Iterable[str],
    model: str | None = None,
    *,
    start: Weights | None = None,
    validation: Iterable[str] | None = None,
    rounds: int | None = None,
    decay: float | None = None,
    seed: int = 0,
) -> Weights:
    """Adapt a causal language model to a list or stream of texts, which is read once.

    `model` is a Hub id or a folder; by default GPT-2, or the model of `start`, the weights to
    continue from. With `rounds=1` the result merges and subtracts exactly. The step size is
    searched on `validation`, or else on a part of `texts`.
    """
    settings = Settings(rounds=rounds, decay=decay, seed=seed)
    if not isinstance(model, str | None):
        raise FaastError("give the model as a string: its Hub id or its folder.")
    if start and start.card.recipe.task != "text":
        raise FaastError(
            "`start` was not learned from running text. Continue it with `--from` in "
            "the job that made it, or a classifier with `Classifier.from_weights`."
        )
    recipe = start.card.recipe.on(model) if start else Recipe.of("text", model=model)
    splits = Splits(
        train=[Texts("`texts`", texts)],
        validation=[] if validation is None else [Texts("`validation`", validation)],
    )
    with local_engine(recipe) as engine:
        known = start.require_statistics().ledger if start else None
        data = select(engine, splits, known, seed=seed)
        learned = run_rounds(engine, data, settings, start)
    for note in data.report.notes + learned.report.notes:
        log.warning(note)
    return learned.weights
