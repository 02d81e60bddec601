"""What the tasks of language models share: lines of tokens, scored by perplexity."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa
import torch

from faast_core.errors import FaastError
from faast_core.language import LanguageModel, TokenStates, perplexity
from faast_core.protocols import Example, Report, Tensors
from faast_core.sequences import Line


class LanguageTask(ABC):
    unit_tokens: ClassVar[int]
    """About how many tokens are learned from one unit."""

    def __init__(self, model: str, revision: str | None, device: torch.device) -> None:
        self.language = LanguageModel.load(model, revision, device)
        self.base = self.language.base

    @abstractmethod
    def lines(self, examples: Sequence[Example]) -> list[Line]: ...

    def encode(self, examples: Sequence[Example]) -> Iterator[TokenStates]:
        return self.language.encode(self.lines(examples))

    def score(self, examples: Sequence[Example], candidates: Sequence[Tensors]) -> list[pa.Table]:
        losses, positions = self._losses(self.lines(examples), candidates)
        return [pa.table({"loss": [loss], "positions": [positions]}) for loss in losses]

    def report(self, scores: pa.Table, weights: Tensors) -> Report:
        positions = scores["positions"].to_numpy().sum()
        if not positions:
            raise FaastError("the test data has under two tokens. Give more with --test.")
        metrics = {"perplexity": perplexity(scores["loss"].to_numpy().sum(), positions)}
        return Report(metrics | (self.language.drift(weights) if weights else {}))

    def _losses(self, lines: list[Line], candidates: Sequence[Tensors]) -> tuple[np.ndarray, int]:
        parts = self.language.map(lambda batch: self.language.losses(batch, candidates), lines)
        positions = sum(len(line.ids) - line.start for line in lines)
        return sum(parts, np.zeros(len(candidates))), positions
