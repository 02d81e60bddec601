"""A change to a language model's output head: the matrix W, and rows for single tokens."""

from collections.abc import Sequence

import torch
from torch import Tensor

from faast_core.protocols import Tensors

HEAD = "head"
"""The name of W, which turns the head's input z into z + z W."""
ROWS, ROW_TOKENS = "rows", "row_tokens"
"""The names of what is added to some of the head's rows, (k, d), and of those tokens, (k,)."""
NAMES = HEAD, ROWS, ROW_TOKENS


def adapted(z: Tensor, weights: Tensors) -> Tensor:
    return z + z @ weights[HEAD].to(z) if HEAD in weights else z


def change(centred: Tensor, weights: Tensors) -> Tensor:
    """What the weights add to the head's matrix, given E."""
    total = centred @ weights[HEAD].to(centred).T
    if ROWS in weights:
        total[weights[ROW_TOKENS]] += weights[ROWS].to(total)
    return total


def blend(parts: Sequence[Tensors], shares: Sequence[float]) -> Tensors:
    """The weights whose change is the weighted sum of the parts' changes."""
    pairs = list(zip(parts, shares, strict=True))
    blended = {HEAD: torch.stack([share * part[HEAD] for part, share in pairs]).sum(0)}
    if with_rows := [(part, share) for part, share in pairs if ROWS in part]:
        listed = torch.cat([part[ROW_TOKENS] for part, _ in with_rows])
        tokens, places = listed.unique(return_inverse=True)
        rows = torch.cat([share * part[ROWS] for part, share in with_rows])
        total = rows.new_zeros(len(tokens), rows.shape[1]).index_add_(0, places, rows)
        blended |= {ROWS: total, ROW_TOKENS: tokens}
    return blended
