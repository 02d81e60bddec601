"""A pool of model actors on Ray, fed by Ray Data."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
import ray.data
from ray import cloudpickle

from faast_core.errors import FaastError
from faast_core.progress import log
from faast_core.recipe import Recipe
from pipelines.actors import PATIENCE_SECONDS, SLOTS, Lender, ModelActor, outcome, relay

_CORES_FOR_A_WORKER = 8
# Without these, glibc gives each large tensor back to the kernel, and page faults eat the speed.
ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**34),
    "MALLOC_ARENA_MAX": "1",
}


@dataclass(frozen=True)
class Shape:
    workers: int
    cpus: int
    """For each worker, as are `gpus`."""
    gpus: int

    @property
    def variables(self) -> dict[str, str]:
        """The environment of a process that runs the model."""
        threads = dict.fromkeys(("OMP_NUM_THREADS", "RAYON_NUM_THREADS"), str(max(1, self.cpus)))
        return ALLOCATOR | threads | ({} if self.gpus else {"CUDA_VISIBLE_DEVICES": ""})


def shape_of(
    nodes: list[dict[str, float]], free: dict[str, float], workers: int | None, device: str
) -> Shape | None:
    """The pool that suits the cluster's free resources, or None while its CPUs are taken."""
    on_gpus = [node for node in nodes if node.get("GPU")]
    if device == "cuda" and not on_gpus:
        raise FaastError("--device cuda was asked for, but Ray sees no GPU. Use --device cpu.")
    if on_gpus and device != "cpu":
        gpus = int(free.get("GPU", 0))
        if gpus < (workers or 1):
            raise FaastError(
                f"{workers or 1} GPU(s) are needed and {gpus} are free. Wait, ask for fewer "
                "--workers, or use --device cpu."
            )
        shares = [node.get("CPU", 0) // node["GPU"] for node in on_gpus]
        return Shape(workers or gpus, int(min(*shares, free.get("CPU", 0) // (workers or gpus))), 1)
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    if sum(cores) < (workers or 1):
        raise FaastError(
            f"{workers or 1} worker(s) need a CPU each, and Ray has {sum(cores)}. "
            "Ask for fewer --workers."
        )
    available = int(free.get("CPU", 0))
    if available < (workers or 1):
        return None
    if workers is None:
        most = min(cores) // max(1, min(cores) // _CORES_FOR_A_WORKER)
        workers = max(1, min(available // most, sum(count // most for count in cores)))
    each = available // workers
    while sum(count // each for count in cores) < workers:  # a worker cannot span nodes
        each -= 1
    return Shape(workers, each, 0)


class RayPool:
    """See `faast_core.worker.Pool`. The actors end with the driver's connection to Ray."""

    def __init__(self, recipe: Recipe, workers: int | None, device: str) -> None:
        self.shape = shape = _await_shape(workers, device)
        self.size = shape.workers
        actor = ray.remote(ModelActor).options(
            num_cpus=shape.cpus,
            num_gpus=shape.gpus,
            max_restarts=-1,
            max_concurrency=SLOTS,
            runtime_env={"env_vars": shape.variables},
        )
        self._actors: list[Any] = [actor.remote() for _ in range(shape.workers)]
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        # The lender and the relays take no CPU, so they run though the actors hold them all.
        self._beside_driver: dict[str, Any] = {"num_cpus": 0, "label_selector": here}
        lender = ray.remote(Lender).options(**self._beside_driver)
        self._lender: Any = lender.remote(self._actors, recipe)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        logging.getLogger("ray.data").setLevel(logging.ERROR)

    def close(self) -> None:
        """Give the actors' CPUs and GPUs back before the job ends."""
        for actor in self._actors:
            ray.kill(actor)

    def call(self, method: Callable[..., Any], *args: Any) -> Any:
        return outcome(ray.get(self._lender.run.remote(cloudpickle.dumps((method, args)))))

    def map(
        self, method: Callable[..., Any], items: Sequence[Any], *args: Any
    ) -> Iterator[tuple[int, Any]]:
        if len(items) < 2:
            yield from ((0, self.call(method, item, *args)) for item in items)
            return
        calls = [
            {"number": number, "call": cloudpickle.dumps((method, (item, *args)))}
            for number, item in enumerate(items)
        ]
        results = ray.data.from_items(calls, override_num_blocks=len(calls)).map(
            partial(relay, lender=self._lender),
            compute=ray.data.TaskPoolStrategy(size=min(SLOTS * self.size, len(calls))),
            **self._beside_driver,
        )
        batches: Any = results.iter_batches(
            batch_size=None, prefetch_batches=0, batch_format="pyarrow"
        )
        for batch in batches:
            for row in batch.to_pylist():
                yield row["number"], outcome(row["outcome"])


def _await_shape(workers: int | None, device: str) -> Shape:
    if workers is not None and workers < 1:
        raise FaastError(f"--workers must be 1 or more, not {workers}.")
    for second in range(PATIENCE_SECONDS):
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if shape := shape_of(nodes, ray.available_resources(), workers, device):
            return shape
        if second % 60 == 2:
            log.info("Waiting for other jobs to free the cluster's CPUs")
        time.sleep(1)
    raise FaastError("other jobs held the cluster's CPUs for an hour. Try again when they end.")
