"""One round of OpenWebText2 for GPT2-XL on 64 H100s, in real time, with the GPUs played by timers.

The plan, the lender, the tree, the files, the folds and the solve's algebra are the product's.
All folds share this machine, where on a cluster each has a worker's cores.
"""

import argparse
import asyncio
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, as_completed
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import torch

from benchmarks.job import under_allocator
from benchmarks.planning import OPENWEBTEXT2_TOKENS, SCHEDULE, index_of
from faast_core.methods.residual import Residual
from faast_core.methods.token_rows import MOST_ROWS
from faast_core.plan import shards
from faast_core.progress import Progress
from faast_core.reduce import Reduction
from faast_core.staging import size_of
from faast_core.storage import Folder
from faast_core.sums import Sums
from faast_core.tasks.text import TextTask
from faast_core.worker import Worker, write_state
from pipelines.actors import Outcome
from pipelines.lender import Lender

WIDTH, VOCABULARY = 1600, 50257
_SEARCHED_TOKENS = 8192 + 2 * 16384
"""The held-out part, and the anchor for its pull and for its loss."""


class Actor:
    """Takes a shard's time, and then has its partial appear. Folds are real."""

    def __init__(self, partial: Path, rate: float, write_seconds: float) -> None:
        self._partial, self._rate, self._write_seconds = partial, rate, write_seconds
        self._device = asyncio.Lock()
        self.run = SimpleNamespace(remote=self._run)
        self.load = SimpleNamespace(remote=lambda: asyncio.sleep(0))
        self.is_loaded = SimpleNamespace(remote=lambda: asyncio.sleep(0, True))

    async def _run(self, call: Any) -> Outcome:
        method, args = call
        if method is Worker.fold:
            await asyncio.to_thread(method, None, *args)
        else:
            (name, shard), work, _ = args
            async with self._device:
                await asyncio.sleep(size_of(shard) / self._rate)
            await asyncio.sleep(self._write_seconds)
            (work.path / name).hardlink_to(self._partial)
        return Outcome(b"")


class Pool:
    def __init__(self, actors: list[Actor]) -> None:
        self.size, self._loop = len(actors), asyncio.new_event_loop()
        self._lender: Any = Lender(actors, (), None)
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.ended = 0.0

    def beside(self, method: Callable[..., Any], *args: Any) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(self._lender.beside((method, args)), self._loop)

    def map(self, method: Any, items: Sequence[Any], *args: Any, **_: Any) -> Iterator[Any]:
        calls = (self._lender.run((method, (item, *args)), 0, i) for i, item in enumerate(items))
        futures = {asyncio.run_coroutine_threadsafe(c, self._loop): i for i, c in enumerate(calls)}
        yield from ((futures[future], None) for future in as_completed(futures))
        self.ended = time.perf_counter()


def partial_sums() -> Sums:
    z, v = torch.randn(2, 2 * WIDTH, WIDTH, dtype=torch.float64)
    counts = dict.fromkeys(("N", "n", "q", "recent"), float(len(z)))
    rows = {"g": torch.randn(MOST_ROWS, WIDTH), "m": torch.ones(VOCABULARY)}
    return Sums({"S": z.T @ z, "z": z.sum(0), "G": z.T @ v, "H": v.T @ v} | rows | counts)


def solve_seconds(work: Folder, total: str) -> float:
    """Reading, the algebra on this machine's CPUs, and writing."""
    head = SimpleNamespace(device="cpu", width=WIDTH, vocabulary=VOCABULARY, scale=1.0)
    method = Residual(cast(Any, SimpleNamespace(language=SimpleNamespace(head=head, sampler=None))))
    weights = {"rows": torch.zeros(MOST_ROWS, WIDTH), "row_tokens": torch.arange(MOST_ROWS)}
    started = time.perf_counter()
    solution = method.solve(Sums.from_bytes(work.read(total)), weights, [], 0.1)
    write_state(work, "after", solution.sums, solution.weights)
    return time.perf_counter() - started


def main() -> None:
    under_allocator()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=64)
    parser.add_argument("--rate", type=float, default=146_000, help="tokens a second of each")
    args = parser.parse_args()
    parts = shards(index_of(OPENWEBTEXT2_TOKENS // SCHEDULE.rounds), TextTask.shard_sizes)
    threads, held = torch.get_num_threads(), []
    with tempfile.TemporaryDirectory() as folder:
        work, sums, started = Folder(Path(folder)), partial_sums(), time.perf_counter()
        work.write("partial", data := sums.to_bytes())
        writing = time.perf_counter() - started
        pool: Any = Pool(
            [Actor(work.path / "partial", args.rate, writing) for _ in range(args.gpus)]
        )
        (files := work.path / "round").mkdir()
        progress = Progress("Reducing", size_of(parts), "tokens")
        progress.advance = lambda units: held.append(len(list(files.iterdir())))
        torch.set_num_threads(1)
        started = time.perf_counter()
        total = Reduction(pool, work, "round", parts).run("before", progress)
        reduced = time.perf_counter()
        torch.set_num_threads(threads)
        assert Sums.from_bytes(work.read(total))["N"] == len(parts) * sums["N"]
        ideal = size_of(parts) / args.gpus / args.rate
        losses = {
            "uneven ends": pool.ended - started - ideal,
            "last folds": reduced - pool.ended,
            "solve": solve_seconds(work, total),
            "search, at the model's rate": _SEARCHED_TOKENS / args.rate,
        }
    print(f"{len(parts)} partials of {len(data) / 1e6:.0f} MB; at most {max(held)} at once")
    print(f"{ideal:.1f} s of computing;", *(f"{k} {v:.1f} s;" for k, v in losses.items()))
    print(f"overhead: {sum(losses.values()) / (ideal + sum(losses.values())):.1%}")


if __name__ == "__main__":
    main()
