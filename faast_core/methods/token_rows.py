"""Token rows: a correction of its own for the head row of each token that a corpus leans on."""

import torch
import torch.nn.functional as F
from torch import Tensor

from faast_core.correction import ROW_TOKENS, ROWS
from faast_core.protocols import Tensors

MOST_ROWS = 4096
"""So that neither sums nor weights grow with the vocabulary."""
_MOST_JOBS = 4
_LEAST_MASS = 1.0
_DAMPING = 100.0


def direction(errors: Tensor, mass: Tensor, whitening: Tensor) -> Tensor:
    """g_w A A^T / (m_w + 100), for each row w."""
    return ((errors / (mass[:, None] + _DAMPING)) @ (whitening @ whitening.T)).float()


def widened(weights: Tensors, mass: Tensor, width: int, first: bool) -> Tensors:
    """The rows so far, and rows of zeros for the tokens that were most seen or expected.

    A job that continues others has room for rows of its own after its `first` round.
    """
    tokens = weights.get(ROW_TOKENS, torch.zeros(0, dtype=torch.long))
    rows = weights.get(ROWS, torch.zeros(0, width))
    masses, order = mass.index_fill(0, tokens, 0).sort(descending=True, stable=True)
    room = min(MOST_ROWS, (_MOST_JOBS if first else 1) * MOST_ROWS - len(tokens))
    new = order[masses >= _LEAST_MASS][: max(0, room)].sort().values
    if not len(tokens) + len(new):
        return {}
    return {ROW_TOKENS: torch.cat([tokens, new]), ROWS: F.pad(rows, (0, 0, 0, len(new)))}
