"""Whitening and spectral filters, in float64."""

import torch
from torch import Tensor


def whiten(moment: Tensor, damping: float) -> Tensor:
    """U (lambda + damping * mean(lambda))^-1/2, for moment = U diag(lambda) U^T."""
    values, vectors = torch.linalg.eigh(moment)
    values = values.clamp_min(0)
    return vectors * (values + damping * values.mean()).clamp_min(1e-30).rsqrt()


def standardising_basis(moment: Tensor, mean: Tensor) -> Tensor:
    """M, (d, d + 1), such that z M is z standardised, with a constant beside it.

    z u stands in for the constant 1, which keeps the map linear in z and so foldable.
    """
    eye = torch.eye(len(mean)).to(moment)
    deviation = (moment.diagonal() - mean**2).clamp_min(1e-8).sqrt()
    u = torch.linalg.solve(moment + 1e-9 * moment.diagonal().mean() * eye, mean)
    return torch.cat([(eye - torch.outer(u, mean)) / deviation, u[:, None]], dim=1)


def shrink(matrix: Tensor, cutoff: float) -> tuple[Tensor, Tensor, Tensor]:
    """L and R, where L R^T has `cutoff` taken off each singular value, and the values before."""
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    rank = int((values > cutoff).sum())
    return left[:, :rank] * (values[:rank] - cutoff), right[:rank].T, values
