"""A classifier's weights: one row for each class, over the key and its random features."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from faast_core.errors import FaastError
from faast_core.protocols import Tensors

CLASS = "class/"
"""Starts the name of each class's tensor, in sums and in weights."""
PROJECTION = "projection"
NO_CLASSES = "these weights hold no class. Learn from labelled examples first."


def class_names(tensors: Mapping[str, Tensor]) -> list[str]:
    """The classes of some sums or weights, in the order that every table and matrix uses."""
    return sorted(name.removeprefix(CLASS) for name in tensors if name.startswith(CLASS))


def class_rows(tensors: Mapping[str, Tensor], names: Sequence[str]) -> Tensor:
    return torch.stack([tensors[CLASS + name] for name in names])


def features(keys: Tensor, projection: Tensor | None) -> Tensor:
    """[k, |k R|]. Beside k, the absolute values span what random ReLU features do."""
    if projection is None:
        return keys
    return torch.cat([keys, (keys @ projection.to(keys)).abs()], 1)


def as_weights(names: Sequence[str], rows: Tensor, projection: Tensor | None = None) -> Tensors:
    """`rows` is (classes, features + 1), with the bias last."""
    weights = {CLASS + name: row.float().clone() for name, row in zip(names, rows, strict=True)}
    return weights if projection is None else weights | {PROJECTION: projection}


def logits(keys: Tensor, weights: Tensors) -> Tensor:
    """(keys, classes); their softmax is the predicted probabilities."""
    if not (names := class_names(weights)):
        raise FaastError(NO_CLASSES)
    rows = class_rows(weights, names).to(keys)
    return features(keys, weights.get(PROJECTION)) @ rows[:, :-1].T + rows[:, -1]
