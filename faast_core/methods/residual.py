"""`residual`: one matrix W at the head's input, and token rows, learned from the prediction error.

The key is z, and the value v = E[y] - p E. docs/methods.md has the maths.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from faast_core.anchor import BLOCK_TOKENS, Samples
from faast_core.correction import HEAD, NAMES, ROW_TOKENS, ROWS
from faast_core.language import TokenStates
from faast_core.linalg import shrink, standardising_basis, whiten
from faast_core.methods import search, token_rows
from faast_core.methods.search import Move
from faast_core.protocols import Example, Plot, Report, Schedule, Solution, Tensors
from faast_core.shortlist import LIKELY, LIKELY_TOKENS, Shortlist
from faast_core.sums import Sums
from faast_core.tasks.language import LanguageTask

_ANCHOR_WEIGHT = 0.25
_KEY_DAMPING = 0.3
_VALUE_DAMPING = 0.3
_NOISE_SHARE = 0.7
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
    H = sum v^T v and their count n, which do; q, the count under the squared decay; and, over this
    round alone, its count `recent` and the token rows' g and m, which are not stored."""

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
        weights = self._on_device(weights)

        def on_chunk(listed: Shortlist, z: Tensor, y: Tensor) -> Tensors:
            errors = listed.logits(z, weights).softmax(-1).neg_()
            mass = z.new_zeros(len(self._head.whole({}).tokens))
            mass[listed.tokens] = -errors.sum(0, dtype=torch.float32)
            mass = (mass + y.bincount(minlength=len(mass)))[: self._head.vocabulary] / 2
            errors[torch.arange(len(y)), listed.places(y)] += 1
            v, gradients = _gradients(listed, z, errors, weights)
            counts = dict.fromkeys(("N", "n", "q", "recent"), torch.tensor(len(z)))
            return {"S": z.T @ z, "z": z.sum(0), "H": v.T @ v, "m": mass} | gradients | counts

        return Sums.total(
            part
            for s in states
            for part in self._head.by_chunk(on_chunk, s.keys, s.targets, weights)
        )

    def fade(self, sums: Sums, decay: float) -> Sums:
        return sums.scaled({"G": decay, "H": decay, "n": decay, "q": decay**2, "recent": 0})

    def solve(
        self,
        sums: Sums,
        weights: Tensors,
        held_out: Sequence[TokenStates],
        step: float | None = None,
    ) -> Solution:
        anchor, check, now = self._anchor(int(sums["N"])), None, self._on_device(weights)
        mass = sums.get("m", torch.zeros(self._head.vocabulary))
        if anchor:
            samples, recent = anchor.samples, float(sums["recent"])
            # A small round reads a part of the anchor, another each round, and checks on the next.
            parts = max(1, int(len(samples) // max(_ANCHOR_PART, recent / 16)))
            turn = int(float(sums["N"]) // max(recent, 1))
            check = samples.part(turn + 1, parts)
            if weights:  # otherwise p is p_base, and the anchor's value is zero
                sums += self._pull_back(samples.part(turn, parts), now, _ANCHOR_WEIGHT * recent)
        move, report = self._direction(sums, anchor, now)
        row_step = 0.0
        if step is None:
            step, row_step = self._search(move, now, held_out, check, report)
        report.metrics["step"] = step
        matrix = step * (move.left @ move.right.T).cpu() + weights.get(HEAD, 0)
        solved = {name: weights[name] for name in NAMES if name in weights}
        solved[HEAD] = matrix.contiguous()
        if move.rows is not None:
            solved[ROWS] = weights[ROWS] + row_step * move.rows.cpu()
            report.metrics |= {"row_step": row_step, "rows": len(move.rows)}
        kept = Sums({name: value for name, value in sums.items() if name not in ("g", "m")})
        ahead = token_rows.widened(solved, mass, self._head.width, first=LIKELY not in weights)
        ahead[LIKELY] = mass.argsort(descending=True, stable=True)[:LIKELY_TOKENS].clone()
        return Solution(solved, kept, step, report, ahead)

    def _on_device(self, weights: Tensors) -> Tensors:
        return {name: value.to(self._head.device) for name, value in weights.items()}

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
        """The anchor's share of G and g, with the error p_base - p, counted as `tokens` tokens."""

        def on_chunk(listed: Shortlist, z: Tensor, _: Tensor) -> Tensors:
            errors = listed.logits(z, {}).softmax(-1) - listed.logits(z, weights).softmax(-1)
            return _gradients(listed, z, errors, weights)[1]

        parts = self._head.by_chunk(on_chunk, anchor.keys, anchor.targets, weights)
        return Sums.total(parts).scaled(tokens / len(anchor))

    def _direction(
        self, sums: Sums, anchor: _Anchor | None, weights: Tensors
    ) -> tuple[Move, Report]:
        """D = A C B^T as two thin factors, where C is the whitened G less its noise."""
        s = self._on_device(dict(sums))
        moment, mean = s["S"] / s["N"], s["z"] / s["N"]
        if anchor:
            moment = (moment + _ANCHOR_WEIGHT * anchor.moment) / (1 + _ANCHOR_WEIGHT)
            mean = (mean + _ANCHOR_WEIGHT * anchor.mean) / (1 + _ANCHOR_WEIGHT)
        basis = standardising_basis(moment, mean)
        a = basis @ whiten(basis.T @ moment @ basis, _KEY_DAMPING)
        b = whiten(s["H"] / s["n"], _VALUE_DAMPING)
        cutoff = _NOISE_SHARE * 2 * math.sqrt(len(mean) * s["q"] / s["n"] ** 2)
        left, right, spectrum = shrink(a.T @ (s["G"] / s["n"]) @ b, cutoff)
        rows = None
        if "g" in s:
            rows = token_rows.direction(s["g"], s["m"][weights[ROW_TOKENS]], a) / self._head.scale
        ranks = np.arange(1.0, len(spectrum) + 1).tolist()
        lines = {"spectrum": (ranks, spectrum.tolist()), "cutoff": ([1, ranks[-1]], [cutoff] * 2)}
        plot = Plot("Whitened G and its noise cutoff", "rank", "singular value", lines, log_x=True)
        report = Report({"cutoff": cutoff, "rank": left.shape[1]}, {"spectrum": plot})
        return Move((a @ left).float(), (b @ right).float(), rows), report

    def _search(
        self,
        move: Move,
        weights: Tensors,
        held_out: Sequence[TokenStates],
        anchor: Samples | None,
        report: Report,
    ) -> tuple[float, float]:
        """The steps with the least held-out loss + a quarter of the anchor's loss."""

        def on_text(listed: Shortlist, z: Tensor, y: Tensor) -> Tensor:
            wanted = z.new_zeros(len(z), len(listed.tokens))
            wanted[torch.arange(len(y)), listed.places(y)] = 1
            return search.losses(listed, z, wanted, weights, move)

        def on_anchor(listed: Shortlist, z: Tensor, _: Tensor) -> Tensor:
            wanted = listed.logits(z, {}).softmax(-1, dtype=torch.float32)
            return search.losses(listed, z, wanted, weights, move)

        def mean(run: Any, z: Tensor, y: Tensor) -> np.ndarray:
            parts = list(self._head.by_chunk(run, z, y, weights))
            return (torch.stack(parts).sum(0) / len(z)).cpu().numpy()

        targets = torch.cat([states.targets for states in held_out])
        stride = math.ceil(len(targets) / _SEARCH_TOKENS)
        own = mean(on_text, torch.cat([s.keys for s in held_out])[::stride], targets[::stride])
        harm = mean(on_anchor, anchor.keys, anchor.targets) if anchor else 0
        steps = search.least(own + _ANCHOR_WEIGHT * harm)
        report.metrics["held_out_loss_before"] = float(own[0, 0])
        report.metrics["held_out_loss"] = search.at(own, *steps)
        return steps


def _gradients(
    listed: Shortlist, z: Tensor, errors: Tensor, weights: Tensors
) -> tuple[Tensor, Tensors]:
    """The values v, and G and g, from each position's wanted distribution less its prediction."""
    errors = errors.to(listed.rows)
    v = (errors @ listed.rows).float()
    # g is a product with the vocabulary like the head's, and no solve magnifies its rounding.
    rows = {"g": errors[:, listed.with_rows].T @ z.to(errors)} if ROWS in weights else {}
    return v, {"G": z.T @ v} | rows
