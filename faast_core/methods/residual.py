"""`residual`: one matrix W at the head's input, learned from the prediction error.

The key is z, and the value v = E[y] - p E. docs/methods.md has the maths.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from torch import Tensor

from faast_core.anchor import BLOCK_TOKENS, Samples
from faast_core.folding import HEAD, adapted
from faast_core.language import TokenStates
from faast_core.linalg import shrink, standardising_basis, whiten
from faast_core.protocols import Example, Plot, Report, Schedule, Solution, Tensors
from faast_core.sums import Sums
from faast_core.tasks.language import LanguageTask

_ANCHOR_WEIGHT = 0.25
_KEY_DAMPING = 0.1
_VALUE_DAMPING = 0.3
_NOISE_SHARE = 0.7
_STEPS = (0.0, 0.1, 0.25, 0.5, 1.0)
_LARGE_ANCHOR_FROM = 100_000
_ANCHOR_PART = 2048
_ROUND_TOKENS = 4096
_SEARCH_TOKENS = 8192


@dataclass(frozen=True)
class _Anchor:
    samples: Samples
    moment: Tensor
    mean: Tensor


class Residual:
    """Sums: S = sum z^T z, `z` = sum z and their count N, which never decay; G = sum z^T v,
    H = sum v^T v and their count n, which do; q, the count under the squared decay; and `recent`,
    the count in this round."""

    def __init__(self, task: LanguageTask) -> None:
        self._task, self._head, self._sampler = task, task.language.head, task.language.sampler
        self._anchors: dict[int, _Anchor] = {}

    def schedule(self, size: int) -> Schedule:
        each = self._task.unit_tokens
        searched = _SEARCH_TOKENS // 2 if each == 1 and size < 2**20 else _SEARCH_TOKENS
        return Schedule(
            # Below twice the width the filter keeps nothing, but a few long pairs may reach that.
            minimum=2 * self._head.width if each == 1 else 1,
            rounds=8,
            round_size=_ROUND_TOKENS // each,
            decay=0.5,
            held_out=searched // each,
            adaptive=True,
        )

    def warm_up(self, size: int) -> None:
        self._anchor(size * self._task.unit_tokens)

    def encode(self, examples: Sequence[Example]) -> Iterator[TokenStates]:
        return self._task.encode(examples)

    def measure(self, states: Iterable[TokenStates], weights: Tensors) -> Sums:
        weights = {name: value.to(self._head.device) for name, value in weights.items()}

        def parts() -> Iterator[Tensors]:
            for batch in states:
                z = batch.keys
                v = self._head.rows(batch.targets) - self._head.mean_rows(adapted(z, weights))
                counts = dict.fromkeys(("N", "n", "q", "recent"), torch.tensor(len(z)))
                yield {"S": z.T @ z, "z": z.sum(0), "G": z.T @ v, "H": v.T @ v, **counts}

        return Sums.total(parts())

    def fade(self, sums: Sums, decay: float) -> Sums:
        return sums.scaled({"G": decay, "H": decay, "n": decay, "q": decay**2, "recent": 0.0})

    def solve(
        self,
        sums: Sums,
        weights: Tensors,
        held_out: Sequence[TokenStates],
        step: float | None = None,
    ) -> Solution:
        anchor, check = self._anchor(int(sums["N"])), None
        if anchor:
            samples, recent = anchor.samples, float(sums["recent"])
            # A small round reads a part of the anchor, another each round, and checks on the next.
            parts = max(1, int(len(samples) // max(_ANCHOR_PART, recent / 16)))
            turn = int(float(sums["N"]) // max(recent, 1))
            check = samples.part(turn + 1, parts)
            if weights:  # otherwise p is p_base, and the anchor's value is zero
                sums += self._pull_back(samples.part(turn, parts), weights, _ANCHOR_WEIGHT * recent)
        direction, report = self._direction(sums, anchor)
        if step is None:
            step, metrics = self._search(direction, weights, held_out, check)
            report.metrics |= metrics
        report.metrics["step"] = step
        matrix = step * (direction[0] @ direction[1].T).cpu() + (weights[HEAD] if weights else 0)
        return Solution({HEAD: matrix.contiguous()}, sums, step, report)

    def _anchor(self, size: int) -> _Anchor | None:
        """The anchor for a corpus of this many tokens. An encoder-decoder model has none."""
        if not self._sampler:
            return None
        blocks = 1 if size < _LARGE_ANCHOR_FROM else 16384 // BLOCK_TOKENS
        if blocks not in self._anchors:
            samples = self._sampler.blocks(range(1, 1 + blocks))
            z = samples.keys.double()
            self._anchors[blocks] = _Anchor(samples, z.T @ z / len(z), z.mean(0))
        return self._anchors[blocks]

    def _pull_back(self, anchor: Samples, weights: Tensors, tokens: float) -> Sums:
        """The anchor's share of G, with the value (p_base - p) E, counted as `tokens` tokens."""
        values = anchor.mean_rows - self._head.mean_rows(adapted(anchor.keys, weights))
        return Sums({"G": anchor.keys.T @ values}).scaled(tokens / len(anchor))

    def _direction(
        self, sums: Sums, anchor: _Anchor | None
    ) -> tuple[tuple[Tensor, Tensor], Report]:
        """D = A C B^T as two thin factors, where C is the whitened G less its noise."""
        s = {name: value.to(self._head.device) for name, value in sums.items()}
        moment, mean = s["S"] / s["N"], s["z"] / s["N"]
        if anchor:
            moment = (moment + _ANCHOR_WEIGHT * anchor.moment) / (1 + _ANCHOR_WEIGHT)
            mean = (mean + _ANCHOR_WEIGHT * anchor.mean) / (1 + _ANCHOR_WEIGHT)
        basis = standardising_basis(moment, mean)
        a = basis @ whiten(basis.T @ moment @ basis, _KEY_DAMPING)
        b = whiten(s["H"] / s["n"], _VALUE_DAMPING)
        cutoff = _NOISE_SHARE * 2 * math.sqrt(len(mean) * s["q"] / s["n"] ** 2)
        left, right, spectrum = shrink(a.T @ (s["G"] / s["n"]) @ b, cutoff)
        ranks = np.arange(1.0, len(spectrum) + 1).tolist()
        lines = {"spectrum": (ranks, spectrum.tolist()), "cutoff": ([1, ranks[-1]], [cutoff] * 2)}
        plot = Plot("Whitened G and its noise cutoff", "rank", "singular value", lines, log_x=True)
        metrics = {"cutoff": cutoff, "rank": left.shape[1]}
        return ((a @ left).float(), (b @ right).float()), Report(metrics, {"spectrum": plot})

    def _search(
        self,
        direction: tuple[Tensor, Tensor],
        weights: Tensors,
        held_out: Sequence[TokenStates],
        anchor: Samples | None,
    ) -> tuple[float, dict[str, float]]:
        """The step in [0, 1] with the least held-out loss + a quarter of the anchor's loss."""

        def losses(keys: Tensor, wanted_rows: Tensor) -> np.ndarray:
            z, shift = adapted(keys, weights), keys @ direction[0]
            move = shift @ direction[1].T
            start, slope = ((x * wanted_rows).double().sum(1).mean().item() for x in (z, move))
            partitions = self._head.log_partitions(z, shift, direction[1], _STEPS).cpu().numpy()
            return partitions - start - slope * np.array(_STEPS)

        targets = torch.cat([states.targets for states in held_out])
        stride = math.ceil(len(targets) / _SEARCH_TOKENS)
        keys, targets = torch.cat([states.keys for states in held_out])[::stride], targets[::stride]
        own = losses(keys, self._head.rows(targets))
        own -= self._head.bias(targets).mean().item()
        # The loss is smooth and convex in the step, so a spline through a few values finds its low.
        total = own + _ANCHOR_WEIGHT * losses(anchor.keys, anchor.mean_rows) if anchor else own
        steps = np.linspace(0, 1, 201)
        step = float(steps[CubicSpline(_STEPS, total)(steps).argmin()])
        after = float(CubicSpline(_STEPS, own)(step))
        return step, {"held_out_loss_before": float(own[0]), "held_out_loss": after}
