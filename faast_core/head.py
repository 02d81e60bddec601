"""A language model's output head: its input, and its products with the vocabulary."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from faast_core.correction import ROW_TOKENS, ROWS, adapted
from faast_core.device import on_each_core
from faast_core.errors import NON_FINITE, FaastError
from faast_core.protocols import Tensors

Result = TypeVar("Result")
_PAD_TO = 64  # fast matrix kernels want the vocabulary to be a multiple of this
_LOGITS_AT_ONCE = {"cpu": 2**25, "cuda": 2**27}
_STRIDE, _FLOOR = 16, 5e-4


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


@dataclass(frozen=True)
class Expected:
    mean_rows: Tensor
    """p E, (n, d)."""
    on_rows: Tensor
    """p at the tokens that have rows, (n, k)."""
    mass: Tensor
    """The sum of p over the positions, (vocabulary,)."""


class Head:
    """The head as logits = z E^T + bias, computed in chunks and never for a whole batch."""

    def __init__(self, model: Any, dtype: torch.dtype) -> None:
        head, (scale, bias) = linear_head(model), after_head(model)
        self.vocabulary, self.width = head.weight.shape
        padding = -self.vocabulary % _PAD_TO
        self._rows = F.pad(centred_rows(head).mul_(scale), (0, 0, 0, padding)).to(dtype)
        if head.bias is not None:
            bias = bias + scale * head.bias.detach().float()
        self._bias, self.scale = bias if bias.any() else None, scale
        if not self._rows.sum().isfinite():
            raise FaastError(NON_FINITE)
        self.device = self._rows.device
        self._chunk = max(1, _LOGITS_AT_ONCE[self.device.type] // len(self._rows))

    def centre(self, model: Any) -> None:
        """Give the model E for a head. In bfloat16, its own would round the logits too coarsely."""
        rows = self._rows[: self.vocabulary]
        rows = rows if self.scale == 1 else rows / self.scale
        linear_head(model).weight = nn.Parameter(rows, requires_grad=False)

    def rows(self, tokens: Tensor) -> Tensor:
        """E[y]."""
        return self._rows[tokens].float()

    def bias(self, tokens: Tensor) -> Tensor:
        return torch.zeros_like(tokens).float() if self._bias is None else self._bias[tokens]

    def projected(self, basis: Tensor) -> Tensor:
        """E basis."""
        return self._rows @ basis.to(self._rows.dtype)

    def by_chunk(self, run: Callable[..., Result], *columns: Tensor) -> list[Result]:
        """`run` on as many positions at a time as there is room for the logits of."""
        chunks = list(zip(*(column.split(self._chunk) for column in columns), strict=True))
        return on_each_core(lambda chunk: run(*chunk), chunks)

    def logits(self, z: Tensor, weights: Tensors) -> Tensor:
        logits = adapted(z, weights).to(self._rows.dtype) @ self._rows.T
        if ROWS in weights:
            own = (self.scale * z).to(logits.dtype) @ weights[ROWS].to(logits).T
            logits[:, weights[ROW_TOKENS]] += own
        if self._bias is not None:
            logits[:, : self.vocabulary] += self._bias
        logits[:, self.vocabulary :] = -torch.inf
        return logits

    def expected(self, z: Tensor, weights: Tensors) -> Expected:
        """What the head predicts. On a CPU, p E is exact only for the base model."""
        tokens = weights.get(ROW_TOKENS, slice(0))
        product = _sketched if weights and self.device.type == "cpu" else torch.matmul

        def on_chunk(part: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            p = self.logits(part, weights).softmax(-1)
            mass = p.sum(0, keepdim=True, dtype=torch.float32)[:, : self.vocabulary]
            return product(p, self._rows).float(), p[:, tokens].float().clone(), mass

        mean_rows, on_rows, mass = map(torch.cat, zip(*self.by_chunk(on_chunk, z), strict=True))
        return Expected(mean_rows, on_rows, mass.sum(0))

    def log_partitions(self, z: Tensor) -> Tensor:
        """The base model's logsumexp(logits) at each position."""
        return torch.cat(self.by_chunk(lambda part: self.logits(part, {}).float().logsumexp(1), z))

    def base_probabilities(self, z: Tensor, log_partitions: Tensor, tokens: Tensor) -> Tensor:
        """p_base at some tokens only."""
        logits = (z.to(self._rows.dtype) @ self._rows[tokens].T).float() + self.bias(tokens)
        return logits.sub_(log_partitions[:, None]).exp_()

    def losses(self, z: Tensor, tokens: Tensor, weights: Tensors) -> Tensor:
        """-log p(y) at each position."""
        pairs = zip(z.split(self._chunk), tokens.split(self._chunk), strict=True)
        return torch.cat(
            [
                F.cross_entropy(self.logits(x, weights).float(), y, reduction="none")
                for x, y in pairs
            ]
        )


def _sketched(p: Tensor, rows: Tensor) -> Tensor:
    """p E from a sixteenth of the products, without bias, and continuous in p.

    What stands above a floor is sparse, and is taken whole. Of the rest, each position takes
    every sixteenth token, which adds at most _STRIDE * _FLOOR to the variance of its error.
    """
    if len(rows) < _STRIDE / _FLOOR:
        return p @ rows
    positions, tokens = (p > _FLOOR).nonzero(as_tuple=True)
    starts = torch.searchsorted(positions.contiguous(), torch.arange(len(p)))
    above = p[positions, tokens] - _FLOOR
    total = F.embedding_bag(tokens, rows, starts, mode="sum", per_sample_weights=above).float()
    for i in range(_STRIDE):
        below = p[i::_STRIDE, i::_STRIDE].clamp(max=_FLOOR)
        total[i::_STRIDE] += _STRIDE * (below @ rows[i::_STRIDE])
    return total
