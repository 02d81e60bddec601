"""Choose what a job learns from, checks its steps on and is tested on."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from faast_core.engine import Engine
from faast_core.errors import FaastError
from faast_core.ledger import Ledger
from faast_core.parts import Source
from faast_core.plan import draw_shots, first, set_aside
from faast_core.protocols import Report, Tensors
from faast_core.staging import size_of
from faast_core.weights import Weights

_TEST_SHARE = 10
_TEST_SHARE_AT_MOST = 4
_TEST_MOST = 2**18
_VALIDATION_SHARE = 8


@dataclass(frozen=True, kw_only=True)
class Splits:
    train: Sequence[Source] = ()
    validation: Sequence[Source] = ()
    test: Sequence[Source] | None = None
    """Empty: hold out a part of `train`. None: there is no test."""

    @property
    def files(self) -> list[Source]:
        return [*self.train, *self.validation, *(self.test or ())]


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Indexes of staged examples."""

    train: pa.Table
    validation: pa.Table | None
    test: pa.Table | None
    seen: pa.Table
    """Everything taken from the training files, a test part included."""
    report: Report = field(default_factory=Report)


@dataclass(frozen=True)
class Trial:
    """How new weights are to be scored."""

    test: pa.Table | None
    tensors: Tensors
    """What is scored: the weights or, if they learned the test data too, the same without it."""
    findings: Report = field(default_factory=Report)
    """Figures that stand in the place of that one score's."""
    others: dict[str, Tensors] = field(default_factory=dict)
    """Weights to score beside them, by name."""


@dataclass(frozen=True, kw_only=True)
class Study(ABC):
    """What a job does around its learning.

    With `shots`, the weights are the first episode's, and the score is the mean of all.
    """

    shots: int | None = None
    episodes: int = 1
    baselines: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        if self.episodes < 1 or (self.shots is not None and self.shots < 1):
            raise FaastError("--shots and --episodes must be 1 or more.")
        if self.episodes > 1 and not self.shots:
            raise FaastError("--episodes needs --shots, the examples that an episode learns.")

    @abstractmethod
    def prepare(self, engine: Engine, data: Selection) -> Selection:
        """What is to be learned."""

    @abstractmethod
    def finish(self, engine: Engine, data: Selection, weights: Weights) -> Trial:
        """`data` is what `prepare` was given."""

    def supports(self, data: Selection) -> list[list[int]]:
        """Each episode's rows. Examples without labels are all of one class."""
        labels = data.train["label"].fill_null("").to_pylist()
        return list(draw_shots(labels, self.shots or 1, self.episodes, self.seed))


def select(
    engine: Engine,
    splits: Splits,
    known: Ledger | None = None,
    limit: int | None = None,
    test_limit: int | None = None,
    seed: int = 0,
) -> Selection:
    """Take at most `limit` units in all, leaving out the examples that are `known`."""
    report, unit = Report(), engine.setup.unit
    train = engine.take("training", splits.train, None if known else limit, seed)
    if known:
        train = engine.within(_unknown(train, known, report), limit, seed)
    validation = engine.held_out(splits.validation, size_of(train), seed)
    if validation is not None and limit is not None:
        validation = first(validation, max(2, limit // _VALIDATION_SHARE))
        train = first(train, limit - size_of(validation))
    seen, test = train, None
    if splits.test:
        test = engine.take("test", splits.test, test_limit, seed)
    elif splits.test is not None:
        share = min(size_of(train) // _TEST_SHARE, test_limit or _TEST_MOST)
        aside, rest = set_aside(train, share, seed + 1)
        # Examples go whole, so of very little data even one can be too much.
        if 0 < size_of(aside) <= size_of(train) // _TEST_SHARE_AT_MOST:
            test, train = first(aside, test_limit), rest
            note = f"There is no test data, so {size_of(test):,} {unit} were held out to test on."
        else:
            note = "There is no test data and too little to hold out, so there is no score."
        report.notes.append(note)
    learned = np.append(train["key"], (known or Ledger()).learned.keys)
    if test is not None and (repeats := int(np.isin(test["key"], learned).sum())):
        report.metrics["test_examples_in_train"] = repeats
        report.notes.append(
            f"{repeats:,} of {len(test):,} test examples also stand in the training data, "
            "which flatters the result."
        )
    return Selection(train=train, validation=validation, test=test, seen=seen, report=report)


def _unknown(index: pa.Table, known: Ledger, report: Report) -> pa.Table:
    new = index.filter(known.find(index["key"].to_numpy()) < 0)
    if not len(new):
        raise FaastError("the weights have learned all of this data already. Give new data.")
    files = len(np.setdiff1d(index["source"], new["source"]))
    report.metrics |= {"skipped_files": files, "skipped_examples": len(index) - len(new)}
    if len(new) < len(index):
        report.notes.append(
            f"Skipped what earlier jobs learned or held out: {files:,} whole file(s), "
            f"{len(index) - len(new):,} of {len(index):,} examples in all."
        )
    return new
