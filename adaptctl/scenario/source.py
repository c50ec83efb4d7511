"""Where a scenario came from, and the model and costs that its tables start from."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from adaptctl.errors import InputError
from adaptctl.model.costs import Costs
from adaptctl.model.model import Model

if TYPE_CHECKING:
    from adaptctl.formats.kept_log import KeptLog


@dataclass(frozen=True)
class Source:
    name: str = "Scenario"
    folder: Path | None = None  # what relative paths and users' modules are found from
    model: Model | None = None
    costs: Costs | None = None
    file: str | None = None  # the .POMDP file that `model` and `costs` were read from
    content: bytes = b""  # and its text at that time
    log: "KeptLog | None" = None  # of a fit that has no folder

    def with_file(self, file: str | None, shown: Path | None = None) -> "Source":
        if file is None or file == self.file:
            return self
        from adaptctl.formats.pomdp import read_with_content

        path = shown or (self.folder or Path()) / file
        if not path.is_file():
            raise InputError(f"model.file: there is no file {path}")
        model, costs, content = read_with_content(path)
        return replace(self, model=model, costs=costs, file=file, content=content)
