"""An engine on Ray, with a work folder that outlives a crash."""

import hashlib
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from faast_core.engine import Engine
from faast_core.errors import FaastError
from faast_core.progress import log
from faast_core.recipe import Recipe
from faast_core.storage import Folder
from faast_core.worker import Setup, Worker
from pipelines.cluster import connected
from pipelines.home import faast_home

if TYPE_CHECKING:
    from pipelines.pool import RayPool

_KEPT_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True, kw_only=True)
class Compute:
    workers: int | None = None
    device: str = "auto"


@contextmanager
def ray_engine(
    recipe: Recipe, compute: Compute, identity: object
) -> Iterator[tuple[Engine, "RayPool"]]:
    """Start the pool. `identity` is all else that the work depends on: data and settings."""
    with connected():
        from pipelines.pool import RayPool

        pool = RayPool(recipe, compute.workers, compute.device)
        each = "a GPU" if pool.shape.gpus else f"{pool.shape.cpus} CPU(s)"
        log.info("Loading %s on %d worker(s) with %s each", recipe.model, pool.size, each)
        # Through `map`, so that Ray Data's own processes start while the model loads.
        (_, setup), _ = pool.map(_setup, range(2))
        key = repr((recipe, setup.base.revision, bool(pool.shape.gpus), identity))
        with _work_folder(hashlib.sha256(key.encode()).hexdigest()[:24]) as work:
            yield Engine(recipe, pool, setup, work), pool


def _setup(worker: Worker, _: int) -> Setup:
    return worker.setup()


@contextmanager
def _work_folder(key: str) -> Iterator[Folder]:
    """The folder holds the user's text as tokens, so it is private and kept only for resuming."""
    root = faast_home() / "work"
    root.mkdir(parents=True, exist_ok=True, mode=0o700)
    for stale in root.glob("*/"):
        with suppress(Timeout, FileNotFoundError), FileLock(f"{stale}.lock", timeout=0):
            if time.time() - stale.stat().st_mtime > _KEPT_SECONDS:
                shutil.rmtree(stale)
    for twin in count():  # the same job may be running already
        work, lock = Folder(root / f"{key}-{twin}"), FileLock(root / f"{key}-{twin}.lock")
        try:
            lock.acquire(timeout=0.5)
        except Timeout:
            continue
        try:
            yield work
        except FaastError:
            if not any(map(work.has, ("rounds/1", "partials", "training"))):
                work.remove()
            raise
        else:
            work.remove()
        finally:
            lock.release()
        return
