"""Pin a model's name to a revision. This needs neither torch nor transformers."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import RevisionResolutionError
from safetensors import SafetensorError

from faast_core.errors import FaastError, first_line


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn a library's failure to load the model `name` into a message for the user."""
    try:
        yield
    except (OSError, ValueError, SafetensorError, RevisionResolutionError) as error:
        raise FaastError(
            f"cannot load the model {name}: {first_line(error)} "
            "Give a Hub id that this machine can reach, or a folder with safetensors weights."
        ) from error


def resolve_commit(name: str, revision: str | None) -> str | None:
    """The Hub commit that `revision` (by default the latest) stands for; None for a folder."""
    if Path(name).is_dir():
        return None
    with loading(name):
        return huggingface_hub.resolve_revision(name, revision=revision).resolved
