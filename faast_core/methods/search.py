"""How far to move W and the token rows: the two step sizes with the least loss."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import RectBivariateSpline
from torch import Tensor

from faast_core.correction import ROW_TOKENS, ROWS, adapted
from faast_core.head import Head
from faast_core.protocols import Tensors

_STEPS = np.array([0.0, 0.1, 0.25, 0.5, 1.0])
_ROW_STEPS = np.array([0.0, 0.06, 0.15, 0.3, 0.6])
_LOGITS_IN_CACHE = {"cpu": 2**19, "cuda": 2**27}


@dataclass(frozen=True)
class Move:
    """A direction for W, as left right^T, and one for the weights' rows if they have any."""

    left: Tensor
    right: Tensor
    rows: Tensor | None


@dataclass(frozen=True)
class Wanted:
    """For each position, the distribution that it should predict: one token, or the base's."""

    keys: Tensor
    mean_rows: Tensor
    """That distribution times E."""
    on_rows: Tensor | None
    """Its values at the tokens that have rows."""


def losses(head: Head, weights: Tensors, move: Move, wanted: Wanted) -> np.ndarray:
    """The mean cross-entropy at each pair of steps, less the share of the head's bias."""
    z = wanted.keys

    def mean(products: Tensor) -> float:
        return products.double().sum().item() / len(z)

    gain = mean(adapted(z, weights) * wanted.mean_rows)
    gain += mean(z @ move.left * (wanted.mean_rows @ move.right)) * _STEPS[:, None]
    if move.rows is not None and wanted.on_rows is not None:
        keys = head.scale * wanted.on_rows.T @ z
        gain = gain + mean(keys * weights[ROWS]) + mean(keys * move.rows) * _ROW_STEPS
    return np.broadcast_to(_log_partitions(head, weights, move, z) - gain, _GRID).copy()


_GRID = len(_STEPS), len(_ROW_STEPS)


def least(total: np.ndarray) -> tuple[float, float]:
    """The loss is smooth and convex in the steps, so a spline through a few finds its low."""
    steps, row_steps = np.linspace(0, _STEPS[-1], 201), np.linspace(0, _ROW_STEPS[-1], 121)
    fine = RectBivariateSpline(_STEPS, _ROW_STEPS, total)(steps, row_steps).round(10)
    i, j = np.unravel_index(fine.argmin(), fine.shape)
    return float(steps[i]), float(row_steps[j])


def at(losses: np.ndarray, step: float, row_step: float) -> float:
    return float(RectBivariateSpline(_STEPS, _ROW_STEPS, losses)(step, row_step)[0, 0])


def _log_partitions(head: Head, weights: Tensors, move: Move, z: Tensor) -> np.ndarray:
    """The mean of logsumexp(logits) at each pair of steps.

    Logits are linear in both, so one head product, and two thin ones, serve all. The rows' step
    moves few logits, and the others are summed once for all its sizes.
    """
    tokens = weights.get(ROW_TOKENS)
    thin = head.projected(move.right)
    cached = max(1, _LOGITS_IN_CACHE[z.device.type] // len(thin))

    def on_chunk(part: Tensor) -> Tensor:
        logits = head.logits(part, weights).float()
        shifts = (part @ move.left).to(thin.dtype) @ thin.T
        if tokens is None or move.rows is None:
            return _along(logits, shifts, _STEPS, cached).double().sum(1, keepdim=True)
        own, own_shifts = logits[:, tokens], shifts[:, tokens]
        rest = _along(logits.index_fill_(1, tokens, -1e30), shifts, _STEPS, cached)
        pushes = head.scale * part @ move.rows.T
        inner = [_along(own.add(own_shifts, alpha=s), pushes, _ROW_STEPS, cached) for s in _STEPS]
        return torch.logaddexp(rest[:, None], torch.stack(inner)).double().sum(2)

    return (torch.stack(head.by_chunk(on_chunk, z)).sum(0) / len(z)).cpu().numpy()


def _along(logits: Tensor, shifts: Tensor, steps: np.ndarray, at_once: int) -> Tensor:
    """logsumexp(logits + step shifts), (steps, positions)."""
    parts = []
    for start, shift in zip(logits.split(at_once), shifts.split(at_once), strict=True):
        moved = (start.add(shift, alpha=step) for step in steps)
        # log_softmax is one fused kernel; logsumexp is four.
        parts.append(torch.stack([m.amax(1) - m.log_softmax(1).amax(1) for m in moved]))
    return torch.cat(parts, 1)
