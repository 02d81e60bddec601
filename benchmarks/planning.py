"""The driver's time and memory to plan a job of OpenWebText2's size, and to record it after."""

import argparse
import resource
import time

import numpy as np
import pyarrow as pa
from ray import cloudpickle

from faast_core.learning import ledger_of
from faast_core.plan import deal, fingerprint
from faast_core.protocols import Schedule
from faast_core.staging import INDEX
from faast_core.tasks.text import TextTask

OPENWEBTEXT2_TOKENS = 15 * 10**9
SCHEDULE = Schedule(rounds=8, round_size=4096, held_out=8192)


def index_of(tokens: int) -> pa.Table:
    """An index as staging would give it, of full windows."""
    row = np.arange(tokens // 1024)
    columns = {"piece": row // 8192, "block": row // 256 % 32, "row": row % 256, "source": row * 0}
    keys = np.random.default_rng(0).integers(2**63, size=len(row))
    rest = {"size": np.full(len(row), 1024), "key": keys, "label": pa.nulls(len(row), pa.string())}
    return pa.table(columns | rest, INDEX)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=OPENWEBTEXT2_TOKENS)
    index, started = index_of(parser.parse_args().tokens), time.perf_counter()
    plan = deal(index, None, SCHEDULE, TextTask.shard_sizes, 0)
    shards = [len(cloudpickle.dumps(shard)) for shards in plan.rounds for shard in shards]
    planned = time.perf_counter()
    fingerprint(index)
    ledger_of(index, plan.learned, 1.0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{len(index):,} windows, {index.nbytes / 1e9:.2f} GB, in {len(shards):,} shards")
    print(f"plan {planned - started:.1f} s, ledger {time.perf_counter() - planned:.1f} s")
    print(f"peak memory {peak / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
