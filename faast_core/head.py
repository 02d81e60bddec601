"""A language model's output head: its input, and its products with the vocabulary."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from faast_core.errors import NON_FINITE, FaastError

_PAD_TO = 64  # fast matrix kernels want the vocabulary to be a multiple of this
_LOGITS_AT_ONCE = {"cpu": 2**25, "cuda": 2**27}
_LOGITS_IN_CACHE = {"cpu": 2**19, "cuda": 2**27}


def linear_head(model: Any) -> nn.Linear:
    head = model.get_output_embeddings()
    if not isinstance(head, nn.Linear) or not head.weight.is_floating_point():
        raise FaastError(f"{type(model).__name__} has no plain linear output head to adapt.")
    return head


class _Reached(Exception):
    """Ends a forward pass at the head, and carries the head's input."""


def head_inputs(model: Any, **inputs: Any) -> Tensor:
    """The head's input z, (batch, time, d), from a stock model. No logits are computed."""

    def stop(_: nn.Module, args: tuple[Tensor, ...]) -> None:
        raise _Reached(args[0])

    with linear_head(model).register_forward_pre_hook(stop):
        try:
            model(**{"use_cache": False, **inputs})
        except _Reached as reached:
            return reached.args[0]
    raise FaastError(f"{type(model).__name__} does not call its output head as a layer.")


def centred_rows(head: nn.Linear) -> Tensor:
    """E: the head's rows less their mean. The softmax is the same, and bfloat16 does better."""
    rows = head.weight.detach().float()
    return rows - rows.mean(0)


def after_head(model: Any) -> tuple[float, Tensor]:
    """The factor and the offsets that make logits of the head's output. Bending it is refused."""
    head = linear_head(model)
    ramp = torch.linspace(-128, 128, head.out_features).to(head.weight)
    ids = torch.zeros(1, 1, dtype=torch.long, device=ramp.device)
    decoder = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}

    def logits_of(output: Tensor) -> Tensor:
        with torch.no_grad(), head.register_forward_hook(lambda *_: output.clone()[None, None]):
            return model(input_ids=ids, **decoder).logits.float().flatten()

    offsets = logits_of(torch.zeros_like(ramp))
    logits = logits_of(ramp) - offsets
    scale, slack = float(logits[-1] / 128), 1e-3 + 0.01 * float(offsets.abs().max())
    if len(logits) != len(ramp) or not torch.allclose(logits, scale * ramp.float(), 0.02, slack):
        raise FaastError(
            f"{type(model).__name__} soft-caps or otherwise changes its logits after the head, "
            "so they are not linear in the head's input. Choose a model of another family."
        )
    return scale, offsets


class Head:
    """The head as logits = z E^T + bias, computed in chunks and never for a whole batch."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        head, (scale, bias) = linear_head(model), after_head(model)
        self.vocabulary, self.width = head.weight.shape
        padding = -self.vocabulary % _PAD_TO
        self._rows = F.pad(centred_rows(head).mul_(scale), (0, 0, 0, padding)).to(dtype)
        if head.bias is not None:
            bias = bias + scale * head.bias.detach().float()
        self._bias, self._scale = bias if bias.any() else None, scale
        if not self._rows.sum().isfinite():
            raise FaastError(NON_FINITE)
        self.device = self._rows.device
        self._chunk = max(1, _LOGITS_AT_ONCE[self.device.type] // len(self._rows))
        self._cached = max(1, _LOGITS_IN_CACHE[self.device.type] // len(self._rows))

    def centre(self, model: Any) -> None:
        """Give the model E for a head. In bfloat16, its own would round the logits too coarsely."""
        rows = self._rows[: self.vocabulary]
        rows = rows if self._scale == 1 else rows / self._scale
        linear_head(model).weight = nn.Parameter(rows, requires_grad=False)

    def rows(self, tokens: Tensor) -> Tensor:
        """E[y]."""
        return self._rows[tokens].float()

    def bias(self, tokens: Tensor) -> Tensor:
        return torch.zeros_like(tokens).float() if self._bias is None else self._bias[tokens]

    def probabilities(self, z: Tensor) -> Tensor:
        return self._logits(z).softmax(-1, dtype=torch.float32)

    def mean_rows(self, z: Tensor) -> Tensor:
        """p E: the row that the head expects."""
        chunks = (self._logits(chunk).softmax(-1) @ self._rows for chunk in z.split(self._chunk))
        return torch.cat(list(chunks)).float()

    def losses(self, z: Tensor, tokens: Tensor) -> Tensor:
        """-log p(y) at each position."""
        pairs = zip(z.split(self._chunk), tokens.split(self._chunk), strict=True)
        return torch.cat(
            [F.cross_entropy(self._logits(part).float(), y, reduction="none") for part, y in pairs]
        )

    def log_partitions(
        self, z: Tensor, shift: Tensor, basis: Tensor, steps: Sequence[float]
    ) -> Tensor:
        """The mean of logsumexp(logits) at z + step * shift basis^T, for each step.

        Logits are linear in the step, so one head product, and one as thin as the basis, serve
        any number of steps.
        """
        totals = torch.zeros(len(steps), dtype=torch.float64, device=self.device)
        thin = self._rows @ basis.to(self._rows.dtype)
        for start, move in zip(z.split(self._chunk), shift.split(self._chunk), strict=True):
            starts = self._logits(start).float().split(self._cached)
            moves = (move.to(self._rows.dtype) @ thin.T).split(self._cached)
            for logits, change in zip(starts, moves, strict=True):
                for i, step in enumerate(steps):
                    moved = logits.add(change, alpha=step)
                    # log_softmax is one fused kernel; logsumexp is four.
                    totals[i] += (moved[:, 0] - moved.log_softmax(-1)[:, 0]).sum()
        return totals / len(z)

    def _logits(self, z: Tensor) -> Tensor:
        logits = z.to(self._rows.dtype) @ self._rows.T
        if self._bias is not None:
            logits[:, : self.vocabulary] += self._bias
        logits[:, self.vocabulary :] = -torch.inf
        return logits
