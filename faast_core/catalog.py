"""The only table from names to tasks and methods. Their modules load on first use."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from faast_core.errors import FaastError


@dataclass(frozen=True)
class Kind:
    """A kind of task."""

    task: str
    methods: dict[str, str]
    """The first is the default."""
    columns: dict[str, tuple[str, ...]]
    """For each field of a record, the column names that are taken to hold it."""
    predictor: str
    """The class that uses the weights: see `protocols.Predictor`."""
    metric: str
    higher_is_better: bool

    def predictor_class(self) -> Any:
        return resolve_name(self.predictor)

    def beats(self, score: float, rival: float) -> bool:
        return score > rival if self.higher_is_better else score < rival


DEFAULT_LANGUAGE_MODEL = "openai-community/gpt2"
TEXT_COLUMNS = ("text", "content", "body", "document", "article", "abstract", "sentence")

KINDS = {
    "text": Kind(
        task="faast_core.tasks.text:TextTask",
        methods={"residual": "faast_core.methods.residual:Residual"},
        columns={"text": TEXT_COLUMNS},
        predictor="faast_core.generation:Generator",
        metric="perplexity",
        higher_is_better=False,
    ),
}


@dataclass(frozen=True)
class Recipe:
    """All that is needed to build a task and its method again, in any process."""

    task: str
    method: str
    model: str
    revision: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """For the task."""

    def __post_init__(self) -> None:
        if self.task not in KINDS:
            raise FaastError(f"this release has no task named {self.task}. Upgrade faast.")
        if self.method not in self.kind.methods:
            known = ", ".join(self.kind.methods)
            raise FaastError(f"{self.task} has no method named {self.method}. It has: {known}.")

    @property
    def kind(self) -> Kind:
        return KINDS[self.task]

    def on(self, model: str | None) -> "Recipe":
        """This recipe with another model, if one is given, pinned to what that name means now."""
        from faast_core.hub import resolve_commit

        if model is None or model == self.model:
            return self
        if Path(model).is_dir():
            return replace(self, model=str(Path(model).resolve()), revision=None)
        return replace(self, model=model, revision=resolve_commit(model, None))

    def build(self, device: Any) -> tuple[Any, Any]:
        """Load the model, and return the task and the method."""
        task = resolve_name(self.kind.task)(self.model, self.revision, device, **self.options)
        return task, resolve_name(self.kind.methods[self.method])(task)
