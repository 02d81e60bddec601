"""How far to move W and the token rows: the two step sizes with the least loss."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import RectBivariateSpline
from torch import Tensor

from faast_core.protocols import Tensors
from faast_core.shortlist import Shortlist

_STEPS = np.array([0.0, 0.1, 0.25, 0.5, 1.0, 1.5])
_ROW_STEPS = np.array([0.0, 0.06, 0.15, 0.35, 0.8, 2.0])
_LOGITS_IN_CACHE = {"cpu": 2**19, "cuda": 2**27}


@dataclass(frozen=True)
class Move:
    """A direction for W, as left right^T, and one for the weights' rows if they have any."""

    left: Tensor
    right: Tensor
    rows: Tensor | None


def losses(listed: Shortlist, z: Tensor, wanted: Tensor, weights: Tensors, move: Move) -> Tensor:
    """The summed cross-entropy against the distributions `wanted`, at each pair of steps.

    Logits are linear in both, so one product with the head, and two thin ones, serve all. The
    rows' step moves few logits, and the others are summed once for all its sizes.
    """
    logits, thin = listed.logits(z, weights).float(), listed.rows @ move.right.to(listed.rows)
    shifts = ((z @ move.left).to(thin) @ thin.T).float()
    steps, row_steps = (torch.from_numpy(s).to(z.device) for s in (_STEPS, _ROW_STEPS))
    gains = _dot(wanted, logits) + _dot(wanted, shifts) * steps[:, None]
    if move.rows is None:
        partitions = _along(logits, shifts, _STEPS).double().sum(1, keepdim=True)
        return (partitions - gains).expand(-1, len(row_steps))
    pushes, own = listed.scale * z @ move.rows.T, listed.with_rows
    inner = [
        _along(logits[:, own].add(shifts[:, own], alpha=s), pushes, _ROW_STEPS) for s in _STEPS
    ]
    logits[:, own] = -1e30
    partitions = torch.logaddexp(_along(logits, shifts, _STEPS)[:, None], torch.stack(inner))
    return partitions.double().sum(2) - gains - _dot(wanted[:, own], pushes) * row_steps


def least(total: np.ndarray) -> tuple[float, float]:
    """The loss is smooth and convex in the steps, so a spline through a few finds its low."""
    steps, row_steps = np.linspace(0, _STEPS[-1], 301), np.linspace(0, _ROW_STEPS[-1], 401)
    fine = RectBivariateSpline(_STEPS, _ROW_STEPS, total)(steps, row_steps).round(10)
    i, j = np.unravel_index(fine.argmin(), fine.shape)
    return float(steps[i]), float(row_steps[j])


def at(losses: np.ndarray, step: float, row_step: float) -> float:
    return float(RectBivariateSpline(_STEPS, _ROW_STEPS, losses)(step, row_step)[0, 0])


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.vecdot(a, b).double().sum()


def _along(logits: Tensor, shifts: Tensor, steps: np.ndarray) -> Tensor:
    """logsumexp(logits + step shifts), (steps, positions)."""
    parts, at_once = [], max(1, _LOGITS_IN_CACHE[logits.device.type] // logits.shape[1])
    for start, shift in zip(logits.split(at_once), shifts.split(at_once), strict=True):
        moved = (start.add(shift, alpha=step) for step in steps)
        # log_softmax is one fused kernel; logsumexp is four.
        parts.append(torch.stack([m.amax(1) - m.log_softmax(1).amax(1) for m in moved]))
    return torch.cat(parts, 1)
