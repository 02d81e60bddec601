"""`residual`: one matrix W at the head's input, and token rows, learned from the prediction error.

The key is z, and the value v = E[y] - p E. docs/methods.md has the maths.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from faast_core.anchor import BLOCK_TOKENS, Samples
from faast_core.correction import HEAD, ROW_TOKENS, ROWS
from faast_core.head import Expected
from faast_core.language import TokenStates
from faast_core.linalg import shrink, standardising_basis, whiten
from faast_core.methods import search, token_rows
from faast_core.methods.search import Move, Wanted
from faast_core.protocols import Example, Plot, Report, Schedule, Solution, Tensors
from faast_core.sums import Sums
from faast_core.tasks.language import LanguageTask

_ANCHOR_WEIGHT = 0.25
_KEY_DAMPING = 0.1
_VALUE_DAMPING = 0.3
_NOISE_SHARE = 0.7
_LARGE_ANCHOR_FROM = 100_000
_ANCHOR_PART = 2048
_ROUND_TOKENS = 4096
_SEARCH_TOKENS = 8192


@dataclass(frozen=True)
class _Anchor:
    samples: Samples
    partitions: Tensor
    moment: Tensor
    mean: Tensor


class Residual:
    """Sums: S = sum z^T z, `z` = sum z and their count N, which never decay; G = sum z^T v,
    H = sum v^T v and their count n, which do; q, the count under the squared decay; and, over this
    round alone, its count `recent` and the token rows' g and m."""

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

        def parts() -> Iterator[Tensors]:
            for batch in states:
                z, expected = batch.keys, self._head.expected(batch.keys, weights)
                wanted = self._next_tokens(z, batch.targets, weights)
                v = wanted.mean_rows - expected.mean_rows
                seen = batch.targets.bincount(minlength=self._head.vocabulary)
                counts = dict.fromkeys(("N", "n", "q", "recent"), torch.tensor(len(z)))
                yield {"S": z.T @ z, "z": z.sum(0), "H": v.T @ v, "m": (seen + expected.mass) / 2}
                yield _errors(wanted, expected) | counts

        return Sums.total(parts())

    def fade(self, sums: Sums, decay: float) -> Sums:
        return sums.scaled({"G": decay, "H": decay, "n": decay, "q": decay**2, "recent": 0, "m": 0})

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
            recent = float(sums["recent"])
            # A small round reads a part of the anchor, another each round, and checks on the next.
            parts = max(1, int(len(anchor.samples) // max(_ANCHOR_PART, recent / 16)))
            turn = int(float(sums["N"]) // max(recent, 1))
            check = self._base_predictions(anchor, slice((turn + 1) % parts, None, parts), now)
            if weights:  # otherwise p is p_base, and the anchor's value is zero
                wanted = self._base_predictions(anchor, slice(turn % parts, None, parts), now)
                pull = _errors(wanted, self._head.expected(wanted.keys, now))
                sums += Sums(pull).scaled(_ANCHOR_WEIGHT * recent / len(wanted.keys))
        move, report = self._direction(sums, anchor, now)
        row_step = 0.0
        if step is None:
            step, row_step = self._search(move, now, held_out, check, report)
        report.metrics["step"] = step
        matrix = step * (move.left @ move.right.T).cpu() + weights.get(HEAD, 0)
        solved = weights | {HEAD: matrix.contiguous()}
        if move.rows is not None:
            solved[ROWS] = weights[ROWS] + row_step * move.rows.cpu()
            report.metrics |= {"row_step": row_step, "rows": len(move.rows)}
        kept = Sums({name: value for name, value in sums.items() if name != "g"})
        ahead = token_rows.widened(solved, mass, self._head.width)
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
            z, partitions = samples.keys.double(), self._head.log_partitions(samples.keys)
            self._anchors[blocks] = _Anchor(samples, partitions, z.T @ z / len(z), z.mean(0))
        return self._anchors[blocks]

    def _next_tokens(self, z: Tensor, targets: Tensor, weights: Tensors) -> Wanted:
        own = (targets[:, None] == weights[ROW_TOKENS]).float() if ROWS in weights else None
        return Wanted(z, self._head.rows(targets), own)

    def _base_predictions(self, anchor: _Anchor, part: slice, weights: Tensors) -> Wanted:
        z, own = anchor.samples.keys[part], None
        if ROWS in weights:
            own = self._head.base_probabilities(z, anchor.partitions[part], weights[ROW_TOKENS])
        return Wanted(z, anchor.samples.mean_rows[part], own)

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
        anchor: Wanted | None,
        report: Report,
    ) -> tuple[float, float]:
        """The steps with the least held-out loss + a quarter of the anchor's loss."""
        targets = torch.cat([states.targets for states in held_out])
        stride = math.ceil(len(targets) / _SEARCH_TOKENS)
        keys, targets = torch.cat([states.keys for states in held_out])[::stride], targets[::stride]
        own = search.losses(self._head, weights, move, self._next_tokens(keys, targets, weights))
        own -= self._head.bias(targets).mean().item()
        harm = search.losses(self._head, weights, move, anchor) if anchor else 0
        steps = search.least(own + _ANCHOR_WEIGHT * harm)
        report.metrics["held_out_loss_before"] = float(own[0, 0])
        report.metrics["held_out_loss"] = search.at(own, *steps)
        return steps


def _errors(wanted: Wanted, expected: Expected) -> Tensors:
    """G and, if there are token rows, g."""
    errors = {"G": wanted.keys.T @ (wanted.mean_rows - expected.mean_rows)}
    if wanted.on_rows is not None:
        errors["g"] = (wanted.on_rows - expected.on_rows).T @ wanted.keys
    return errors
