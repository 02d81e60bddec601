"""The lender's choices. tests/cluster has the same on real actors."""

import asyncio
from types import SimpleNamespace

import pytest
from ray.exceptions import RayError

from faast_core.errors import FaastError, Interrupted, KeepsFailing
from pipelines import lender
from pipelines.actors import Outcome


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    monkeypatch.setattr(lender, "_TICK_SECONDS", 0.01)
    monkeypatch.setattr(lender, "_LATE_SECONDS", 0.02)


def actor(run):
    async def loaded():
        return True

    async def load():
        return None

    methods = {"run": run, "is_loaded": loaded, "load": load, "quit": lambda: asyncio.sleep(0.2)}
    return SimpleNamespace(**{name: SimpleNamespace(remote=f) for name, f in methods.items()})


def outcomes(runs, calls):
    async def main():
        lending = lender.Lender([actor(run) for run in runs], (), None)
        each = (lending.run(call, 0, number) for number, call in enumerate(calls))
        return await asyncio.wait_for(asyncio.gather(*each), 30)

    return asyncio.run(main())


async def echo(call):
    await asyncio.sleep(0.005)
    return Outcome(call)


def test_a_straggler_is_outrun():
    async def straggle(call):
        await asyncio.sleep(3600)

    calls = [bytes([i]) for i in range(8)]
    assert [outcome.data for outcome in outcomes([straggle, echo], calls)] == calls


def test_a_sick_device_is_restarted_and_no_call_is_blamed():
    async def sick(_):
        return Outcome.of_error(RuntimeError("CUDA error: uncorrectable ECC error"))

    calls = [bytes([i]) for i in range(8)]
    assert [outcome.data for outcome in outcomes([sick, echo], calls)] == calls


def test_a_call_that_kills_its_actor_fails_alone_after_three_tries():
    seen, deaths = [], []

    async def run(call):
        seen.append(call)
        before = len(deaths)
        await asyncio.sleep(0.005)
        if call == b"poison":
            deaths.append(call)
        await asyncio.sleep(0.005)
        if len(deaths) > before:
            raise RayError
        return Outcome(call)

    first, *rest = outcomes([run], [b"poison", b"a", b"b", b"c"])
    with pytest.raises(KeepsFailing, match="died 3 times"):
        first.value()
    assert seen.count(b"poison") == 3
    assert [outcome.data for outcome in rest] == [b"a", b"b", b"c"]


@pytest.mark.parametrize(
    ("error", "tries", "kind"),
    [
        (OSError(28, "No space left on device"), 3, Interrupted),
        (RuntimeError("CUDA error"), 3, KeepsFailing),
        (FaastError("line 7 is not JSON"), 1, FaastError),
    ],
)
def test_only_what_may_pass_is_tried_again(error, tries, kind):
    seen = []

    async def run(call):
        seen.append(call)
        return Outcome.of_error(error)

    with pytest.raises(FaastError, match=error.args[-1]) as raised:
        outcomes([run], [b""])[0].value()
    assert (len(seen), raised.type) == (tries, kind)
