"""The data that a job or command was given."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from faast_core.errors import FaastError
from pipelines.columns import wanted
from pipelines.sources import Data, find

if TYPE_CHECKING:
    from faast_core.selection import Splits


@dataclass(frozen=True, kw_only=True)
class Inputs:
    data: str | None = None
    validation: str | None = None
    test: str | None = None
    columns: dict[str, str | None] = field(default_factory=dict)
    """The column that the user named for each field."""
    encoding: str | None = None
    local_name: str | None = None
    """What a copy of `data` is called in FAAST_DATA."""

    @property
    def arguments(self) -> dict[str, str | None]:
        named = {f"{role}_column": name for role, name in self.columns.items()}
        return {"data": self.data, "validation": self.validation, "test": self.test, **named}

    def files(self, argument: str | None, usual: dict[str, tuple[str, ...]]) -> Data:
        """An argument's files. Each split's first record is read, to fail before any work."""
        if argument is None:
            return Data()
        local_name = self.local_name if argument == self.data else None
        data = find(argument, wanted(usual, self.columns), self.encoding, local_name)
        for files in vars(data).values():
            if files and not any(next(file.records(), None) for file in files):
                raise FaastError(f"{files[0].name} is empty. Give data with something in it.")
        return data

    def splits(self, usual: dict[str, tuple[str, ...]]) -> "Splits":
        """Where there is a validation split but no test split, it is the one tested on."""
        from faast_core.selection import Splits

        data = self.files(self.data, usual)
        test = self.files(self.test, usual).for_testing() or data.test
        validation = self.files(self.validation, usual).for_validation()
        if self.data is not None and not data.train:
            raise FaastError(
                f"{(data.test or data.validation)[0].name} is named as a split that is not learned, "
                "and there is no train split. To use the file itself, give it as --data."
            )
        if not test:
            return Splits(train=data.train, validation=validation, test=data.validation)
        if not validation and data.validation != test:
            validation = data.validation
        return Splits(train=data.train, validation=validation, test=test)
