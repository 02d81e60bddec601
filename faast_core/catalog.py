"""The only table from names to tasks and methods. Their modules load on first use."""

from dataclasses import dataclass, field, replace
from inspect import signature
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
    model: str
    """The default."""
    columns: dict[str, tuple[str, ...]]
    """For each field of a record, the input first, the column names that are taken to hold it."""
    by_row: bool
    """Whether each record stands alone, to be drawn and forgotten alone. If not, files do."""
    predictor: str
    """The class that uses the weights: see `protocols.Predictor`."""
    use: str
    """The `faast` command that tries the weights, with {} for their URI."""
    metric: str
    higher_is_better: bool
    guards: tuple[str, ...] = ()
    """Further metrics, in the same direction, in which a champion is no worse than the base."""
    optional: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """As `columns`, for fields that a record may lack."""

    def predictor_class(self) -> Any:
        return resolve_name(self.predictor)

    def beats(self, score: float, rival: float) -> bool:
        return score > rival if self.higher_is_better else score < rival


TEXT_COLUMNS = ("text", "content", "body", "document", "article", "abstract", "sentence")
MESSAGE_COLUMNS = (*TEXT_COLUMNS, "message", "description", "review", "comment", "question")
IMAGE_COLUMNS = ("image", "img", "photo", "picture", "image_path", "file_name", "filename", "path")
_LABEL_COLUMNS = ("label", "class", "category", "intent", "sentiment", "target")

STRUCTURED_COLUMNS = ("translation", "messages", "conversations", "conversation")
_PROMPT_COLUMNS = ("prompt", "instruction", "question", "source", "input", *STRUCTURED_COLUMNS)
_RESPONSE_COLUMNS = ("response", "completion", "output", "answer", "target", *STRUCTURED_COLUMNS)
_LANGUAGE_METHODS = {
    "residual": "faast_core.methods.residual:Residual",
    "paper": "faast_core.methods.memories:Memories",
}
_LABEL_METHODS = {
    "gaussian": "faast_core.methods.gaussian:Gaussian",
    "paper": "faast_core.methods.pinv:Pinv",
}

_LABELLED_TEXTS = Kind(
    task="faast_core.tasks.labels:LabelsTask",
    methods=_LABEL_METHODS | {"memories": "faast_core.methods.label_memories:LabelMemories"},
    model="sentence-transformers/all-MiniLM-L6-v2",
    columns={"text": MESSAGE_COLUMNS, "label": _LABEL_COLUMNS},
    by_row=True,
    predictor="faast_core.labelling:TextLabeller",
    use="predict {} --data DATA --output labels.csv",
    metric="accuracy",
    higher_is_better=True,
)
KINDS = {
    "text": Kind(
        task="faast_core.tasks.text:TextTask",
        methods=_LANGUAGE_METHODS,
        model="openai-community/gpt2",
        columns={"text": TEXT_COLUMNS},
        by_row=False,
        predictor="faast_core.generation:Generator",
        use='generate {} "The"',
        metric="perplexity",
        higher_is_better=False,
    ),
    "pairs": Kind(
        task="faast_core.tasks.pairs:PairsTask",
        methods=_LANGUAGE_METHODS,
        model="google/flan-t5-base",
        columns={"prompt": _PROMPT_COLUMNS, "response": _RESPONSE_COLUMNS},
        optional={"context": ("input", "context"), "system": ("system", "system_prompt")},
        by_row=True,
        predictor="faast_core.generation:Responder",
        use="generate {} PROMPT",
        metric="chrf",  # BLEU is 0 for responses of under four words
        guards=("bleu",),
        higher_is_better=True,
    ),
    "labelled-texts": _LABELLED_TEXTS,
    "labelled-images": replace(
        _LABELLED_TEXTS,
        methods=_LABEL_METHODS,
        model="timm/resnet50_clip.openai",
        columns={"image": IMAGE_COLUMNS, "label": _LABEL_COLUMNS},
        predictor="faast_core.labelling:ImageLabeller",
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
    settings: dict[str, Any] = field(default_factory=dict)
    """For the method."""
    readout: bytes | None = field(default=None, repr=False)
    """Trained tensors that the method learns with, as a safetensors file. Inference needs none."""

    def __post_init__(self) -> None:
        if self.task not in KINDS:
            raise FaastError(f"this release has no task named {self.task}. Upgrade faast.")
        if self.method not in self.kind.methods:
            known = ", ".join(self.kind.methods)
            raise FaastError(f"{self.task} has no method named {self.method}. It has: {known}.")

    @staticmethod
    def of(
        task: str, method: str | None = None, model: str | None = None, **options: Any
    ) -> "Recipe":
        """A pinned recipe, with the task's defaults for what is not given."""
        kind, given = KINDS[task], {name: value for name, value in options.items() if value}
        return Recipe(task, method or next(iter(kind.methods)), "", None, given).on(
            model or kind.model
        )

    @property
    def kind(self) -> Kind:
        return KINDS[self.task]

    @property
    def learning_options(self) -> dict[str, Any]:
        """The options that weights depend on: not those for generating with them."""
        return {k: v for k, v in self.options.items() if k not in ("num_beams", "max_new_tokens")}

    def on(self, model: str | None) -> "Recipe":
        """This recipe with another model, if one is given, pinned to what that name means now."""
        from faast_core.hub import resolve_commit

        if model is None or model == self.model:
            return self
        if Path(model).is_dir():
            return replace(self, model=str(Path(model).resolve()), revision=None)
        return replace(self, model=model, revision=resolve_commit(model, None))

    def tuned(self, **settings: Any) -> "Recipe":
        """This recipe with the settings that are not None, if its method has them."""
        given = {name: value for name, value in settings.items() if value is not None}
        if not given:
            return self
        known = signature(self._method_class()).parameters
        if unknown := given.keys() - known:
            raise FaastError(
                f"--{min(unknown)} does not apply to `{self.method}` on {self.task}. "
                "Leave it out, or choose another --method."
            )
        chosen = {k: v for k, v in (self.settings | given).items() if v != known[k].default}
        return replace(self, settings=chosen)

    def parameters(self) -> dict[str, Any]:
        """The defaults of `Predictor.predict`, which follow the job's."""
        defaults = self.kind.predictor_class().parameters
        return {name: self.options.get(name, value) for name, value in defaults.items()}

    def study(self, **options: Any) -> Any:
        """See `selection.Study`."""
        on_keys = self.kind.methods[self.method] in _LABEL_METHODS.values()
        name = "study:LabelStudy" if on_keys else "language_study:LanguageStudy"
        return resolve_name(f"faast_core.{name}")(**options)

    def _method_class(self) -> Any:
        return resolve_name(self.kind.methods[self.method])

    def build(self, device: Any) -> tuple[Any, Any]:
        """Load the model, and return the task and the method."""
        task = resolve_name(self.kind.task)(self.model, self.revision, device, **self.options)
        readout = {"readout": self.readout} if "readout" in self.settings else {}
        return task, self._method_class()(task, **self.settings | readout)
