"""The pool's processes. Calls cross them as opaque bytes, so only the model's actors load torch."""

import asyncio
import threading
import traceback
from typing import Any

import ray
from ray import cloudpickle
from ray.exceptions import RayError

from faast_core.errors import FaastError, first_line
from pipelines.cluster import restore_home
from pipelines.home import redacted

SLOTS = 2
"""Calls that an actor takes at once: one computes while the other reads or writes."""
_TRIES = 3
PATIENCE_SECONDS = 3600


def outcome(data: bytes) -> Any:
    """The result of a call, or its error raised here."""
    result = cloudpickle.loads(data)
    if isinstance(result, Exception):
        raise result
    return result


def _failure(error: Exception) -> bytes:
    if isinstance(error, OSError):
        error = FaastError(f"a worker cannot use its storage: {redacted(first_line(error))}")
    if isinstance(error, FaastError):
        return cloudpickle.dumps(FaastError(str(error)))
    return cloudpickle.dumps(RuntimeError("".join(traceback.format_exception(error))))


class ModelActor:
    """Holds the frozen model and nothing else, so a restart loses only the calls in flight."""

    def __init__(self) -> None:
        restore_home()
        self._worker, self._loading = None, threading.Lock()

    def load(self, recipe: Any) -> bytes | None:
        """Load the model if need be. Returns what went wrong, if anything.

        Ray cannot restart an actor whose own arguments are large, as a recipe with a readout is.
        """
        from faast_core.worker import Worker

        try:
            with self._loading:
                self._worker = self._worker or Worker(recipe)
        except Exception as error:
            return _failure(error)
        return None

    def run(self, call: bytes) -> bytes | None:
        """None if the actor was restarted, and has to load again."""
        if self._worker is None:
            return None
        try:
            method, args = cloudpickle.loads(call)
            return cloudpickle.dumps(method(self._worker, *args))
        except Exception as error:
            return _failure(error)


class Lender:
    """Gives each call to the least busy actor that is up, and to another if that one dies.

    Ray Data's own actor pool ends with each execution. This one lasts, so the model loads once.
    """

    def __init__(self, actors: list[Any], recipe: Any) -> None:
        self._actors, self._recipe = actors, recipe
        self._busy = [0] * len(actors)
        self._up: set[int] = set()
        self._starting: dict[int, asyncio.Task[None]] = {}
        self._fatal: bytes | None = None
        self._changed = asyncio.Condition()
        for actor in actors:  # begin at once; `_start` hears how it went
            actor.load.remote(recipe)

    async def run(self, call: bytes) -> bytes:
        deaths = 0
        while deaths < _TRIES:
            number = await self._borrow()
            if number is None:
                return self._fatal or _failure(
                    FaastError("the cluster had no room for a worker for an hour. Try again.")
                )
            try:
                if result := await self._actors[number].run.remote(call):
                    return result
                self._up.discard(number)
            except RayError:
                deaths += 1
                self._up.discard(number)
            finally:
                self._busy[number] -= 1
                await self._announce()
        return _failure(
            FaastError(
                f"a worker died {_TRIES} times on the same work, most likely for lack of memory. "
                "Use fewer --workers or a smaller model."
            )
        )

    async def _borrow(self) -> int | None:
        async with self._changed:
            while not self._fatal:
                for number in set(range(len(self._actors))) - self._up - self._starting.keys():
                    self._starting[number] = asyncio.create_task(self._start(number))
                if free := [n for n in sorted(self._up) if self._busy[n] < SLOTS]:
                    number = min(free, key=self._busy.__getitem__)
                    self._busy[number] += 1
                    return number
                try:
                    await asyncio.wait_for(self._changed.wait(), PATIENCE_SECONDS)
                except TimeoutError:
                    if not self._up:
                        break
        return None

    async def _start(self, number: int) -> None:
        try:
            load = self._actors[number].load.options(max_task_retries=_TRIES)
            failure = await load.remote(self._recipe)
        except RayError as error:
            failure = _failure(
                FaastError(f"a worker died while loading the model: {first_line(error)}")
            )
        if failure:
            self._fatal = failure
        else:
            self._up.add(number)
        del self._starting[number]
        await self._announce()

    async def _announce(self) -> None:
        async with self._changed:
            self._changed.notify_all()


def relay(row: dict[str, Any], lender: Any) -> dict[str, Any]:
    """The Ray Data task: pass one call to an actor."""
    return {"number": row["number"], "outcome": ray.get(lender.run.remote(row["call"]))}
