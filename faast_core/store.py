"""Weights on disk: safetensors plus versioned JSON."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import safetensors.numpy
import safetensors.torch

from faast_core.base import Base
from faast_core.errors import FaastError, first_line
from faast_core.layout import (
    CARD,
    FORMAT,
    LEDGER,
    READOUT,
    STATISTICS,
    SUMS,
    WEIGHTS,
    damaged,
    read_fields,
)
from faast_core.ledger import Ledger
from faast_core.recipe import Recipe
from faast_core.storage import replacing
from faast_core.sums import Sums
from faast_core.weights import Card, Statistics, Weights


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """A draft that becomes `folder` when the block ends well. Nothing is ever overwritten."""
    folder = folder.expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FaastError(f"{folder} exists and is not an empty folder. Choose another.")
    with replacing(folder) as draft:
        draft.mkdir()
        yield draft


def save(weights: Weights, folder: Path) -> None:
    card = asdict(weights.card)
    readout = card["recipe"].pop("readout")
    files = {WEIGHTS: safetensors.torch.save(weights.tensors)}
    if weights.statistics:
        files[SUMS] = weights.statistics.sums.to_bytes()
        files[LEDGER] = safetensors.numpy.save(vars(weights.statistics.ledger))
        if readout:
            files[READOUT] = readout
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    files[CARD] = json.dumps({"format_version": FORMAT, "sha256": hashes, **card}).encode()
    with new_folder(folder) as draft:
        for name, data in files.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_bytes(data)


def load(folder: str | Path) -> Weights:
    """Open saved weights, with their statistics if the folder has them."""
    if str(folder).startswith("models:/"):
        raise FaastError(f"{folder} is in the MLflow registry: open it with `pipelines.load`.")
    folder = Path(folder).expanduser()
    fields = read_fields(folder)
    try:
        hashes = fields.pop("sha256")
        card = Card(
            **fields | {"recipe": Recipe(**fields["recipe"]), "base": Base(**fields["base"])}
        )
    except (KeyError, TypeError) as error:
        raise damaged(folder / CARD, first_line(error)) from error

    def read(name: str) -> bytes:
        data = (folder / name).read_bytes() if (folder / name).is_file() else b""
        if hashlib.sha256(data).hexdigest() != hashes.get(name):
            raise damaged(folder / name, f"its SHA-256 is not the one in {CARD}")
        return data

    statistics = None
    if (folder / STATISTICS).exists():
        ledger = Ledger(**safetensors.numpy.load(read(LEDGER)))
        statistics = Statistics(Sums.from_bytes(read(SUMS)), ledger)
        if READOUT in hashes:
            card = replace(card, recipe=replace(card.recipe, readout=read(READOUT)))
    return Weights(card, safetensors.torch.load(read(WEIGHTS)), statistics)
