"""The trained part of the paper's memories: a token scorer and a readout P for each site."""

import hashlib
from dataclasses import replace

import safetensors.torch

from faast_core.errors import FaastError
from faast_core.protocols import Tensors
from faast_core.recipe import Recipe
from faast_core.weights import Weights

SCORER = "scorer/"
READOUT = "readout/"


def carrying(recipe: Recipe, readout: Tensors) -> Recipe:
    """The recipe with these tensors, and with their hash among its settings."""
    data = safetensors.torch.save(readout)
    return replace(recipe.tuned(readout=hashlib.sha256(data).hexdigest()[:16]), readout=data)


def with_readout(recipe: Recipe, holder: Weights) -> Recipe:
    """The recipe with the readout that `holder` was learned with, on that same revision."""
    theirs = holder.card.recipe
    if theirs.readout is None:
        raise FaastError("the weights in --readout hold no readout. `faast readout` trains one.")
    if recipe.model == theirs.model:
        recipe = replace(recipe, revision=theirs.revision)
    return replace(recipe.tuned(readout=theirs.settings["readout"]), readout=theirs.readout)
